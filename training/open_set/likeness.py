"""Measures how like each class a photo's features are, in two ways.

Likeness is minus the relative Mahalanobis distance: the squared distance from all training photos, less that from
the class's own. Closeness is the mean cosine similarity to the class's nearest few examples.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import normalize

# A share of the mean variance, added to every direction. Few photos leave most directions unmeasured.
SHRINKAGE = 0.5
LEAST_VARIANCE = 1e-9
EXAMPLES_A_CLASS = 50
NEIGHBOURS = 3
PHOTOS_AT_ONCE = 16


@dataclass(frozen=True)
class Likeness:
    """It holds a Gaussian for each class, with one pooled covariance, and a Gaussian for all photos together."""

    within: Tensor  # Whitens features by the pooled covariance.
    centres: Tensor  # Each class's mean, whitened by `within`.
    overall: Tensor  # Whitens features by the covariance of all photos.
    middle: Tensor  # The mean of all photos, whitened by `overall`.
    examples: Tensor  # For each class its first few, and then zeros.
    counts: Tensor

    @classmethod
    def fit(cls, batches: Iterable[tuple[Tensor, Tensor]], classes: int, width: int) -> Self:
        """Fit the means and the shrunken covariances to batches of features and targets."""
        sums = torch.zeros(classes, width).double()
        products = torch.zeros(width, width).double()
        counts = torch.zeros(classes).double()
        examples = torch.zeros(classes, EXAMPLES_A_CLASS, width, dtype=torch.half)
        for features, targets in batches:
            directions = normalize(features).double()
            sums.index_add_(0, targets, directions)
            products += directions.T @ directions
            for direction, target in zip(directions, targets.tolist(), strict=True):
                examples[target, int(counts[target]) % EXAMPLES_A_CLASS] = direction
                counts[target] += 1
        class_means = sums / counts[:, None].clamp(min=1)
        overall_mean = sums.sum(dim=0, keepdim=True) / counts.sum()
        pooled_covariance = (products - class_means.T @ sums) / counts.sum()
        overall_covariance = products / counts.sum() - overall_mean.T @ overall_mean
        ridge = torch.eye(width) * (SHRINKAGE * pooled_covariance.diagonal().mean() + LEAST_VARIANCE)
        within = _whitening(pooled_covariance + ridge)
        overall = _whitening(overall_covariance + ridge)
        return cls(
            within=within.float().contiguous(),
            centres=(class_means @ within).float().contiguous(),
            overall=overall.float().contiguous(),
            middle=(overall_mean @ overall).float().contiguous(),
            examples=examples,
            counts=counts.float(),
        )

    def to_every_class(self, features: Tensor) -> Tensor:
        """Return each photo's likeness to every class."""
        directions = normalize(features)
        from_each = torch.cdist(directions @ self.within, self.centres)
        from_all = torch.cdist(directions @ self.overall, self.middle)
        return from_all**2 - from_each**2

    def closeness(self, features: Tensor, classes: Tensor) -> Tensor:
        """Return each photo's closeness to each class in its own list."""
        directions = normalize(features)
        parts = zip(directions.split(PHOTOS_AT_ONCE), classes.split(PHOTOS_AT_ONCE), strict=True)
        cosines = (torch.einsum("pcew,pw->pce", self.examples[listed].float(), own) for own, listed in parts)
        nearest = torch.cat([each.topk(NEIGHBOURS).values.sum(dim=2) for each in cosines])
        return nearest / self.counts[classes].clamp(max=NEIGHBOURS)


def _whitening(covariance: Tensor) -> Tensor:
    """Return the Cholesky factor of the precision matrix. After it, Mahalanobis distances are Euclidean."""
    return torch.linalg.cholesky(torch.linalg.inv(covariance))
