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
    """All that `tally` needs of each record."""
    codes = (
        subject.code.cast(pl.UInt8 if len(subject.values) < 256 else pl.Int32).alias(str(number))
        for number, subject in enumerate(subjects)
    )
    return records.select(*codes, party=PARTY, visit=VISIT, is_named=pl.col("observer_id").is_not_null())


def tally(codes: pl.DataFrame, subjects: Sequence[Subject]) -> list[Floats]:
    """For each subject, `SUMS` by class. `codes` has whole parties, so the sums of tasks add up."""
    codes = codes.sort("party")
    parties = codes["party"].rle_id().to_numpy().astype(np.int64)
    sizes = codes.select(pl.len().over("visit").cast(pl.Float64)).to_series().to_numpy()

    def sums(column: pl.Series, classes: int, strata: int) -> Floats:
        # One more class takes the records that do not count.
        code = column.cast(pl.Int64).fill_null(classes).to_numpy()
        pairs, y = _counted(parties * (classes + 1) + code)
        party, own = np.divmod(pairs, classes + 1)
        stratum = party * (strata + 1) + own // (classes // strata)
        firsts = np.flatnonzero(np.diff(stratum, prepend=-1))
        n = np.repeat(np.add.reduceat(y, firsts), np.diff(firsts, append=len(y))) if len(y) else y
        by_class = [np.bincount(own, weights, classes + 1) for weights in (y, y * y, y * n)]
        return np.array([*by_class, np.bincount(code, sizes, classes + 1)], float)[:, :classes]

    return [sums(codes[:, n], len(each.values), len(each.regions) or 1) for n, each in enumerate(subjects)]


def _counted(keys: NDArray[np.int64]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The distinct keys in order, and their counts. Counting in place is quicker than sorting, where they are dense."""
    if keys.max(initial=0) > 4 * len(keys):
        return np.unique(keys, return_counts=True)
    counts = np.bincount(keys)
    return np.flatnonzero(counts), counts[counts > 0]


def tests_in(subject: Subject, sums: Floats) -> int:
    return sum(len(shown) for *_, shown in _strata(subject, sums))


def compare(subject: Subject, sums: Floats, alpha: float, min_observers: int) -> pl.DataFrame:
    """Each interval fails with a chance of `alpha`."""
    frames = [pl.DataFrame(schema=SHARES)]
    for region, part, shown in _strata(subject, sums):
        there, records = subject.available[part], sums[0, part]
        available, share = there / there.sum(), records / records.sum()
        observers, effective = _effective_sizes(sums[:, part], alpha)
        low, high = _clopper_pearson(share, effective, alpha)
        least, most = _clopper_pearson(available, there.sum(), alpha) if subject.is_sampled else (available, available)
        rows = pl.DataFrame(
            {"value": pl.Series(subject.values[part], dtype=pl.String), "records": records}
        ).with_columns(
            **{key: pl.lit(text) for key, text in (("kind", subject.kind), ("name", subject.name), ("region", region))},
            **{"available": available, "share": share, "low": low, "high": high, "effective_observers": observers},
            significant=((low > most) | (high < least)) & (observers >= max(min_observers, 2)),
        )
        frames.append(rows[shown].select(list(SHARES)).cast(pl.Schema(SHARES)))
    return pl.concat(frames)


def _strata(subject: Subject, sums: Floats) -> Iterator[tuple[str | None, slice, list[int]]]:
    """Each region that has something to compare, with its classes, and which of those to show."""
    size = len(subject.values) // (len(subject.regions) or 1)
    for number, region in enumerate(subject.regions or [None]):
        part = slice(number * size, (number + 1) * size)
        there, records = subject.available[part], sums[0, part]
        occurs = there + records > 0
        if there.sum() and records.sum() and occurs.sum() > 1:
            yield region, part, [n for n, value in enumerate(subject.values[part]) if value is not None and occurs[n]]


def _effective_sizes(sums: Floats, alpha: float) -> tuple[float, Floats]:
    """The effective number of observers, and how many independent records each class's share is worth.

    This is Korn and Graubard's rule, with two more bounds: the class is as clustered as the subject's others are, and
    no visit is worth more than one record.
    """
    records, squares, products, visit_sizes = sums
    total, share = records.sum(), records / records.sum()
    observers = total**2 / products.sum()
    variances = np.maximum(squares - 2 * share * products + share**2 * products.sum(), 0) / total**2
    variances *= observers / max(observers - 1, 0.1)
    spreads = share * (1 - share)
    with np.errstate(divide="ignore", invalid="ignore"):
        pooled = spreads.sum() / variances.sum() if spreads.any() else observers
        effective = np.fmin(np.fmin(spreads / variances, pooled), total**2 / visit_sizes.sum())
    return observers, effective * (special.ndtri(alpha / 2) / special.stdtrit(max(observers - 1, 1), alpha / 2)) ** 2


def _clopper_pearson(share: Floats, size: Floats | float, alpha: float) -> tuple[Floats, Floats]:
    hits, misses = share * size, (1 - share) * size
    low, high = special.betaincinv(hits, misses + 1, alpha / 2), special.betaincinv(hits + 1, misses, 1 - alpha / 2)
    return np.where(hits > 0, low, 0), np.where(misses > 0, high, 1)
