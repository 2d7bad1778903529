"""Fits a Poisson point process whose log intensity is linear in some terms, with a level of its own for each block.

So a slope comes from contrasts between neighbouring places, and a town that happens to lie in the warm half of the
area is not taken for a liking for warmth.
"""

from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import optimize, special

from divshift.earth.space import Floats

# A weak prior on each slope, which keeps that of a class with no visits finite.
PRIOR_DEVIATION = 10
# No block weighs more than one with this quantile of visits, or else a few cities would be the whole sample.
CROWDED = 0.75

Numbers = NDArray[np.int64]


@dataclass(frozen=True)
class Fit:
    slopes: Floats
    errors: Floats
    freedoms: Floats


@dataclass(frozen=True)
class Block:
    ground: Floats  # A row for each point, less the mean of the block's visits.
    log_areas: Floats
    visits: slice  # Its rows of `ground`.
    weight: float  # Of all its visits together.

    def moments(self, slopes: Floats) -> tuple[float, Floats, Floats]:
        """The negative log likelihood of one visit, with its gradient and curvature."""
        scores = self.ground @ slopes + self.log_areas
        chances = special.softmax(scores)
        mean = chances @ self.ground
        return special.logsumexp(scores), mean, self.ground.T * chances @ self.ground - np.outer(mean, mean)


def fit_process(ground: Floats, ground_blocks: Numbers, visits: Floats, blocks: Numbers, parties: Numbers) -> Fit:
    """`ground` and `visits` have a row of terms for each lattice point and for each visit."""
    order = np.argsort(blocks, kind="stable")
    visits, parties, (numbers, counts) = visits[order], parties[order], np.unique(blocks, return_counts=True)
    weights, spans = np.minimum(counts, np.quantile(counts, CROWDED)), pairwise([0, *np.cumsum(counts)])
    parts = [
        _block(ground[ground_blocks == number], visits[start:end], weight)
        for number, (start, end), weight in zip(numbers, spans, weights, strict=True)
    ]
    prior = np.eye(visits.shape[1]) / PRIOR_DEVIATION**2
    slopes = _maximise(parts, prior)

    _, means, curvatures = map(np.array, zip(*(each.moments(slopes) for each in parts), strict=True))
    informations = curvatures * weights[:, None, None]
    inverse = np.linalg.inv(whole := informations.sum(axis=0) + prior)
    # The lattice is only a sample of the ground too.
    noise = weights**2 * (1 / counts + 1 / np.array([max(each.visits.start, 1) for each in parts]))
    if_independent = inverse @ (np.tensordot(noise, curvatures, 1) + prior) @ inverse
    without_a_block = np.linalg.solve(whole - informations, (means * weights[:, None])[:, :, None])[:, :, 0]
    each_weighs = np.repeat(weights / counts, counts)
    scores = np.concatenate([each.ground[each.visits] - mean for each, mean in zip(parts, means, strict=True)])
    by_party = np.array([np.bincount(parties, column * each_weighs) for column in (scores @ inverse).T])
    variances = np.max([np.diag(if_independent), (without_a_block**2).sum(axis=0), (by_party**2).sum(axis=1)], axis=0)
    # A slope that rests on a few blocks, or on a few observers, has few degrees of freedom.
    leverages = np.einsum("ij,bjk,ki->ib", inverse, informations, inverse, optimize=True)
    freedoms = np.fmin(_effective_number(leverages), _effective_number(np.bincount(parties, each_weighs))) - 1
    return Fit(slopes, np.sqrt(variances), freedoms)


def _block(points: Floats, visits: Floats, weight: float) -> Block:
    # A class may have visits and no lattice point. So the visits also count as ground: one point's worth in all.
    log_areas = np.concatenate([np.zeros(len(points)), np.full(len(visits), -np.log(len(visits)))])
    return Block(np.concatenate([points, visits]) - visits.mean(axis=0), log_areas, slice(len(points), None), weight)


def _maximise(blocks: list[Block], prior: Floats) -> Floats:
    @lru_cache(maxsize=1)  # SciPy asks for each of the three in turn.
    def totals(*at: float) -> list[Any]:
        slopes = np.array(at)
        parts = ([each.weight * moment for moment in each.moments(slopes)] for each in blocks)
        return [sum(each) for each in zip((slopes @ prior @ slopes / 2, prior @ slopes, prior), *parts, strict=True)]

    loss, gradient, curvature = (lambda slopes, order=order: totals(*slopes)[order] for order in range(3))
    return optimize.minimize(loss, np.zeros(len(prior)), jac=gradient, hess=curvature, method="trust-exact").x


def _effective_number(weights: NDArray[Any]) -> Floats:
    with np.errstate(invalid="ignore"):
        return np.nan_to_num(weights.sum(axis=-1) ** 2 / (weights**2).sum(axis=-1))
