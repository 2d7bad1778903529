"""Loading and training with a file a photo: as the paper's code does them, and as one tuned for a GPU would."""

import time
from collections.abc import Iterator
from pathlib import Path

import timm
import torch
from PIL import Image
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms
from torchvision.io import ImageReadMode, decode_jpeg, read_file
from torchvision.transforms import v2

from divshift.config import Training

NORMALISE = transforms.Normalize(IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD)


def resize_and_crop(size: int) -> list[object]:
    return [transforms.Resize(round(size / 0.875)), transforms.CenterCrop(size)]


class Files(Dataset):
    def __init__(self, photos: list[tuple[Path, int]], size: int) -> None:
        self.photos = photos
        self.transform = transforms.Compose([transforms.ToTensor(), *resize_and_crop(size), NORMALISE])

    def __len__(self) -> int:
        return len(self.photos)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        path, target = self.photos[index]
        return self.transform(Image.open(path).convert("RGB")), target


class Uint8Files(Files):
    """The quickest that torchvision offers. It may leave normalising to a GPU."""

    def __init__(
        self, photos: list[tuple[Path, int]], size: int, normalised: bool = True, augmented: bool = False
    ) -> None:
        steps = [v2.Resize(round(size / 0.875), antialias=True), v2.CenterCrop(size)]
        steps = (
            [v2.RandomResizedCrop(size, (0.35, 1), antialias=True), v2.RandomHorizontalFlip()] if augmented else steps
        )
        floats = [v2.ToDtype(torch.float32, scale=True), v2.Normalize(NORMALISE.mean, NORMALISE.std, inplace=True)]
        self.photos = photos
        self.transform = v2.Compose([*steps, *floats] if normalised else steps)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        path, target = self.photos[index]
        return self.transform(decode_jpeg(read_file(str(path)), ImageReadMode.RGB)), target


def train_and_test(splits: dict[str, Files], classes: int, recipe: Training, workers: int, tuned: bool) -> float:
    """Top-1 on test, at the epoch that is best on validation.

    `tuned` takes uint8 photos, and adds pinned memory, lasting workers, bf16, channels-last and CUDA graphs.
    """
    torch.manual_seed(recipe.seed)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    layout = torch.channels_last if tuned else torch.contiguous_format
    model = timm.create_model(recipe.model, recipe.pretrained, num_classes=classes).to(device, memory_format=layout)
    trainable = torch.compile(model, mode="reduce-overhead") if tuned and recipe.compile else model
    optimiser = torch.optim.SGD(model.parameters(), recipe.learning_rate, fused=tuned)
    best = (-1.0, {})
    mean, deviation = (
        255 * torch.tensor(each, device=device)[:, None, None] for each in (NORMALISE.mean, NORMALISE.std)
    )
    options = {"num_workers": workers, "pin_memory": tuned, "persistent_workers": tuned}
    loaders = {
        split: DataLoader(photos, recipe.batch_size, split == "train", drop_last=split == "train", **options)
        for split, photos in splits.items()
    }

    def batches(split: str) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        for batch in loaders[split]:
            images, targets = (each.to(device, non_blocking=tuned) for each in batch)
            yield ((images - mean) / deviation).contiguous(memory_format=layout) if tuned else images, targets

    @torch.no_grad()
    @torch.autocast(device, torch.bfloat16, tuned)
    def top1(split: str) -> float:
        model.eval()
        hits = sum((model(images).argmax(1) == targets).sum() for images, targets in batches(split))
        return float(hits) / len(splits[split])

    for _ in range(recipe.epochs):
        began = time.monotonic()
        model.train()
        for images, targets in batches("train"):
            optimiser.zero_grad()
            with torch.autocast(device, torch.bfloat16, tuned):
                loss = torch.nn.functional.cross_entropy(trainable(images), targets)
            loss.backward()
            optimiser.step()
        if (accuracy := top1("validation")) >= best[0]:
            best = accuracy, {name: tensor.clone() for name, tensor in model.state_dict().items()}
        print(f"{time.monotonic() - began:.1f} s", end=", ")
    model.load_state_dict(best[1])
    return top1("test")
