"""Says which timm model an OpenCLIP image tower is. Its features are then those before the projection to text."""

from pathlib import Path
from typing import Any

from timm.data import OPENAI_CLIP_MEAN, OPENAI_CLIP_STD
from timm.models import load_state_dict
from torch import Tensor

from divshift.errors import InputError

CONFIG = "open_clip_config.json"
WEIGHTS = ("open_clip_model.safetensors", "open_clip_pytorch_model.bin")
# The key is the number of blocks in each of the four stages, and then the width.
RESNETS = {
    (3, 4, 6, 3, 64): "resnet50_clip_gap",
    (3, 4, 23, 3, 64): "resnet101_clip_gap",
    (4, 6, 10, 6, 80): "resnet50x4_clip_gap",
    (6, 8, 18, 8, 96): "resnet50x16_clip_gap",
    (3, 15, 36, 10, 128): "resnet50x64_clip_gap",
}
TRUNK = "visual.trunk."
# These layers come after the features, so their weights are not loaded.
HEADS = ("visual.proj", "visual.attnpool.")

Normalisation = tuple[tuple[float, ...], tuple[float, ...]]


def as_timm(config: dict[str, Any], model: str) -> tuple[str, dict[str, Any], Normalisation]:
    """Return the name of timm's architecture, the arguments for it, and the photos' mean and deviation."""
    whole = config["model_cfg"]
    preprocessing = config.get("preprocess_cfg", {})
    tower = whole["vision_cfg"]
    mean = tuple(preprocessing.get("mean", OPENAI_CLIP_MEAN))
    deviation = tuple(preprocessing.get("std", OPENAI_CLIP_STD))
    normalisation = mean, deviation
    if name := tower.get("timm_model_name"):
        pool = tower.get("timm_pool", "avg")
        pooling = {"global_pool": pool} if pool in ("avg", "token", "map") else {}
        return name, pooling, normalisation
    layers = tower.get("layers", 12)
    if isinstance(layers, list):
        name = RESNETS.get((*layers, tower["width"]))
        arguments = {}
    else:
        name = None if tower.get("attentional_pool") else "vit_base_patch16_clip_224"
        arguments = _transformer(tower)
        if whole.get("quick_gelu"):
            arguments["act_layer"] = "quick_gelu"
    if name is None:
        raise InputError(f"training.model: timm has no model like the image tower of {model}. Choose another.")
    return name, arguments, normalisation


def tower_weights(path: Path, arguments: dict[str, Any]) -> dict[str, Tensor]:
    """Read the image tower's weights, under names that timm knows how to load."""
    weights = {name: each for name, each in load_state_dict(str(path)).items() if name.startswith("visual.")}
    trunk = {name.removeprefix(TRUNK): each for name, each in weights.items() if name.startswith(TRUNK)}
    if arguments.get("pre_norm") is False:  # timm then has a bias here.
        weights["visual.conv1.bias"] = weights["visual.class_embedding"] * 0
    last_norm = "fc_norm" if arguments.get("fc_norm") else "ln_post"
    own = ((name, each) for name, each in weights.items() if not name.startswith(HEADS))
    return trunk or {name.replace(".ls_", ".ls").replace("ln_post", last_norm): each for name, each in own}


def _transformer(tower: dict[str, Any]) -> dict[str, Any]:
    """Return timm's arguments for a vision transformer. The defaults are OpenCLIP's."""
    width = tower.get("width", 768)
    return {
        "embed_dim": width,
        "depth": tower.get("layers", 12),
        "num_heads": width // tower.get("head_width", 64),
        "patch_size": tower.get("patch_size", 16),
        "mlp_ratio": tower.get("mlp_ratio", 4.0),
        "pre_norm": not tower.get("no_ln_pre", False),
        "global_pool": "avg" if tower.get("pool_type") == "avg" else "token",
        "fc_norm": tower.get("pool_type") == "avg" and tower.get("final_ln_after_pool", False),
        "init_values": tower.get("ls_init_value"),
    }
