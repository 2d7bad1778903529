"""How like each class a photo's features are, in two ways.

Its likeness is its relative Mahalanobis distance: that from all training photos, less that from the class's own.
Its closeness is its cosine with the class's nearest few.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import normalize

# A share of the mean variance, added to every direction. Few photos leave most directions unmeasured.
SHRINKAGE = 0.5
EXAMPLES_A_CLASS, NEIGHBOURS, PHOTOS_AT_ONCE = 50, 3, 16


@dataclass(frozen=True)
class Likeness:
    """Each of the first two pairs is a matrix that whitens features, and means in the whitened space."""

    within: Tensor
    centres: Tensor
    overall: Tensor
    middle: Tensor
    examples: Tensor  # For each class its first few, and then zeros.
    counts: Tensor

    @classmethod
    def fit(cls, batches: Iterable[tuple[Tensor, Tensor]], classes: int, width: int) -> Self:
        """From features and targets."""
        sums, products, counts = (torch.zeros(shape).double() for shape in ((classes, width), (width, width), classes))
        examples = torch.zeros(classes, EXAMPLES_A_CLASS, width, dtype=torch.half)
        for features, targets in batches:
            directions = normalize(features).double()
            sums.index_add_(0, targets, directions)
            products += directions.T @ directions
            for direction, target in zip(directions, targets.tolist(), strict=True):
                examples[target, int(counts[target]) % EXAMPLES_A_CLASS] = direction
                counts[target] += 1
        means, mean = sums / counts[:, None].clamp(min=1), sums.sum(dim=0, keepdim=True) / counts.sum()
        spreads = (products - means.T @ sums) / counts.sum(), products / counts.sum() - mean.T @ mean
        floor = torch.eye(width) * (SHRINKAGE * spreads[0].diagonal().mean() + 1e-9)
        within, overall = (torch.linalg.cholesky(torch.linalg.inv(spread + floor)) for spread in spreads)
        parts = (part.float().contiguous() for part in (within, means @ within, overall, mean @ overall))
        return cls(*parts, examples=examples, counts=counts.float())  # type: ignore[misc]

    def to_every_class(self, features: Tensor) -> Tensor:
        """Each photo's likeness."""
        directions = normalize(features)
        from_each = torch.cdist(directions @ self.within, self.centres)
        return torch.cdist(directions @ self.overall, self.middle) ** 2 - from_each**2

    def closeness(self, features: Tensor, classes: Tensor) -> Tensor:
        """Each photo's closeness to its own list of classes."""
        directions = normalize(features)
        parts = zip(directions.split(PHOTOS_AT_ONCE), classes.split(PHOTOS_AT_ONCE), strict=True)
        cosines = (torch.einsum("pcew,pw->pce", self.examples[listed].float(), own) for own, listed in parts)
        nearest = torch.cat([each.topk(NEIGHBOURS).values.sum(dim=2) for each in cosines])
        return nearest / self.counts[classes].clamp(max=NEIGHBOURS)
