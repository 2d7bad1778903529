"""The error of a weighted mean over test photos, which stand or fall together with their observer and outing.

Resampling alone fails on small test sets: three misses in three show no spread, and neither does one observer.
So the likeness of photos is measured at each level over the whole pair, and applied to every estimate.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy.sparse import csc_array
from scipy.special import ndtri

LEVEL = 0.95
# Each lies within the one before. A photo with no observer has its outing for one.
NESTING = (pl.coalesce("observer_id", "outing").alias("observer"), "outing", "label", "photo_id")
OUTINGS = 1
# Agresti and Coull's: this many photos are imagined at each extreme, so that no spread is ever zero.
IMAGINED = 2
# And this many like the whole test set's, so that a few heavy photos do not set their own yardstick.
BORROWED = 30
# A correlation is taken this many standard errors above its estimate, since few observers measure it poorly.
CAUTION = 0.7
FITTING_ROUNDS = 8

Floats = NDArray[np.float64]


def critical_value(comparisons: int = 1) -> float:
    """How many standard errors each of several intervals must reach for all to hold at once (Sidak's rule)."""
    return float(ndtri((1 + LEVEL ** (1 / comparisons)) / 2))


def effective_observers(photos: pl.DataFrame) -> float:
    """How many equally busy observers would weigh as these do (Kish's number)."""
    sizes = photos.group_by(NESTING[0]).len()["len"].to_numpy().astype(float)
    return float(sizes.sum() ** 2 / max(sizes @ sizes, 1))


@dataclass(frozen=True)
class Estimate:
    """A weighted sum over one test set, for each K of top-K."""

    value: Floats
    photo_variance: Floats
    unit_weights: list[Floats]  # Of each observer, each outing, and so on.
    outing_residuals: Floats


class Sample:
    """Test sets that may share observers, outings and photos."""

    def __init__(self, sides: Sequence[pl.DataFrame], values: Sequence[Floats], least: int = 0) -> None:
        """`values` has a row for each photo of a side and a column for each K, from `least` to 1."""
        self.values, self.least = values, least
        units, edges = (
            _number_units(pl.concat(side.select(NESTING) for side in sides)),
            np.cumsum([0, *map(len, sides)]),
        )
        self.adders = [[_adder(each[start:end], each.max() + 1) for each in units] for start, end in pairwise(edges)]
        self.variance_shares = _variance_shares(units, np.concatenate(self._standardised()))

    def estimate(self, side: int, weights: Floats, residuals: Floats) -> Estimate:
        """`residuals` are the side's values less the mean of each photo's group."""
        adders, value = self.adders[side], weights @ self.values[side]
        by_outing = adders[OUTINGS] @ (residuals * weights[:, None])
        return Estimate(value, self._variance(side, weights), [each @ weights for each in adders], by_outing)

    def mean(self, side: int, weights: Floats | None = None) -> Estimate:
        """Over photos that are in no groups, so that which species were photographed is part of the noise."""
        values = self.values[side]
        weights = np.full(len(values), 1 / len(values)) if weights is None else weights
        return self.estimate(side, weights, values - np.abs(weights) @ values / np.abs(weights).sum())

    def error(self, estimate: Estimate, less: Estimate | None = None) -> Floats:
        """The standard error of an estimate, or of a difference. It is never less than resampling outings gives."""
        variance, units, residuals = estimate.photo_variance, estimate.unit_weights, estimate.outing_residuals
        if less:
            variance, residuals = np.maximum(variance, less.photo_variance), residuals - less.outing_residuals
            units = [ours - theirs for ours, theirs in zip(units, less.unit_weights, strict=True)]
        modelled = variance * ([each @ each for each in units] @ self.variance_shares)
        return np.sqrt(np.maximum(modelled, np.einsum("ok,ok->k", residuals, residuals)))

    def _variance(self, side: int, weights: Floats) -> Floats:
        """Of one photo, among those that sway the estimate."""
        values, sway = self.values[side], weights**2
        sway = sway * sway.sum() / (sway @ sway) + BORROWED / max(len(values), BORROWED)
        photos = sway.sum() + 2 * IMAGINED
        mean = (sway @ values + IMAGINED * (1 + self.least)) / photos
        return (np.einsum("p,pk,pk->k", sway, values, values) + IMAGINED * (1 + self.least**2)) / photos - mean**2

    def _standardised(self) -> list[Floats]:
        standardised = []
        for values, adders in zip(self.values, self.adders, strict=True):
            # A busy observer must not pull the centre to themselves.
            say = adders[0].T @ (1 / (1 + adders[0].sum(axis=1) / 20))
            residuals = values - say @ values / max(say.sum(), 1e-9)
            residuals /= np.sqrt(np.einsum("pk,pk->k", residuals, residuals) / max(len(values), 1) + 1e-9)
            standardised.append(residuals)
        return standardised


def _number_units(keys: pl.DataFrame) -> list[NDArray[np.intp]]:
    """At each level, the number of each photo's unit."""
    ordered, starts, numbers = keys.with_row_index("row").sort(keys.columns), np.zeros(len(keys), bool), []
    for key in keys.columns:
        starts[1:] |= np.diff(ordered[key].to_numpy()) != 0
        numbers.append(np.empty(len(keys), np.intp))
        numbers[-1][ordered["row"].to_numpy()] = np.cumsum(starts)
    return numbers


def _adder(units: NDArray[np.intp], count: int) -> csc_array:
    """The matrix that sums photos by unit."""
    return csc_array((np.ones(len(units)), units, np.arange(len(units) + 1)), (count, len(units)))


def _variance_shares(units: list[NDArray[np.intp]], residuals: Floats) -> Floats:
    """How a photo's variance divides among the levels, for each K."""
    sizes = [np.bincount(each).astype(float) for each in units]
    sums, correlations = _adder(units[-1], len(sizes[-1])) @ residuals, list[Floats]()
    for level in reversed(range(len(units) - 1)):
        parents = np.zeros(len(sizes[level + 1]), np.intp)
        parents[units[level + 1]] = units[level]
        distinct, kinds = np.unique(sizes[level], return_inverse=True)
        own, children = _adder(kinds, len(distinct)), _adder(kinds[parents], len(distinct))
        inner, sums = sums, _adder(parents, len(sizes[level])) @ sums
        # Over the pairs of photos that share a unit of each size, and not the next unit.
        products = own @ sums**2 - children @ np.square(inner, out=inner)
        pairs = own @ sizes[level] ** 2 - children @ sizes[level + 1] ** 2
        correlations.insert(0, _correlation(products, pairs, distinct))
    nested = np.maximum.accumulate([*correlations, np.ones(residuals.shape[1])]).clip(max=1)
    return np.diff(nested, axis=0, prepend=0)


def _correlation(products: Floats, pairs: Floats, sizes: Floats) -> Floats:
    """The mean product. The more alike a unit's photos are, the less a large unit says for its size."""
    correlation = np.full(products.shape[1], 0.05)
    if not pairs.any():
        return np.zeros_like(correlation)
    for _ in range(FITTING_ROUNDS):
        precision = 1 / (1 + correlation * (sizes[:, None] - 1)) ** 2
        information = pairs @ precision
        found = (products * precision).sum(axis=0) / information
        correlation = (found.clip(min=0) + CAUTION * np.sqrt(2 / information)).clip(max=1)
    return correlation
