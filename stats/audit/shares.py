"""Each class's share of the records beside its share of what was there, with intervals that allow for clustering."""

from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy import special

from divshift.earth.space import Floats
from divshift.stats.audit.records import PARTY, VISIT
from divshift.stats.audit.subjects import Subject

SHARES = {
    **dict.fromkeys(["kind", "name", "region", "value"], pl.String),
    "records": pl.Int64,
    **dict.fromkeys(["available", "share", "low", "high", "effective_observers"], pl.Float64),
    "significant": pl.Boolean,
}
# With y of a party's n records in a class: the sums of y, y^2 and yn, and that of the size of each record's visit.
SUMS = ["records", "squares", "products", "visit_sizes"]


def coded(records: pl.DataFrame, subjects: Sequence[Subject]) -> pl.DataFrame:
    """Select what `tally` needs of each record."""
    codes = (
        subject.code.cast(pl.UInt8 if len(subject.values) < 256 else pl.Int32).alias(str(number))
        for number, subject in enumerate(subjects)
    )
    return records.select(*codes, party=PARTY, visit=VISIT, is_named=pl.col("observer_id").is_not_null())


def tally(codes: pl.DataFrame, subjects: Sequence[Subject]) -> list[Floats]:
    """Give each subject's `SUMS` by class. `codes` has whole parties, so the sums of tasks add up."""
    codes = codes.sort("party")
    parties = codes["party"].rle_id().to_numpy().astype(np.int64)
    sizes = codes.select(pl.len().over("visit").cast(pl.Float64)).to_series().to_numpy()

    def sums(column: pl.Series, classes: int, strata: int) -> Floats:
        # One more class takes the records that do not count.
        code = column.cast(pl.Int64).fill_null(classes).to_numpy()
        pairs, in_class = _counted(parties * (classes + 1) + code)
        party, own = np.divmod(pairs, classes + 1)
        classes_a_stratum = classes // strata
        in_stratum = _run_totals(party * (strata + 1) + own // classes_a_stratum, in_class)
        records = np.bincount(own, in_class, classes + 1)
        squares = np.bincount(own, in_class * in_class, classes + 1)
        products = np.bincount(own, in_class * in_stratum, classes + 1)
        visit_sizes = np.bincount(code, sizes, classes + 1)
        return np.array([records, squares, products, visit_sizes], float)[:, :classes]

    return [sums(codes[:, n], len(each.values), len(each.regions) or 1) for n, each in enumerate(subjects)]


def _run_totals(keys: NDArray[np.int64], counts: NDArray[np.int64]) -> NDArray[np.int64]:
    """Give each row the total count of its run of equal keys."""
    if not len(counts):
        return counts
    firsts = np.flatnonzero(np.diff(keys, prepend=-1))
    lengths = np.diff(firsts, append=len(counts))
    return np.repeat(np.add.reduceat(counts, firsts), lengths)


def _counted(keys: NDArray[np.int64]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Give the distinct keys in order, and their counts. Where they are dense, counting is quicker than sorting."""
    if keys.max(initial=0) > 4 * len(keys):
        return np.unique(keys, return_counts=True)
    counts = np.bincount(keys)
    return np.flatnonzero(counts), counts[counts > 0]


def tests_in(subject: Subject, sums: Floats) -> int:
    return sum(len(shown) for *_, shown in _strata(subject, sums))


def compare(subject: Subject, sums: Floats, alpha: float, min_observers: int) -> pl.DataFrame:
    """Compare each class's share of the records with what was there. Each interval fails with a chance of `alpha`."""
    frames = [pl.DataFrame(schema=SHARES)]
    for region, part, shown in _strata(subject, sums):
        there = subject.available[part]
        records = sums[0, part]
        available = there / there.sum()
        share = records / records.sum()
        observers, effective = _effective_sizes(sums[:, part], alpha)
        low, high = _clopper_pearson(share, effective, alpha)
        least = most = available
        if subject.is_sampled:
            least, most = _clopper_pearson(available, there.sum(), alpha)
        differs = (low > most) | (high < least)
        can_judge = observers >= max(min_observers, 2)
        rows = pl.DataFrame({"value": pl.Series(subject.values[part], dtype=pl.String), "records": records})
        rows = rows.with_columns(
            kind=pl.lit(subject.kind),
            name=pl.lit(subject.name),
            region=pl.lit(region),
            available=available,
            share=share,
            low=low,
            high=high,
            effective_observers=observers,
            significant=differs & can_judge,
        )
        frames.append(rows[shown].select(list(SHARES)).cast(pl.Schema(SHARES)))
    return pl.concat(frames)


def _strata(subject: Subject, sums: Floats) -> Iterator[tuple[str | None, slice, list[int]]]:
    """Give each region that has something to compare, with its classes, and which of those to show."""
    size = len(subject.values) // (len(subject.regions) or 1)
    for number, region in enumerate(subject.regions or [None]):
        part = slice(number * size, (number + 1) * size)
        there = subject.available[part]
        records = sums[0, part]
        occurs = there + records > 0
        if there.sum() and records.sum() and occurs.sum() > 1:
            yield region, part, [n for n, value in enumerate(subject.values[part]) if value is not None and occurs[n]]


def _effective_sizes(sums: Floats, alpha: float) -> tuple[float, Floats]:
    """Give the effective number of observers, and how many independent records each class's share is worth.

    This is Korn and Graubard's rule, with two more bounds: the class is as clustered as the subject's others are, and
    no visit is worth more than one record.
    """
    records, squares, products, visit_sizes = sums
    total = records.sum()
    share = records / records.sum()
    observers = total**2 / products.sum()
    # This is the cluster-robust variance of a ratio, with its correction for few clusters.
    squared_residuals = squares - 2 * share * products + share**2 * products.sum()
    variances = np.maximum(squared_residuals, 0) / total**2
    variances *= observers / max(observers - 1, 0.1)
    spreads = share * (1 - share)
    with np.errstate(divide="ignore", invalid="ignore"):
        own = spreads / variances
        pooled = spreads.sum() / variances.sum() if spreads.any() else observers
        effective_visits = total**2 / visit_sizes.sum()
        effective = np.fmin(np.fmin(own, pooled), effective_visits)
    normal = special.ndtri(alpha / 2)
    student = special.stdtrit(max(observers - 1, 1), alpha / 2)
    return observers, effective * (normal / student) ** 2


def _clopper_pearson(share: Floats, size: Floats | float, alpha: float) -> tuple[Floats, Floats]:
    """Give Clopper and Pearson's exact interval of a share."""
    hits = share * size
    misses = (1 - share) * size
    low = special.betaincinv(hits, misses + 1, alpha / 2)
    high = special.betaincinv(hits + 1, misses, 1 - alpha / 2)
    return np.where(hits > 0, low, 0), np.where(misses > 0, high, 1)
