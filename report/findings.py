"""What a study found, in plain sentences. Only a change that is `significant` is ever claimed."""

from collections.abc import Iterator

import polars as pl

from divshift.errors import some
from divshift.report.studied import PAIR, PAIR_NAME, PAIR_OR_BASELINE, SHIFTS, Studied
from divshift.stats.metrics import Row
from divshift.stats.pair import SAME_PHOTOS
from divshift.stats.remedies.registry import REMEDIES
from divshift.stats.remedies.remedy import PLAIN

# Below this, the share of test photos that a model can name is worth a sentence.
FULL_COVERAGE = 0.98
CAUSES = {"mix": "which species are observed", "appearance": "how often the same species are named right"}

Finding = tuple[str, str]  # A claim, and the figures behind it.


def findings(studied: Studied) -> Iterator[Finding]:
    """What limits them all comes first, and then the largest change that is beyond noise."""
    yield from _caveats(studied)
    judged = studied.compared.drop_nulls("significant")
    size_if_clear = pl.col("diff").abs() * pl.col("significant")
    ordered = judged.sort(~pl.col("significant"), -size_if_clear, maintain_order=True)
    for rows in ordered.partition_by("bias", maintain_order=True):
        yield _effect(studied, rows) if rows["significant"][0] else _no_effect(studied, rows)
    if studied.compared.is_empty():
        yield _nothing_compared(studied)
    yield from _not_compared(studied)


def _caveats(studied: Studied) -> Iterator[Finding]:
    rows = studied.headlines
    items = studied.items
    if rows["identity"].has_nulls():
        yield (
            "These results are from DivShift 0.1, and nothing is concluded from them.",
            "Its intervals were too narrow, and it scored twins of training photos. Run the study again.",
        )
    lacking = rows.filter(pl.col("unanswered") > 0).unique("test", maintain_order=True)
    if len(lacking):
        counts = ", ".join(f"{count:,} in {name}" for name, count in lacking.select("test", "unanswered").rows())
        yield (
            f"Some test {items} have no prediction.",
            f"They number {counts}, and count as wrong. The interval of a change allows for their being right.",
        )
    if any("leave_out_learnt=false" in text for text in rows["settings"].drop_nulls()):
        yield f"Twins of training {items} were scored.", "That flatters a model, most of all on its own partition."
    for rank in set(studied.results["rank"].drop_nulls()) - {"species"}:
        yield f"The label here is the {rank}.", f"Wherever these results say species, read {rank}."


def _effect(studied: Studied, rows: pl.DataFrame) -> Finding:
    """`rows` are a bias's pairs. The first is the largest of the significant ones."""
    row = rows.row(0, named=True)
    train = row["train"]
    test = row["test"]
    accuracy = f"top-{row['top']} accuracy"
    verb = "costs" if row["diff"] < 0 else "adds"
    size = f"{verb} {abs(row['diff']) * 100:.1f} points"
    if row["reference"] == "same_test_set":
        claim = f"Training on {train} rather than on {test} {size}."
        sentences = [
            f"On the same test {studied.items}, {accuracy} is {row['shifted']:.1%} against {row['in_domain']:.1%}."
        ]
    else:
        claim = f"The {row['bias']} bias {size} from {train} to {test}."
        sentences = [
            f"Trained on {train}, the model's {accuracy} is {row['in_domain']:.1%} there and {row['shifted']:.1%} "
            f"on {test}, among the species in both."
        ]
    sentences.append(f"The change is {_span(row['simultaneous_low'], row['simultaneous_high'])}, {_confidence(row)}.")
    if len(rows) > 1:
        sentences.append(
            f"It is the largest of those beyond noise, which are {rows['significant'].sum()} of {len(rows)}."
        )
    return claim, " ".join([*sentences, *_details(studied, row), *_remedies(studied, row)])


def _details(studied: Studied, row: Row) -> Iterator[str]:
    yield (
        f"Compared as in the paper, on all trained species, the change is {row['paper_diff'] * 100:+.1f} points "
        f"against a JSD of {row['jsd']:.2f}, so the paper's verdict is {row['paper_verdict']}"
        + (", though that change is within noise." if row["paper_inconclusive"] else ".")
    )
    if cause := row["cause"]:
        other = next(text for name, text in CAUSES.items() if name != cause)
        yield f"More of the change comes from {CAUSES[cause]} than from {other}."
    if row["coverage"] < FULL_COVERAGE:
        yield (
            f"{1 - row['coverage']:.0%} of the {row['test']} test {studied.items} are of species that {row['train']} "
            f"has none to train on; with them, accuracy is {row['all_photos']:.1%}."
        )
    seeds = studied.like_headlines(studied.all_seeds).filter(remedy=PLAIN, **{key: row[key] for key in PAIR})
    diffs = seeds["diff"].drop_nulls().to_numpy()
    if len(diffs) > 1:
        yield f"Over {len(diffs)} seeds, the change runs {_span(diffs.min(), diffs.max(), 'from', 'to')}."
    elif row["reference"] == "same_test_set":
        yield "These are two runs, and other seeds would differ."


def _remedies(studied: Studied, row: Row) -> Iterator[str]:
    names = [name for name, remedy in REMEDIES.items() if not remedy.is_control]
    same_pair = studied.like_headlines(studied.results).filter(**{key: row[key] for key in PAIR})
    tried = same_pair.filter(pl.col("remedy").is_in(names)).drop_nulls("gain")
    clear = tried.filter(pl.col("gain_significant") | pl.col("in_domain_gain_significant"))
    for remedy in clear.iter_rows(named=True):
        shifted = _gain(remedy, "gain", row["test"])
        in_domain = _gain(remedy, "in_domain_gain", row["train"])
        label = REMEDIES[remedy["remedy"]].label.capitalize()
        yield f"{label} changes accuracy over all test {studied.items} by {shifted} and by {in_domain}."
    if len(tried) and not len(clear):
        yield "No remedy that was tried changes its accuracy beyond noise."


def _gain(row: Row, column: str, partition: str) -> str:
    doubt = "" if row[f"{column}_significant"] else " (within noise)"
    return f"{row[column] * 100:+.1f} points on {partition}{doubt}"


def _no_effect(studied: Studied, rows: pl.DataFrame) -> Finding:
    bias = rows["bias"][0]
    few = rows.filter(few_observers=True)
    others = rows.filter(few_observers=False)
    sentences = []
    if len(others):
        ends = others.select(pl.col("simultaneous_low").min(), pl.col("simultaneous_high").max()).row(0)
        subject = (
            f"From {others['train'][0]} to {others['test'][0]}"
            if len(others) == 1
            else f"In each of {len(others)} pairs"
        )
        confidence = _confidence(others.row(0, named=True))
        sentences.append(f"{subject}, the change in {studied.accuracy} is {_span(*ends)}, {confidence}.")
    if len(few):
        observers = round(few["effective_observers"].to_numpy().max())
        names = some(few.select(PAIR_NAME).to_series(), 4)
        who = "one observer" if observers == 1 else f"at most {observers} observers"
        sentences.append(f"In {names}, a test set is in effect the work of {who}, who cannot speak for others.")
    claim = f"No effect of the {bias} bias is beyond noise." if len(others) else f"The {bias} bias cannot be judged."
    return claim, " ".join(sentences)


def _nothing_compared(studied: Studied) -> Finding:
    measured = studied.pairs.filter(pl.col("verdict").is_null(), pl.col("reference").ne_missing("same_test_set"))
    measured = measured.drop_nulls(["jsd", "jsd_floor"])
    if measured.is_empty():
        return "No bias has been measured.", "divshift study trains and scores every pair that is large enough."
    distance = measured["jsd"].to_numpy()
    floor = measured["jsd_floor"].to_numpy()
    return (
        "No model has been scored.",
        f"In the pairs that are large enough, the species differ by a JSD of {_range(*distance)}. "
        f"With no shift, samples of their sizes would differ by {_range(*floor)}.",
    )


def _not_compared(studied: Studied) -> Iterator[Finding]:
    items = studied.items
    own = studied.like_headlines(studied.plain, "paper").filter(~SHIFTS).unique("train", maintain_order=True)
    if len(own):
        each = ", ".join(f"{shifted:.1%} on {train}" for shifted, train in own.select("shifted", "train").rows())
        yield "For scale.", f"On its own partition and the species that it trained on, {studied.accuracy} is {each}."
    same = studied.pairs.filter(verdict=SAME_PHOTOS)
    if len(same):
        yield (
            "Nothing to compare.",
            f"In {some(same.select(PAIR_NAME).to_series(), 4)}, both sides have the same {items}.",
        )
    small = studied.too_small
    if len(small):
        names = small.select(PAIR_OR_BASELINE).to_series()
        yield f"Too few {items} to measure.", f"That holds for {len(small)} of the comparisons: {some(names, 4)}"


def _span(low: float, high: float, first: str = "between", second: str = "and") -> str:
    return f"{first} {low * 100:+z.1f} {second} {high * 100:+z.1f} points"


def _confidence(row: Row) -> str:
    return "with 95% confidence" + (f" after allowing for the bias's {row['pairs']} pairs" if row["pairs"] > 1 else "")


def _range(*values: float) -> str:
    return " to ".join(dict.fromkeys(f"{end:.2f}" for end in (min(values), max(values))))
