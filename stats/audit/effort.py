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
MOST_CLASSES = 8
LEAST_CLASS_SHARE = 0.01
LEAST_COVERAGE = 0.5
ALIKE = 0.7  # Columns of one entry that correlate more than this stand for each other.
THE_SAME = 0.99  # Past this correlation, any terms do.
LEAST_VISITS = 10
MOST_BLOCKS = 64
NO_VALUE = "no value"
LARGEST_LOG = 30
LEAST_FREEDOM = 0.2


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
        """Give each term's ratio of densities, with an interval from Student's t."""
        logs = self.fit.slopes
        critical_values = -special.stdtrit(self.fit.freedoms.clip(LEAST_FREEDOM), alpha / 2)
        margins = critical_values * self.fit.errors
        ratios = np.exp(np.clip([logs, logs - margins, logs + margins], -LARGEST_LOG, LARGEST_LOG))
        rows = []
        for term, (ratio, low, high), log, margin in zip(self.terms, ratios.T, logs, margins, strict=True):
            stands_for = ", ".join(term.stands_for) or None
            significant = bool(abs(log) > margin)
            rows.append((term.layer, term.value, term.reference, stands_for, ratio, low, high, significant))
        return pl.DataFrame(rows, EFFORT, orient="row")


def fit_effort(
    background: pl.DataFrame, visits: pl.DataFrame, variables: Sequence[Variable], grid_width: int
) -> Effort:
    """Fit a point process to the visits. Both frames have the layers and a `cell`, and each visit has its `_party`."""
    covering = [each for each in variables if background[each.name].count() >= LEAST_COVERAGE * len(background)]
    amounts = [each.name for each in covering if not each.of_classes]
    background, visits = (rows.drop_nulls(amounts) for rows in (background, visits))
    of_classes = [each for each in variables if each.of_classes]
    terms = [
        *_amount_terms(background, [each for each in covering if not each.of_classes]),
        *(term for each in of_classes for term in _class_terms(background, each)),
    ]
    terms = list(_independent(background, terms)) if len(visits) >= LEAST_VISITS else []
    if not terms:
        no_fit = Fit(slopes=np.empty(0), errors=np.empty(0), freedoms=np.empty(0))
        return Effort([], no_fit, len(visits))
    ground_blocks, blocks = _blocks(background["cell"].to_numpy(), visits["cell"].to_numpy(), grid_width)
    parties = visits["_party"].rank("dense").to_numpy() - 1
    fit = fit_process(_design(background, terms), ground_blocks, _design(visits, terms), blocks, parties)
    return Effort(terms, fit, len(visits))


def _amount_terms(background: pl.DataFrame, variables: Sequence[Variable]) -> Iterator[Term]:
    """Give a term for each amount, which runs from its 10th percentile over the area to its 90th."""
    if background.is_empty():
        return iter(())
    kept: list[tuple[Variable, Floats, Term]] = []
    for variable in variables:
        values = background[variable.name].cast(pl.Float64).to_numpy()
        least, low, high, most = np.quantile(values, [0.005, 0.1, 0.9, 0.995])
        low = rounded(low)
        high = rounded(high)
        if not low < high:  # Most of the area has one value.
            low = rounded(least)
            high = rounded(most)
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
            term = Term(variable.name, variable.amount(high), variable.amount(low), column, [])
            kept.append((variable, values, term))
    return (term for *_, term in kept)


def _class_terms(background: pl.DataFrame, variable: Variable) -> Iterator[Term]:
    """Give a term for each of the wider classes, and one for the others together, each against the widest."""
    counts = background[variable.name].alias("value").value_counts().sort("count", "value", descending=[True, False])
    wide = counts.filter(pl.col("count") >= LEAST_CLASS_SHARE * len(background))["value"].head(MOST_CLASSES).to_list()
    wide.sort(key=lambda value: value is None)
    names = [NO_VALUE if value is None else variable.config.label(value) for value in wide]
    tests = [pl.col(variable.name).eq_missing(value) for value in wide]
    if not wide:
        return
    reference = names[0]
    for name, test in zip(names[1:], tests[1:], strict=True):
        yield Term(variable.name, name, reference, test.cast(pl.Float64), [])
    is_other = ~pl.any_horizontal(tests)
    yield Term(variable.name, "other", reference, is_other.cast(pl.Float64), [])


def _independent(background: pl.DataFrame, terms: list[Term]) -> Iterator[Term]:
    """Drop each term that a least-squares regression on the earlier ones all but gives."""
    if not terms or len(background) < 2:
        return
    covariances = np.atleast_2d(np.cov(_design(background, terms).T))
    kept: list[int] = []
    for number, term in enumerate(terms):
        with_kept = covariances[kept, number]
        variance = covariances[number, number]
        weights = np.linalg.solve(covariances[np.ix_(kept, kept)], with_kept)
        explained = with_kept @ weights
        if explained < THE_SAME**2 * variance:
            kept.append(number)
            yield term
        elif variance:
            standardised = np.abs(weights) * np.sqrt(np.diag(covariances)[kept])
            nearest = terms[kept[np.argmax(standardised)]]
            nearest.stands_for.append(f"{term.layer} {term.value}")


def _design(rows: pl.DataFrame, terms: Sequence[Term]) -> Floats:
    return rows.select(term.column.alias(str(number)) for number, term in enumerate(terms)).to_numpy(order="c")


def _blocks(ground: Numbers, visited: Numbers, grid_width: int) -> list[Numbers]:
    """Give the block of each cell. Blocks are the smallest squares of cells of which only so many have visits."""

    def blocks(cells: Numbers, side: int) -> Numbers:
        rows, columns = np.divmod(cells, grid_width)
        return (rows // side) * grid_width + columns // side

    distinct = np.unique(visited)
    side = next(side for side in count(1) if len(np.unique(blocks(distinct, side))) <= MOST_BLOCKS)
    return [blocks(ground, side), blocks(visited, side)]
