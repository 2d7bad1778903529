"""Models of which species live at a place."""

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from divshift.config import Patches, Recipe
from divshift.training.models import create_model

BINS = 24
WIDTH = 256
DROPOUT = 0.3
CLASS_VALUES = 256
CLASS_CHANNELS = 4
NARROWEST_BIN = 1e-6


class Covariates(nn.Module):
    """It gives each covariate a piecewise linear encoding over its quantiles, which suits any unit or skew."""

    knots: Tensor

    def __init__(self, sample: Tensor) -> None:
        super().__init__()
        quantiles = sample.nanquantile(torch.linspace(0, 1, BINS + 1), dim=0)
        self.register_buffer("knots", quantiles.T.nan_to_num())
        # Each covariate has an input for each bin, and one that says whether it is missing.
        inputs = sample.shape[1] * (BINS + 1)
        self.layers = nn.Sequential(
            nn.Linear(inputs, WIDTH),
            nn.GELU(),
            nn.Dropout(DROPOUT),
            nn.Linear(WIDTH, WIDTH),
            nn.GELU(),
            nn.Dropout(DROPOUT),
        )

    def forward(self, values: Tensor) -> Tensor:
        bin_starts = self.knots[:, :-1]
        bin_widths = self.knots.diff().clamp(min=NARROWEST_BIN)
        share_of_bin = ((values[..., None] - bin_starts) / bin_widths).clamp(0, 1)
        centred = (share_of_bin - 0.5).nan_to_num()
        is_missing = values.isnan()[..., None]
        return self.layers(torch.cat([centred, is_missing], dim=2).flatten(1))


class PatchFeatures(nn.Module):
    def __init__(self, patches: Patches, recipe: Recipe, pretrained: bool) -> None:
        super().__init__()
        is_class = [raster.classes for raster in patches.contents.values() for _ in raster.bands]
        self.amounts = [band for band, flag in enumerate(is_class) if not flag]
        self.size = recipe.image_size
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
        self.covariates = covariates
        self.patches = patches
        self.bias = nn.Parameter((counts / counts.sum()).log())
        width = WIDTH + (patches.width if patches else 0)
        self.weight = nn.Parameter(torch.zeros(width, len(counts)))

    def forward(self, inputs: tuple[Tensor, Tensor | None]) -> Tensor:
        values, patch = inputs
        if self.covariates is None:
            # Distributed training needs a gradient for every parameter, so the weight takes part.
            return self.bias.expand(len(values), -1) + 0 * self.weight[0]
        features = [self.covariates(values)]
        if self.patches:
            features.append(self.patches(patch))
        return torch.cat(features, dim=1) @ self.weight + self.bias
