"""Accuracy as a weighted mean over groups, with an interval from resampling outings.

The groups and their weights are held fixed, so an accuracy is a sum over outings. A resample then only
reweights each outing's deviation from its group's accuracy, and all resamples are one matrix product.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy.sparse import csc_array

# Outings are resampled in this many random bundles, which makes the cost independent of their number.
BUNDLES = 4096
RESAMPLES = 2000
LEVEL = 0.95

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Estimate:
    """A figure for each K of top-K, and what each bundle of outings adds to its error."""

    value: Floats
    deviations: Floats

    def __sub__(self, other: Self) -> "Estimate":
        # An outing with photos on both sides is resampled on both at once.
        return Estimate(self.value - other.value, self.deviations - other.deviations)


def intervals(estimates: Sequence[Estimate]) -> Floats:
    """The lows and the highs of each estimate. One product serves them all."""
    errors = np.hstack([each.deviations for each in estimates], dtype=np.float32).T @ _resamples()
    ends = np.quantile(errors, [(1 - LEVEL) / 2, (1 + LEVEL) / 2], axis=1).reshape(2, len(estimates), -1)
    return (np.array([each.value for each in estimates]) + ends).swapaxes(0, 1)


class Tally:
    """One test set's photos and hits, by group and by bundle of outings."""

    def __init__(self, photos: pl.DataFrame, groups: int, top: list[int]) -> None:
        """`photos` has `group` (a number below `groups`), `outing`, and the truth's `rank` or null."""
        hits = [(pl.col("rank") <= k).sum().alias(f"top{k}") for k in top]
        cells = photos.group_by("group", bundle=pl.col("outing") % BUNDLES).agg(pl.len(), *hits).sort("group", "bundle")
        group, bundle = (cells[name].to_numpy().astype(np.intp) for name in ("group", "bundle"))
        size, cell_hits = (
            cells["len"].to_numpy().astype(float),
            cells.drop("group", "bundle", "len").to_numpy().astype(float),
        )
        self.photos, self.hits = np.bincount(group, size, groups).astype(float), _sum_by(group, cell_hits, groups)
        self.accuracy = self.hits / np.maximum(self.photos, 1)[:, None]
        # The groups that lie in one bundle, and their bundles.
        alone = size == self.photos[group]
        self.lone_groups, self.lone_bundles = group[alone], bundle[alone]
        misses = _misses(size, cell_hits, self.photos[group], self.hits[group]) * ~alone[:, None]
        starts = np.searchsorted(group, np.arange(groups + 1))
        self.misses = [csc_array((column, bundle, starts), (BUNDLES, groups)) for column in misses.T.copy()]

    def estimate(self, weights: Floats, other: Self | None = None) -> Estimate | None:
        """The weighted mean of the groups' accuracies. None if no group with photos has weight."""
        weights = np.where(self.photos > 0, weights, 0)
        if not weights.any():
            return None
        weights = weights / weights.sum()
        per_photo, lone = weights / np.maximum(self.photos, 1), self.lone_groups
        lone_misses = _misses(self.photos[lone], self.hits[lone], *self._yardsticks(weights, other))
        deviations = _sum_by(self.lone_bundles, lone_misses * per_photo[lone, None], BUNDLES)
        return Estimate(
            weights @ self.accuracy, deviations + np.column_stack([each @ per_photo for each in self.misses])
        )

    def _yardsticks(self, weights: Floats, other: Self | None) -> tuple[Floats, Floats]:
        """The photos and hits that each lone group is measured against, since against itself it shows no error.

        It is pooled with the same group in the other test set, or failing that with the other groups like it.
        """
        lone = self.lone_groups
        photos, hits, unpooled = self.photos[lone], self.hits[lone], weights[lone] > 0
        if other is not None:
            photos, hits, unpooled = (
                photos + other.photos[lone],
                hits + other.hits[lone],
                unpooled & (other.photos[lone] == 0),
            )
        like = lone[unpooled] if unpooled.sum() > 1 else slice(None)
        photos[unpooled], hits[unpooled] = self.photos[like].sum(), self.hits[like].sum(axis=0)
        return photos, hits


def _misses(photos: Floats, hits: Floats, yardstick_photos: Floats, yardstick_hits: Floats) -> Floats:
    """Hits beyond what the yardstick expects. A cell pulls its yardstick towards itself, and the root undoes that."""
    pull = (photos / yardstick_photos)[:, None]
    return (hits - pull * yardstick_hits) / np.sqrt(np.maximum(1 - pull, 1e-9))


@cache
def _resamples() -> NDArray[np.float32]:
    """How many times more than once each bundle is drawn in each resample."""
    random = np.random.default_rng(0)
    # Picking from a table of draws is several times quicker than drawing each.
    table = random.poisson(1, 1 << 16).astype(np.float32)
    return (table - table.mean()).take(random.integers(0, len(table), (BUNDLES, RESAMPLES), np.uint16))


def _sum_by(index: NDArray[np.intp], values: Floats, length: int) -> Floats:
    return np.column_stack([np.bincount(index, column, length) for column in values.T])
