"""Image models from timm."""

from typing import Any

import timm
from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError
from torch import nn

from divshift.config import Recipe
from divshift.errors import InputError, first_line, suggest
from divshift.training.data.batches import Preparation


def create_model(recipe: Recipe, classes: int, pretrained: bool, channels: int = 3) -> nn.Module:
    """With no classes, the model gives its features."""
    if ":" not in recipe.model and not timm.is_model(recipe.model):
        hint = suggest(recipe.model, timm.list_models(pretrained=True))
        raise InputError(f"training.model: timm has no model {recipe.model}. {hint}")
    try:
        # A transformer is built for one size of image, and has to be told which.
        settings = None if ":" in recipe.model else timm.get_pretrained_cfg(recipe.model)
        sized: dict[str, Any] = {"img_size": recipe.image_size} if settings and settings.fixed_input_size else {}
        return timm.create_model(recipe.model, pretrained=pretrained, num_classes=classes, in_chans=channels, **sized)
    except (HfHubHTTPError, LocalEntryNotFoundError, OSError, RuntimeError) as error:
        raise InputError(
            f"training.model: the weights of {recipe.model} could not be had ({first_line(error)}). Check its name "
            "and the way to huggingface.co, or name a downloaded copy as local-dir:/its/folder."
        ) from None


def preparation_for(model: nn.Module, recipe: Recipe) -> Preparation:
    """Photos are normalised as they were when the weights were made."""
    settings = timm.data.resolve_model_data_config(model)
    return Preparation(recipe.image_size, recipe.crop_share, settings["mean"], settings["std"])
