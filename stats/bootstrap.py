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
        bundle = (pl.col("outing") % BUNDLES).alias("bundle")
        cells = photos.group_by("group", bundle).agg(pl.len(), *hits).sort("group", "bundle")
        self.group, self.bundle = (cells[name].to_numpy().astype(np.intp) for name in ("group", "bundle"))
        self.cell_photos = cells["len"].to_numpy().astype(float)
        self.cell_hits = cells.drop("group", "bundle", "len").to_numpy().astype(float)
        self.photos = np.bincount(self.group, self.cell_photos, groups).astype(float)
        self.hits = _sum_by(self.group, self.cell_hits, groups)
        self.accuracy = self.hits / np.maximum(self.photos, 1)[:, None]
        # The cells that are all of their group.
        self.alone = self.cell_photos == self.photos[self.group]

    def estimate(self, weights: Floats, other: Self | None = None) -> Estimate | None:
        """The weighted mean of the groups' accuracies. None if no group with photos has weight."""
        weights = np.where(self.photos > 0, weights, 0)
        if not weights.any():
            return None
        weights = weights / weights.sum()
        photos, hits = self._yardsticks(weights, other)
        # A cell pulls its yardstick towards itself. Dividing by the root undoes that.
        pull = np.minimum(self.cell_photos / photos, 1 - 1e-9)
        misses = self.cell_hits - (self.cell_photos / photos)[:, None] * hits
        scale = weights[self.group] / self.photos[self.group] / np.sqrt(1 - pull)
        return Estimate(weights @ self.accuracy, _sum_by(self.bundle, misses * scale[:, None], BUNDLES))

    def _yardsticks(self, weights: Floats, other: Self | None) -> tuple[Floats, Floats]:
        """The photos and hits whose accuracy each cell is measured against: as a rule, its group's.

        A group seen on one outing would show no error at all that way. It is pooled with the same group in
        the other test set, or failing that with the other groups like it.
        """
        photos, hits = self.photos[self.group], self.hits[self.group]
        alone = self.alone & (weights[self.group] > 0)
        if other is not None:
            pooled = alone & (other.photos[self.group] > 0)
            photos[pooled] += other.photos[self.group[pooled]]
            hits[pooled] += other.hits[self.group[pooled]]
            alone &= ~pooled
        like = alone if alone.sum() > 1 else slice(None)
        photos[alone], hits[alone] = self.cell_photos[like].sum(), self.cell_hits[like].sum(axis=0)
        return photos, hits


@cache
def _resamples() -> NDArray[np.float32]:
    """How many times more than once each bundle is drawn in each resample."""
    return np.random.default_rng(0).poisson(1, (BUNDLES, RESAMPLES)).astype(np.float32) - 1


def _sum_by(index: NDArray[np.intp], values: Floats, length: int) -> Floats:
    return np.column_stack([np.bincount(index, column, length) for column in values.T])
