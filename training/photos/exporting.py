"""Writes a run as a whole model that timm loads."""

import tempfile
from pathlib import Path

import torch
from timm.models import save_for_hf
from torch import nn
from upath import UPath

from divshift.config import Training
from divshift.errors import InputError
from divshift.io import files
from divshift.training.models import create_model
from divshift.training.run import Run


def export_run(run: Run, training: Training, names: dict[int, str], folder: UPath) -> None:
    files.check_vacant(folder)
    torch.manual_seed(0)  # As the embeddings' model is made.
    if training.frozen:
        model = create_model(training, 0, training.pretrained)
        _add_head(model, run)
    else:
        model = create_model(training, len(run.classes), pretrained=False)
        run.load(model, run.best_epoch)
    described = {
        "label_names": [names.get(label, str(label)) for label in run.classes],
        "label_ids": run.classes.to_list(),
        "divshift_run": run.name,
    }
    size = training.image_size
    inputs = {"input_size": (3, size, size), "crop_pct": training.crop_share, "interpolation": "bilinear"}
    with tempfile.TemporaryDirectory() as scratch:
        save_for_hf(model, scratch, described, safe_serialization=True, data_config=inputs | {"crop_mode": "center"})
        # The config comes last, since timm looks for it first.
        for name in ("model.safetensors", "config.json"):
            files.write_bytes(folder / name, Path(scratch, name).read_bytes())


def _add_head(model: nn.Module, run: Run) -> None:
    """Make the run's head the model's classifier. The head's standardisation is folded into its weights."""
    model.reset_classifier(len(run.classes))  # type: ignore[operator]
    classifier = model.get_classifier()  # type: ignore[operator]
    if not isinstance(classifier, nn.Linear | nn.Conv2d):
        raise InputError(f"{run.name}: its model has several classifiers, and the head is one. Train another model.")
    width = classifier.weight.shape[1]
    standardise = nn.BatchNorm1d(width, affine=False)
    head = nn.Linear(width, len(run.classes))
    run.load(nn.Sequential(standardise, head), run.best_epoch)
    assert standardise.running_var is not None and standardise.running_mean is not None
    weights = head.weight / (standardise.running_var + standardise.eps).sqrt()
    bias = head.bias - weights @ standardise.running_mean
    classifier.load_state_dict({"weight": weights.reshape(classifier.weight.shape), "bias": bias})
