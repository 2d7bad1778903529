"""Turns encoded photos into normalised batches. Pixels stay uint8 for as long as they can."""

import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import islice
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate
from xxhash import xxh3_64_digest

from divshift.io.threads import map_ahead, usable_cores
from divshift.photos import images
from divshift.training.data.stream import Photo

MAX_DECODERS = 16
LEAST_AREA = 0.35  # Of a random crop, as a share of the largest square.

Result = TypeVar("Result")


@dataclass(frozen=True)
class Batch:
    photo_ids: list[int]
    inputs: Any  # What the model takes.


class Crop(NamedTuple):
    pixels: images.Pixels
    is_mirrored: bool  # It is turned over only once it has been resized, which is quicker.


@dataclass(frozen=True)
class Preparation:
    """Keep the middle `crop_share` of the short side, resize it to `size`, and normalise it."""

    size: int
    crop_share: float
    mean: Sequence[float]
    deviation: Sequence[float]
    augmentation: Sequence[str] = ()
    seed: int | None = None  # Only with one is a photo augmented.

    def seeded(self, seed: int | None) -> "Preparation":
        return replace(self, seed=seed)

    def crop(self, photo_id: int, photo: bytes | images.Pixels) -> Crop:
        share = self.crop_share
        down = 0.5
        across = 0.5
        is_mirrored = False
        if self.augmentation and self.seed is not None:
            # A hash, so that it does not matter which thread takes a photo.
            hashed = xxh3_64_digest(f"{self.seed}/{photo_id}".encode())
            flip_draw, area_draw, down_draw, across_draw = (each / 2**16 for each in struct.unpack("4H", hashed))
            is_mirrored = "flip" in self.augmentation and flip_draw < 0.5
            if "crop" in self.augmentation:
                area = LEAST_AREA + (1 - LEAST_AREA) * area_draw
                share = area**0.5
                down = down_draw
                across = across_draw
        pixels = images.decode(photo, round(self.size / share)) if isinstance(photo, bytes) else photo
        height, width, _ = pixels.shape
        side = max(round(min(height, width) * share), 1)
        top = int((height - side) * down)
        left = int((width - side) * across)
        return Crop(pixels[top : top + side, left : left + side], is_mirrored)

    def scale_and_shift(self, device: torch.device) -> tuple[Tensor, Tensor]:
        """Return the factor and the term that normalise bytes.

        They are repeated along a row of pixels, since broadcasting over three channels defeats vector units.
        """
        mean = torch.tensor(self.mean, device=device).repeat(self.size)
        deviation = torch.tensor(self.deviation, device=device).repeat(self.size)
        scale = 1 / (255 * deviation)
        shift = -mean / deviation
        return scale, shift


def batches(photos: Iterable[Photo], size: int, preparation: Preparation, device: torch.device) -> Iterator[Batch]:
    """Yield channels-last batches on the device. They are decoded ahead on other threads."""
    prepare = OnCpu(preparation) if device.type == "cpu" else OnDevice(preparation, device)
    return prepared_ahead(photos, size, prepare)


def prepared_ahead(photos: Iterable[Photo], size: int, prepare: Callable[[list[Photo]], Result]) -> Iterator[Result]:
    stream = iter(photos)
    groups = iter(lambda: list(islice(stream, size)), [])
    decoders = min(usable_cores(), MAX_DECODERS)
    return map_ahead(prepare, groups, decoders)


class OnCpu:
    def __init__(self, preparation: Preparation) -> None:
        self.preparation = preparation
        self.scale, self.shift = preparation.scale_and_shift(torch.device("cpu"))

    def __call__(self, photos: list[Photo]) -> Batch:
        size = self.preparation.size
        # NumPy asks for huge pages. Faulting in small ones would cost as much as decoding.
        inputs = torch.from_numpy(np.empty((len(photos), size, size * 3), np.float32))
        for row, photo in zip(inputs, photos, strict=True):
            pixels, is_mirrored = self.preparation.crop(*photo)
            # PyTorch's fast uint8 resize needs dense channels-last pixels.
            crop = torch.from_numpy(np.ascontiguousarray(pixels))
            resized = interpolate(crop[None].permute(0, 3, 1, 2), (size, size), mode="bilinear", antialias=True)
            resized = resized.flip(3) if is_mirrored else resized
            row.copy_(resized.permute(0, 2, 3, 1).reshape(size, size * 3))
            torch.addcmul(self.shift, row, self.scale, out=row)
        return Batch([photo_id for photo_id, _ in photos], _as_images(inputs))


class OnDevice:
    """The host only decodes. Crops go over in one pinned copy, on a stream that runs beside the training step."""

    def __init__(self, preparation: Preparation, device: torch.device) -> None:
        self.preparation = preparation
        self.device = device
        self.pinned = device.type == "cuda"
        self.scale, self.shift = preparation.scale_and_shift(device)
        self.training_stream = torch.cuda.current_stream(device) if self.pinned else None
        self.stream = _copying_stream(device) if self.pinned else None
        if self.stream and self.training_stream:
            self.stream.wait_stream(self.training_stream)

    def __call__(self, photos: list[Photo]) -> Batch:
        # A new thread starts on GPU 0, whichever is this rank's. A negative number changes nothing.
        with torch.cuda.device(self.device if self.pinned else -1), torch.cuda.stream(self.stream):
            canvas, sides, mirrored = (tensor.to(self.device, non_blocking=True) for tensor in self.decode(photos))
            resized = resize_each(canvas, self.preparation.size, sides, mirrored)
            inputs = torch.addcmul(self.shift, resized, self.scale)
        if self.stream and self.training_stream:
            self.stream.synchronize()  # Only this decoding thread waits.
            inputs.record_stream(self.training_stream)
        return Batch([photo_id for photo_id, _ in photos], _as_images(inputs))

    def decode(self, photos: list[Photo]) -> tuple[Tensor, Tensor, Tensor]:
        """Do the host's part. Return each crop in the corner of a canvas, its side, and whether to mirror it."""
        crops, mirrored = zip(*(self.preparation.crop(*photo) for photo in photos), strict=True)
        widest = max(map(len, crops))
        canvas = torch.empty(len(crops), widest, widest, 3, dtype=torch.uint8, pin_memory=self.pinned)
        for slot, crop in zip(canvas.numpy(), crops, strict=True):
            slot[: len(crop), : len(crop)] = crop
        sides = torch.tensor([len(crop) for crop in crops], pin_memory=self.pinned)
        return canvas, sides, torch.tensor(mirrored, pin_memory=self.pinned)


@cache
def _copying_stream(device: torch.device) -> torch.cuda.Stream:
    """Streams come round again from a pool for each priority, and CUDA graphs are captured on ordinary ones."""
    return torch.cuda.Stream(device, priority=-1)


def resize_each(canvas: Tensor, size: int, sides: Tensor, mirrored: Tensor) -> Tensor:
    """Resize squares of different sides, each in the corner of its canvas, with two matrix products.

    The weights are those of antialiased bilinear interpolation. Returns batch x size x (size * 3).
    """
    source = torch.arange(canvas.shape[1], device=canvas.device)
    scale = (sides / size)[:, None, None]
    centres = (torch.arange(size, device=canvas.device)[:, None] + 0.5) * scale
    # A triangle filter, which is widened by the scale when the photo shrinks.
    distances = (source + 0.5 - centres).abs()
    weights = (1 - distances / scale.clamp(min=1)).clamp(min=0)
    weights = weights * (source < sides[:, None, None])
    weights = weights / weights.sum(dim=2, keepdim=True)
    rows = torch.einsum("byh,bhwc->bywc", weights, canvas.float())
    across = torch.where(mirrored[:, None, None], weights.flip(1), weights)
    return torch.einsum("bxw,bywc->byxc", across, rows).reshape(len(canvas), size, size * 3)


def _as_images(rows: Tensor) -> Tensor:
    return rows.unflatten(2, (-1, 3)).permute(0, 3, 1, 2)
