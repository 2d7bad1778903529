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
class _Totals:
    loss: float
    gradient: Floats
    curvature: Floats


@dataclass(frozen=True)
class Block:
    ground: Floats  # A row for each point, less the mean of the block's visits.
    log_areas: Floats
    visits: slice  # Its rows of `ground`.
    weight: float  # Of all its visits together.

    def moments(self, slopes: Floats) -> tuple[float, Floats, Floats]:
        """Give the negative log likelihood of one visit, with its gradient and curvature."""
        scores = self.ground @ slopes + self.log_areas
        chances = special.softmax(scores)
        mean = chances @ self.ground
        second_moment = (self.ground.T * chances) @ self.ground
        return special.logsumexp(scores), mean, second_moment - np.outer(mean, mean)


def fit_process(ground: Floats, ground_blocks: Numbers, visits: Floats, blocks: Numbers, parties: Numbers) -> Fit:
    """Fit the slopes by penalised maximum likelihood, and give each the largest of three standard errors.

    `ground` and `visits` have a row of terms for each lattice point and for each visit.
    """
    order = np.argsort(blocks, kind="stable")
    visits = visits[order]
    parties = parties[order]
    numbers, counts = np.unique(blocks, return_counts=True)
    weights = np.minimum(counts, np.quantile(counts, CROWDED))
    spans = pairwise([0, *np.cumsum(counts)])
    parts = [
        _block(ground[ground_blocks == number], visits[start:end], weight)
        for number, (start, end), weight in zip(numbers, spans, weights, strict=True)
    ]
    prior = np.eye(visits.shape[1]) / PRIOR_DEVIATION**2
    slopes = _maximise(parts, prior)

    moments = [each.moments(slopes) for each in parts]
    gradients = np.array([gradient for _, gradient, _ in moments])
    curvatures = np.array([curvature for _, _, curvature in moments])
    block_informations = curvatures * weights[:, None, None]
    information = block_informations.sum(axis=0) + prior
    inverse = np.linalg.inv(information)

    # The sandwich estimator, if visits are independent. The lattice is only a sample of the ground too.
    lattice_points = np.array([max(each.visits.start, 1) for each in parts])
    noise = weights**2 * (1 / counts + 1 / lattice_points)
    gradient_covariance = np.tensordot(noise, curvatures, 1) + prior
    if_independent = np.diag(inverse @ gradient_covariance @ inverse)

    # The jackknife over blocks. One Newton step gives the change in the slopes when a block is left out.
    block_gradients = gradients * weights[:, None]
    changes = np.linalg.solve(information - block_informations, block_gradients[:, :, None])[:, :, 0]
    by_block = (changes**2).sum(axis=0)

    # The cluster-robust estimator, with each party's visits as a cluster.
    visit_weights = np.repeat(weights / counts, counts)
    scores = np.concatenate([each.ground[each.visits] - mean for each, mean in zip(parts, gradients, strict=True)])
    visit_influences = scores @ inverse
    party_influences = np.array([np.bincount(parties, column * visit_weights) for column in visit_influences.T])
    by_party = (party_influences**2).sum(axis=1)

    variances = np.max([if_independent, by_block, by_party], axis=0)

    # A slope that rests on a few blocks, or on a few observers, has few degrees of freedom.
    leverages = np.einsum("ij,bjk,ki->ib", inverse, block_informations, inverse, optimize=True)
    effective_blocks = _effective_number(leverages)
    effective_parties = _effective_number(np.bincount(parties, visit_weights))
    freedoms = np.fmin(effective_blocks, effective_parties) - 1
    return Fit(slopes, np.sqrt(variances), freedoms)


def _block(points: Floats, visits: Floats, weight: float) -> Block:
    # A class may have visits and no lattice point. So the visits also count as ground: one point's worth in all.
    ground = np.concatenate([points, visits]) - visits.mean(axis=0)
    log_areas = np.concatenate([np.zeros(len(points)), np.full(len(visits), -np.log(len(visits)))])
    return Block(ground, log_areas, visits=slice(len(points), None), weight=weight)


def _maximise(blocks: list[Block], prior: Floats) -> Floats:
    """Find the likeliest slopes under a Gaussian prior of this precision, by Newton's method in a trust region."""

    @lru_cache(maxsize=1)  # SciPy asks for each of the three in turn.
    def totals(*at: float) -> _Totals:
        slopes = np.array(at)
        loss = slopes @ prior @ slopes / 2
        gradient = prior @ slopes
        curvature = prior
        for block in blocks:
            its_loss, its_gradient, its_curvature = block.moments(slopes)
            loss = loss + block.weight * its_loss
            gradient = gradient + block.weight * its_gradient
            curvature = curvature + block.weight * its_curvature
        return _Totals(float(loss), gradient, curvature)

    found = optimize.minimize(
        lambda slopes: totals(*slopes).loss,
        np.zeros(len(prior)),
        jac=lambda slopes: totals(*slopes).gradient,
        hess=lambda slopes: totals(*slopes).curvature,
        method="trust-exact",
    )
    return found.x


def _effective_number(weights: NDArray[Any]) -> Floats:
    """Give Kish's effective sample size along the last axis."""
    with np.errstate(invalid="ignore"):
        return np.nan_to_num(weights.sum(axis=-1) ** 2 / (weights**2).sum(axis=-1))
