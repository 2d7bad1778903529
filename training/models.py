"""Image models from timm, and OpenCLIP's image towers as timm models."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import timm
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import EntryNotFoundError, HfHubHTTPError, LocalEntryNotFoundError
from timm.models import PretrainedCfg, parse_model_name
from torch import nn

from divshift.config import Recipe
from divshift.errors import InputError, first_line, suggest
from divshift.training import open_clip
from divshift.training.data.batches import Preparation

SETTINGS = ("mean", "std", "fixed_input_size")


@dataclass(frozen=True)
class Blueprint:
    """A blueprint says how timm makes a model, and how the model's photos were normalised."""

    name: str
    settings: PretrainedCfg
    arguments: dict[str, Any] = field(default_factory=dict)
    is_open_clip: bool = False


def create_model(recipe: Recipe, classes: int, pretrained: bool, channels: int = 3) -> nn.Module:
    """Make the recipe's model. With no classes, it gives its features."""
    with _failures_explained(recipe.model):
        blueprint = _blueprint(recipe.model)
        arguments = dict(blueprint.arguments)
        if blueprint.settings.fixed_input_size:
            # A transformer is built for one size of image, and has to be told which.
            arguments["img_size"] = recipe.image_size
        if blueprint.is_open_clip:
            weights = open_clip.tower_weights(_weights_file(recipe.model), arguments) if pretrained else None
            own = {
                "mean": blueprint.settings.mean,
                "std": blueprint.settings.std,
                "num_classes": 0,
                "custom_load": False,
            }
            arguments["pretrained_cfg_overlay"] = own | {"state_dict": weights}
        return timm.create_model(blueprint.name, pretrained, num_classes=classes, in_chans=channels, **arguments)


def preparation_for(recipe: Recipe) -> Preparation:
    """Photos are normalised as they were when the weights were made."""
    with _failures_explained(recipe.model):
        settings = _blueprint(recipe.model).settings
    return Preparation(recipe.image_size, recipe.crop_share, settings.mean, settings.std, tuple(recipe.augmentation))


def _blueprint(model: str) -> Blueprint:
    if ":" not in model:
        if not timm.is_model(model):
            hint = suggest(model, timm.list_models(pretrained=True))
            raise InputError(f"training.model: timm has no model {model}. {hint}")
        return Blueprint(model, timm.get_pretrained_cfg(model) or PretrainedCfg())
    config = _read_json(model, "config.json")
    if "architecture" in config:
        usual = timm.get_pretrained_cfg(config["architecture"]) or PretrainedCfg()
        saved = config.get("pretrained_cfg", config)
        settings = {key: saved.get(key, getattr(usual, key)) for key in SETTINGS}
        return Blueprint(model, PretrainedCfg(**settings))
    if config := _read_json(model, open_clip.CONFIG):
        name, arguments, (mean, std) = open_clip.as_timm(config, model)
        is_fixed = (timm.get_pretrained_cfg(name) or PretrainedCfg()).fixed_input_size
        pretrained_with = PretrainedCfg(mean=mean, std=std, fixed_input_size=is_fixed)
        return Blueprint(name, pretrained_with, arguments, is_open_clip=True)
    raise FileNotFoundError(f"it has neither timm's config.json nor {open_clip.CONFIG}")


def _file(model: str, name: str) -> Path | None:
    """Find a file of a `local-dir:` or `hf-hub:` model. Return None if the model has no such file."""
    source, place = parse_model_name(model)
    if source == "local-dir":
        path = Path(place, name)
        return path if path.exists() else None
    repository, _, revision = place.partition("@")
    try:
        return Path(hf_hub_download(repository, name, revision=revision or None))
    except LocalEntryNotFoundError:
        raise
    except EntryNotFoundError:
        return None


def _read_json(model: str, name: str) -> dict[str, Any]:
    path = _file(model, name)
    return json.loads(path.read_bytes()) if path else {}


def _weights_file(model: str) -> Path:
    for name in open_clip.WEIGHTS:
        if path := _file(model, name):
            return path
    raise FileNotFoundError(f"it has no {open_clip.WEIGHTS[0]}")


@contextmanager
def _failures_explained(model: str) -> Iterator[None]:
    try:
        yield
    except (HfHubHTTPError, LocalEntryNotFoundError, OSError, RuntimeError, ValueError) as error:
        raise InputError(
            f"training.model: the weights of {model} could not be had ({first_line(error)}). Check its name "
            "and the way to huggingface.co, or name a downloaded copy as local-dir:/its/folder."
        ) from None
