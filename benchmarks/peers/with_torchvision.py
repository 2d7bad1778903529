"""Loading and training as the paper's code does them: a file a photo, PIL, float transforms and an fp32 loop."""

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

    def __init__(self, photos: list[tuple[Path, int]], size: int, normalised: bool = True) -> None:
        steps = [v2.Resize(round(size / 0.875), antialias=True), v2.CenterCrop(size)]
        floats = [v2.ToDtype(torch.float32, scale=True), v2.Normalize(NORMALISE.mean, NORMALISE.std, inplace=True)]
        self.photos, self.transform = photos, v2.Compose([*steps, *floats] if normalised else steps)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        path, target = self.photos[index]
        return self.transform(decode_jpeg(read_file(str(path)), ImageReadMode.RGB)), target


def train_and_test(splits: dict[str, Files], classes: int, recipe: Training, workers: int) -> float:
    """Top-1 on test, at the epoch that is best on validation."""
    torch.manual_seed(recipe.seed)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = timm.create_model(recipe.model, pretrained=True, num_classes=classes).to(device)
    optimiser, best = torch.optim.SGD(model.parameters(), recipe.learning_rate), (-1.0, {})

    def loader(split: str) -> DataLoader:
        trains = split == "train"
        return DataLoader(splits[split], recipe.batch_size, trains, drop_last=trains, num_workers=workers)

    @torch.no_grad()
    def top1(split: str) -> float:
        model.eval()
        hits = sum((model(images.to(device)).argmax(1).cpu() == targets).sum() for images, targets in loader(split))
        return float(hits) / len(splits[split])

    for _ in range(recipe.epochs):
        model.train()
        for images, targets in loader("train"):
            optimiser.zero_grad()
            torch.nn.functional.cross_entropy(model(images.to(device)), targets.to(device)).backward()
            optimiser.step()
        if (accuracy := top1("validation")) >= best[0]:
            best = accuracy, {name: tensor.clone() for name, tensor in model.state_dict().items()}
    model.load_state_dict(best[1])
    return top1("test")
