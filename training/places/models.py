"""Models of which species live at a place."""

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from divshift.config import Patches, Recipe
from divshift.training.models import create_model

BINS, WIDTH, DROPOUT = 24, 256, 0.3
CLASS_VALUES, CLASS_CHANNELS = 256, 4


class Covariates(nn.Module):
    """Encodes each covariate by how far through each of its quantiles it is, which suits any unit or skew."""

    knots: Tensor

    def __init__(self, sample: Tensor) -> None:
        super().__init__()
        self.register_buffer("knots", sample.nanquantile(torch.linspace(0, 1, BINS + 1), dim=0).T.nan_to_num())
        layers = (nn.Linear(sample.shape[1] * (BINS + 1), WIDTH), nn.Linear(WIDTH, WIDTH))
        self.layers = nn.Sequential(*(part for layer in layers for part in (layer, nn.GELU(), nn.Dropout(DROPOUT))))

    def forward(self, values: Tensor) -> Tensor:
        through = ((values[..., None] - self.knots[:, :-1]) / self.knots.diff().clamp(min=1e-6)).clamp(0, 1) - 0.5
        return self.layers(torch.cat([through.nan_to_num(), values.isnan()[..., None]], dim=2).flatten(1))


class PatchFeatures(nn.Module):
    def __init__(self, patches: Patches, recipe: Recipe, pretrained: bool) -> None:
        super().__init__()
        is_class = [raster.classes for raster in patches.contents.values() for _ in raster.bands]
        self.amounts, self.size = [band for band, flag in enumerate(is_class) if not flag], recipe.image_size
        self.classes = nn.ModuleDict(
            {str(band): nn.Embedding(CLASS_VALUES, CLASS_CHANNELS) for band, flag in enumerate(is_class) if flag}
        )
        channels = len(self.amounts) + CLASS_CHANNELS * len(self.classes)
        self.standardise = nn.BatchNorm2d(channels, affine=False, momentum=None)
        self.network = create_model(recipe, 0, pretrained, channels)
        self.width = int(self.network.head_hidden_size)  # type: ignore[arg-type]

    def forward(self, patch: Tensor) -> Tensor:
        embedded = (
            table(patch[:, int(band)].long() % CLASS_VALUES).movedim(3, 1) for band, table in self.classes.items()
        )
        channels = interpolate(torch.cat([patch[:, self.amounts], *embedded], dim=1), self.size, mode="area")
        return self.network(self.standardise(channels))


class PlaceModel(nn.Module):
    """It starts as the species' frequencies, which is all that it is with neither covariates nor patches."""

    def __init__(self, counts: Tensor, covariates: Covariates | None, patches: PatchFeatures | None) -> None:
        super().__init__()
        self.covariates, self.patches = covariates, patches
        self.bias = nn.Parameter((counts / counts.sum()).log())
        self.weight = nn.Parameter(torch.zeros(WIDTH + (patches.width if patches else 0), len(counts)))

    def forward(self, inputs: tuple[Tensor, Tensor | None]) -> Tensor:
        values, patch = inputs
        if self.covariates is None:
            return self.bias.expand(len(values), -1) + 0 * self.weight[0]
        features = [self.covariates(values), *([self.patches(patch)] if self.patches else [])]
        return torch.cat(features, dim=1) @ self.weight + self.bias
