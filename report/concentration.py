"""How few observers and species make up much of a release."""

from math import ceil

from divshift.query.database import Database
from divshift.report.findings import Finding

TITLE = "Who and what is in the data."
SUBJECTS = {
    "observer_id": ("The busiest {} of {} observers made {} of the observations", "name no observer"),
    "species_id": ("The commonest {} of {} species have {} of the observations", "have no species"),
}


def concentration(database: Database) -> Finding:
    return TITLE, " ".join(concentration_of(database, column) for column in SUBJECTS)


def concentration_of(database: Database, column: str) -> str:
    """Say what share of all the observations, blank ones included, the top tenth has."""
    total = database.manifest["rows"]["observations"]
    claim, lack = SUBJECTS[column]
    query = f"SELECT count(*) FROM observations WHERE {column} IS NOT NULL GROUP BY {column} ORDER BY 1 DESC"
    counts = database.frame(query).to_series().to_numpy()
    if not len(counts):
        return f"The observations {lack}."
    top = counts[: ceil(len(counts) / 10)]
    blank = 1 - counts.sum() / total
    sentence = claim.format(f"{len(top):,}", f"{len(counts):,}", f"{top.sum() / total:.0%}")
    return f"{sentence}, and {blank:.0%} {lack}." if blank >= 0.005 else f"{sentence}."
