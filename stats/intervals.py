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
OBSERVERS = 0
OUTINGS = 1
# Agresti and Coull's: this many photos are imagined at each extreme, so that no spread is ever zero.
IMAGINED = 2
# And this many like the whole test set's, so that a few heavy photos do not set their own yardstick.
BORROWED = 30
# A correlation is taken this many standard errors above its estimate, since few observers measure it poorly.
CAUTION = 0.7
FIRST_CORRELATION = 0.05
FITTING_ROUNDS = 8
# Past about this many photos, one more by the same observer says little.
SATURATING_PHOTOS = 20
TINY = 1e-9  # It keeps a divisor above zero.

Floats = NDArray[np.float64]


def critical_value(comparisons: int = 1) -> float:
    """Give the standard errors that each of several intervals must reach for all to hold at once (Sidak's rule)."""
    level_of_each = LEVEL ** (1 / comparisons)
    return float(ndtri((1 + level_of_each) / 2))


def effective_observers(photos: pl.DataFrame) -> float:
    """Count the equally busy observers who would weigh as these do (Kish's effective sample size)."""
    sizes = photos.group_by(NESTING[OBSERVERS]).len()["len"].to_numpy().astype(float)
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
        self.values = values
        self.least = least
        units = _number_units(pl.concat(side.select(NESTING) for side in sides))
        edges = np.cumsum([0, *map(len, sides)])
        # For each side and each level, the matrix that sums that side's photos by unit.
        self.adders = [[_adder(each[start:end], each.max() + 1) for each in units] for start, end in pairwise(edges)]
        self.variance_shares = _variance_shares(units, np.concatenate(self._standardised()))

    def estimate(self, side: int, weights: Floats, residuals: Floats) -> Estimate:
        """Take a weighted sum over one side. `residuals` are its values less the mean of each photo's group."""
        adders = self.adders[side]
        return Estimate(
            value=weights @ self.values[side],
            photo_variance=self._variance(side, weights),
            unit_weights=[adder @ weights for adder in adders],
            outing_residuals=adders[OUTINGS] @ (residuals * weights[:, None]),
        )

    def mean(self, side: int, weights: Floats | None = None) -> Estimate:
        """Take a mean with the photos in no groups, so that which species were photographed is part of the noise."""
        values = self.values[side]
        if weights is None:
            weights = np.full(len(values), 1 / len(values))
        centre = np.abs(weights) @ values / np.abs(weights).sum()
        return self.estimate(side, weights, values - centre)

    def error(self, estimate: Estimate, less: Estimate | None = None) -> Floats:
        """Give the standard error of an estimate, or of its difference from another.

        It is that of a nested random-effects model, and never less than the cluster-robust error by outing.
        """
        variance = estimate.photo_variance
        units = estimate.unit_weights
        residuals = estimate.outing_residuals
        if less:
            variance = np.maximum(variance, less.photo_variance)
            residuals = residuals - less.outing_residuals
            units = [ours - theirs for ours, theirs in zip(units, less.unit_weights, strict=True)]
        squared_weights = [each @ each for each in units]
        modelled = variance * (squared_weights @ self.variance_shares)
        by_outing = np.einsum("ok,ok->k", residuals, residuals)
        return np.sqrt(np.maximum(modelled, by_outing))

    def _variance(self, side: int, weights: Floats) -> Floats:
        """Estimate the variance of one photo among those that sway the estimate, with Agresti and Coull's padding."""
        values = self.values[side]
        sway = weights**2
        # Scaled so, the photos add up to their effective number (Kish).
        own_counts = sway * sway.sum() / (sway @ sway)
        borrowed_count = BORROWED / max(len(values), BORROWED)
        counts = own_counts + borrowed_count
        photos = counts.sum() + 2 * IMAGINED
        total = counts @ values + IMAGINED * (1 + self.least)
        total_of_squares = np.einsum("p,pk,pk->k", counts, values, values) + IMAGINED * (1 + self.least**2)
        mean = total / photos
        return total_of_squares / photos - mean**2

    def _standardised(self) -> list[Floats]:
        """Give each side's values less their centre, and scaled to a variance of 1."""
        standardised = []
        for values, adders in zip(self.values, self.adders, strict=True):
            by_observer = adders[OBSERVERS]
            photos_per_observer = by_observer.sum(axis=1)
            # A busy observer must not pull the centre to themselves.
            observer_weights = 1 / (1 + photos_per_observer / SATURATING_PHOTOS)
            photo_weights = by_observer.T @ observer_weights
            centre = photo_weights @ values / max(photo_weights.sum(), TINY)
            residuals = values - centre
            variance = np.einsum("pk,pk->k", residuals, residuals) / max(len(values), 1)
            residuals /= np.sqrt(variance + TINY)
            standardised.append(residuals)
        return standardised


def _number_units(keys: pl.DataFrame) -> list[NDArray[np.intp]]:
    """Give the number of each photo's unit, at each level."""
    ordered = keys.with_row_index("row").sort(keys.columns)
    starts_a_unit = np.zeros(len(keys), bool)
    levels = []
    for key in keys.columns:
        starts_a_unit[1:] |= np.diff(ordered[key].to_numpy()) != 0
        numbers = np.empty(len(keys), np.intp)
        numbers[ordered["row"].to_numpy()] = np.cumsum(starts_a_unit)
        levels.append(numbers)
    return levels


def _adder(units: NDArray[np.intp], count: int) -> csc_array:
    """Make the matrix that sums photos by unit."""
    return csc_array((np.ones(len(units)), units, np.arange(len(units) + 1)), (count, len(units)))


def _variance_shares(units: list[NDArray[np.intp]], residuals: Floats) -> Floats:
    """Divide a photo's variance among the levels, for each K. These are variance components, found by moments."""
    sizes = [np.bincount(each).astype(float) for each in units]
    sums = _adder(units[-1], len(sizes[-1])) @ residuals
    correlations: list[Floats] = []
    for level in reversed(range(len(units) - 1)):
        parents = np.zeros(len(sizes[level + 1]), np.intp)
        parents[units[level + 1]] = units[level]
        distinct_sizes, size_numbers = np.unique(sizes[level], return_inverse=True)
        units_by_size = _adder(size_numbers, len(distinct_sizes))
        children_by_size = _adder(size_numbers[parents], len(distinct_sizes))
        child_sums = sums
        sums = _adder(parents, len(sizes[level])) @ child_sums
        # Both are over the pairs of photos that share a unit of each size, and not the unit within it.
        products = units_by_size @ sums**2 - children_by_size @ np.square(child_sums, out=child_sums)
        pairs = units_by_size @ sizes[level] ** 2 - children_by_size @ sizes[level + 1] ** 2
        correlations.insert(0, _correlation(products, pairs, distinct_sizes))
    with_itself = np.ones(residuals.shape[1])
    # Photos that share an inner unit are at least as alike as those that share only an outer one.
    nested = np.maximum.accumulate([*correlations, with_itself]).clip(max=1)
    return np.diff(nested, axis=0, prepend=0)


def _correlation(products: Floats, pairs: Floats, sizes: Floats) -> Floats:
    """Estimate an intraclass correlation as the mean product of residuals, by iterative reweighting.

    The more alike a unit's photos are, the less a large unit says for its size.
    """
    correlation = np.full(products.shape[1], FIRST_CORRELATION)
    if not pairs.any():
        return np.zeros_like(correlation)
    for _ in range(FITTING_ROUNDS):
        design_effect = 1 + correlation * (sizes[:, None] - 1)
        precision = 1 / design_effect**2
        information = pairs @ precision
        found = (products * precision).sum(axis=0) / information
        standard_error = np.sqrt(2 / information)
        correlation = (found.clip(min=0) + CAUTION * standard_error).clip(max=1)
    return correlation
