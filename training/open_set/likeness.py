"""How like each class a photo's features are, by relative Mahalanobis distance.

That is the distance from all training photos, less the distance from the class's own.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import normalize

# A share of the mean variance, added to every direction. Few photos leave most directions unmeasured.
SHRINKAGE = 0.5


@dataclass(frozen=True)
class Likeness:
    """Each pair is a matrix that whitens features, and means in the whitened space."""

    within: Tensor
    centres: Tensor
    overall: Tensor
    middle: Tensor

    @classmethod
    def fit(cls, examples: Iterable[tuple[Tensor, Tensor]], classes: int, width: int) -> Self:
        """From batches of features and targets."""
        sums, products, counts = (torch.zeros(shape).double() for shape in ((classes, width), (width, width), classes))
        for features, targets in examples:
            directions = normalize(features).double()
            sums.index_add_(0, targets, directions)
            products += directions.T @ directions
            counts += targets.bincount(minlength=classes)
        means, mean = sums / counts[:, None], sums.sum(dim=0, keepdim=True) / counts.sum()
        spreads = (products - means.T @ sums) / counts.sum(), products / counts.sum() - mean.T @ mean
        floor = torch.eye(width) * (SHRINKAGE * spreads[0].diagonal().mean() + 1e-9)
        within, overall = (torch.linalg.cholesky(torch.linalg.inv(spread + floor)) for spread in spreads)
        return cls(*(part.float().contiguous() for part in (within, means @ within, overall, mean @ overall)))

    def of(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """The likeness to each class, and the plain distance from the nearest."""
        directions = normalize(features)
        from_each = torch.cdist(directions @ self.within, self.centres)
        return torch.cdist(directions @ self.overall, self.middle) ** 2 - from_each**2, from_each.amin(dim=1)
