"""One model of where visits go, on all the layers together."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count

import numpy as np
import polars as pl
from scipy import special

from divshift.earth.space import Floats
from divshift.stats.audit.point_process import Fit, Numbers, fit_process
from divshift.stats.audit.subjects import Variable, rounded

EFFORT = {
    **dict.fromkeys(["layer", "value", "reference", "stands_for"], pl.String),
    **dict.fromkeys(["ratio", "low", "high"], pl.Float64),
    "significant": pl.Boolean,
}
MOST_CLASSES, LEAST_CLASS_SHARE, LEAST_COVERAGE = 8, 0.01, 0.5
# Past the first, columns of one entry stand for each other. Past the second, any terms do.
ALIKE, THE_SAME = 0.7, 0.99
LEAST_VISITS, MOST_BLOCKS = 10, 64
NO_VALUE = "no value"
LARGEST_LOG, LEAST_FREEDOM = 30, 0.2


@dataclass(frozen=True)
class Term:
    """Its `column` is 1 more at `value` than at `reference`."""

    layer: str
    value: str
    reference: str
    column: pl.Expr
    stands_for: list[str]


@dataclass(frozen=True)
class Effort:
    terms: list[Term]
    fit: Fit
    visits: int

    def table(self, alpha: float) -> pl.DataFrame:
        logs = self.fit.slopes
        margins = -special.stdtrit(self.fit.freedoms.clip(LEAST_FREEDOM), alpha / 2) * self.fit.errors
        ratios = np.exp(np.clip([logs, logs - margins, logs + margins], -LARGEST_LOG, LARGEST_LOG))
        rows = (
            (term.layer, term.value, term.reference, ", ".join(term.stands_for) or None, *ends, bool(abs(log) > margin))
            for term, ends, log, margin in zip(self.terms, ratios.T, logs, margins, strict=True)
        )
        return pl.DataFrame(list(rows), EFFORT, orient="row")


def fit_effort(
    background: pl.DataFrame, visits: pl.DataFrame, variables: Sequence[Variable], grid_width: int
) -> Effort:
    """Both have the layers and a `cell`, and each visit has its `_party`."""
    covering = [each for each in variables if background[each.name].count() >= LEAST_COVERAGE * len(background)]
    amounts = [each.name for each in covering if not each.of_classes]
    background, visits = (rows.drop_nulls(amounts) for rows in (background, visits))
    of_classes = [each for each in variables if each.of_classes]
    terms = [
        *_amount_terms(background, [each for each in covering if not each.of_classes]),
        *(term for each in of_classes for term in _class_terms(background, each)),
    ]
    if len(visits) < LEAST_VISITS or not (terms := list(_independent(background, terms))):
        return Effort([], Fit(*np.empty((3, 0))), len(visits))
    ground_blocks, blocks = _blocks(background["cell"].to_numpy(), visits["cell"].to_numpy(), grid_width)
    parties = visits["_party"].rank("dense").to_numpy() - 1
    fit = fit_process(_design(background, terms), ground_blocks, _design(visits, terms), blocks, parties)
    return Effort(terms, fit, len(visits))


def _amount_terms(background: pl.DataFrame, variables: Sequence[Variable]) -> Iterator[Term]:
    """From the value that a tenth of the area is under to that which a tenth is over."""
    kept = list[tuple[Variable, Floats, Term]]()
    for variable in variables if len(background) else ():
        values = background[variable.name].cast(pl.Float64).to_numpy()
        least, low, high, most = np.quantile(values, [0.005, 0.1, 0.9, 0.995])
        low, high = map(rounded, (low, high) if rounded(low) < rounded(high) else (least, most))
        if low == high:
            continue
        twins = (
            term
            for other, its_values, term in kept
            if other.entry == variable.entry and abs(np.corrcoef(values, its_values)[0, 1]) > ALIKE
        )
        if twin := next(twins, None):
            twin.stands_for.append(variable.name)
        else:
            # A few extreme cells must not decide the slope.
            column = pl.col(variable.name).cast(pl.Float64).clip(least, most) / (high - low)
            kept.append(
                (variable, values, Term(variable.name, variable.amount(high), variable.amount(low), column, []))
            )
    return (term for *_, term in kept)


def _class_terms(background: pl.DataFrame, variable: Variable) -> Iterator[Term]:
    """Each of the wider classes, and the others together, against the widest."""
    counts = background[variable.name].alias("value").value_counts().sort("count", "value", descending=[True, False])
    wide = counts.filter(pl.col("count") >= LEAST_CLASS_SHARE * len(background))["value"].head(MOST_CLASSES).to_list()
    wide.sort(key=lambda value: value is None)
    names = [NO_VALUE if value is None else variable.config.label(value) for value in wide]
    tests = [pl.col(variable.name).eq_missing(value) for value in wide]
    if wide:
        for name, test in zip([*names[1:], "other"], [*tests[1:], ~pl.any_horizontal(tests)], strict=True):
            yield Term(variable.name, name, names[0], test.cast(pl.Float64), [])


def _independent(background: pl.DataFrame, terms: list[Term]) -> Iterator[Term]:
    """Less each term that earlier ones all but give."""
    if not terms or len(background) < 2:
        return
    covariances, kept = np.atleast_2d(np.cov(_design(background, terms).T)), list[int]()
    for number, term in enumerate(terms):
        with_kept, variance = covariances[kept, number], covariances[number, number]
        weights = np.linalg.solve(covariances[np.ix_(kept, kept)], with_kept)
        if with_kept @ weights < THE_SAME**2 * variance:
            kept.append(number)
            yield term
        elif variance:
            nearest = terms[kept[np.argmax(np.abs(weights) * np.sqrt(np.diag(covariances)[kept]))]]
            nearest.stands_for.append(f"{term.layer} {term.value}")


def _design(rows: pl.DataFrame, terms: Sequence[Term]) -> Floats:
    return rows.select(term.column.alias(str(number)) for number, term in enumerate(terms)).to_numpy(order="c")


def _blocks(ground: Numbers, visited: Numbers, grid_width: int) -> list[Numbers]:
    """The block of each of these cells. Blocks are the smallest squares of cells of which only so many have visits."""

    def blocks(cells: Numbers, side: int) -> Numbers:
        return cells // grid_width // side * grid_width + cells % grid_width // side

    distinct = np.unique(visited)
    side = next(side for side in count(1) if len(np.unique(blocks(distinct, side))) <= MOST_BLOCKS)
    return [blocks(ground, side), blocks(visited, side)]
