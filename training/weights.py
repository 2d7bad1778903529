"""What stands for a starting model in the names of embeddings and runs."""

import timm
import torch
import xxhash

from divshift.config import Recipe
from divshift.identity import digest
from divshift.training.models import create_model


def weights_name(recipe: Recipe) -> str:
    """A tagged name of timm's means the same weights for good. Any other may not, so the model itself is digested."""
    if "." in recipe.model and ":" not in recipe.model:
        return recipe.model
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        model = create_model(recipe, 0, recipe.pretrained)
        hasher = xxhash.xxh3_128()
    if recipe.pretrained:
        for tensor in model.state_dict().values():
            hasher.update(tensor.flatten().view(torch.uint8).numpy())
    inputs = timm.data.resolve_model_data_config(model)
    return digest(repr(model), inputs["mean"], inputs["std"], hasher.hexdigest())
