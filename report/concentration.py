"""How few observers and species make up much of a release."""

from divshift.query.database import Database
from divshift.report.findings import Finding

SUBJECTS = (
    ("observer_id", "The busiest {} of {} observers made {} of the observations", "name no observer"),
    ("species_id", "The commonest {} of {} species have {} of the observations", "have no species"),
)


def concentration(database: Database) -> Finding:
    """The top tenth's share of all the observations, blank ones included."""
    total, sentences = database.manifest["rows"]["observations"], []
    for column, claim, lack in SUBJECTS:
        query = f"SELECT count(*) FROM observations WHERE {column} IS NOT NULL GROUP BY {column} ORDER BY 1 DESC"
        if not len(counts := database.frame(query).to_series().to_numpy()):
            sentences.append(f"The observations {lack}.")
            continue
        top, blank = counts[: -(-len(counts) // 10)], 1 - counts.sum() / total
        sentence = claim.format(f"{len(top):,}", f"{len(counts):,}", f"{top.sum() / total:.0%}")
        sentences.append(f"{sentence}, and {blank:.0%} {lack}." if blank >= 0.005 else f"{sentence}.")
    return "Who and what is in the data.", " ".join(sentences)
