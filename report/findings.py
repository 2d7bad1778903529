"""What a study found, in plain sentences."""

from collections.abc import Iterator

import polars as pl

from divshift.errors import some
from divshift.report.studied import PAIR, PAIR_NAME, SHIFTS, Studied
from divshift.stats.metrics import Row
from divshift.stats.pair import TOO_SMALL

REMEDIES = {
    "joint": "training on both partitions",
    "class_balanced": "class-balanced sampling",
    "mix_corrected": "correcting the scores for the new species mix",
    "place_prior": "a prior from place and climate",
}
# Below this, the share of test photos that a model can name is worth a sentence.
FULL_COVERAGE = 0.98

Finding = tuple[str, str]  # A claim, and the figures behind it.


def findings(studied: Studied) -> Iterator[Finding]:
    """The clearest shifts come first."""
    shifted = studied.scored().filter(SHIFTS).sort("inconclusive", -pl.col("diff").abs(), maintain_order=True)
    for rows in shifted.partition_by("bias", maintain_order=True):
        yield _bias(studied, rows)
    if shifted.is_empty():
        yield _without_a_model(studied)
    if len(baselines := studied.scored(comparison="paper").filter(~SHIFTS).unique("train", maintain_order=True)):
        each = ", ".join(f"{row['shifted']:.1%} on {row['train']}" for row in baselines.iter_rows(named=True))
        yield "With no shift, for scale.", f"Tested on the partition that it trained on, the model gets {each}."
    if len(small := studied.too_small):
        names = small.select(pl.when(SHIFTS).then(PAIR_NAME).otherwise("train")).to_series()
        yield "Too few photos to measure.", f"{len(small)} of the comparisons are too small ({some(names, 4)})."
    yield _concentration(studied)


def _bias(studied: Studied, rows: pl.DataFrame) -> Finding:
    """`rows` are a bias's pairs, the clearest first."""
    row, clear = rows.row(0, named=True), int((~rows["inconclusive"]).sum())
    bias = studied.config.biases.get(row["bias"])
    two_models = bias is not None and bias.reference == "same_test_set"
    claim = f"The {row['bias']} bias {'costs' if row['diff'] < 0 else 'adds'} {abs(row['diff']) * 100:.1f} points."
    if two_models:
        sentences = [
            f"On the same test photos, a model trained on {row['train']} gets {row['shifted']:.1%} right, "
            f"and one trained on {row['test']} gets {row['in_domain']:.1%}"
        ]
    else:
        sentences = [
            f"A model trained on {row['train']} gets {row['in_domain']:.1%} right there and {row['shifted']:.1%} "
            f"on {row['test']}, among the species in both"
        ]
    sentences[0] += f" (95% interval of the change: {row['diff_low'] * 100:+.1f} to {row['diff_high'] * 100:+.1f})."
    if clear:
        sentences.append(
            f"The species differ by a JSD of {row['jsd']:.2f}, so the paper's verdict is {row['verdict']}."
        )
        sentences += [] if two_models else _causes(studied, row)
    else:
        claim = f"The {row['bias']} bias shows no effect beyond noise."
    if row["coverage"] < FULL_COVERAGE:
        sentences.append(f"It never saw the species of {1 - row['coverage']:.0%} of the {row['test']} test photos.")
    if clear and len(rows) > 1:
        sentences.append(f"The change is beyond noise in {clear} of the {len(rows)} pairs, and this is the largest.")
    return claim, " ".join(sentences)


def _causes(studied: Studied, row: Row) -> Iterator[str]:
    cause = "which species are photographed" if abs(row["mix"]) > abs(row["appearance"]) else "how the photos look"
    yield f"Most of the change comes from {cause}."
    same_pair = studied.results.filter(metric="top1_obs", comparison="matched", **{key: row[key] for key in PAIR})
    tried = same_pair.filter(pl.col("remedy").is_in(list(REMEDIES))).drop_nulls("all_photos").sort("all_photos")
    if len(tried) and row["diff"] < 0:
        best = tried.row(-1, named=True)
        if best["all_photos"] > row["all_photos"]:
            yield (
                f"The best remedy tried is {REMEDIES[best['remedy']]}, which takes accuracy over all its test photos "
                f"from {row['all_photos']:.1%} to {best['all_photos']:.1%}."
            )
        else:
            yield "No remedy tried helps."


def _without_a_model(studied: Studied) -> Finding:
    measured = studied.pairs.filter(pl.col("verdict").ne_missing(TOO_SMALL)).drop_nulls(["jsd", "jsd_floor"])
    if measured.is_empty():
        return "No bias has been measured.", "divshift study trains and scores every pair that has enough photos."
    row = measured.sort(pl.col("jsd") - pl.col("jsd_floor")).row(-1, named=True)
    return (
        f"The species differ most from {row['train']} to {row['test']}.",
        f"Their JSD is {row['jsd']:.2f}, where chance alone would give {row['jsd_floor']:.2f}. No model was scored.",
    )


def _concentration(studied: Studied) -> Finding:
    def top_tenth(column: str) -> float | None:
        query = f"SELECT count(*) FROM observations WHERE {column} IS NOT NULL GROUP BY {column} ORDER BY 1 DESC"
        counts = studied.benchmark.frame(query).to_series().to_numpy()
        return counts[: -(-len(counts) // 10)].sum() / counts.sum() if len(counts) else None

    subjects = {
        "observer_id": "The busiest tenth of observers made",
        "species_id": "The commonest tenth of species have",
    }
    shares = {subject: top_tenth(column) for column, subject in subjects.items()}
    return "Who and what is in the data.", " ".join(
        f"{subject} {share:.0%} of the observations." for subject, share in shares.items() if share
    )
