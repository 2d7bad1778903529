"""From stored photos to shuffled, normalised batches. Without `taskset`, each side uses every core.

taskset -c 0 python -m benchmarks.loader FOLDER_OF_JPEGS
"""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch
import typer
import webdataset
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch.utils.data import DataLoader
from torchvision import transforms
from upath import UPath

from benchmarks import inputs
from benchmarks.measure import compare, timed
from benchmarks.peers.with_torchvision import NORMALISE, Files, Uint8Files, resize_and_crop
from divshift.io.threads import usable_cores
from divshift.store import shards
from divshift.training.data.batches import OnDevice, Preparation, batches, prepared_ahead
from divshift.training.data.stream import ReadPlan

BATCH = 64
PER_SHARD = 1000


def main(folder: Path, photos: int = 8000, size: int = 224) -> None:
    jpegs = inputs.jpegs(folder)
    work = inputs.scratch("loader")
    groups = np.array_split(np.arange(photos), max(photos // PER_SHARD, 1))
    paths = [UPath(work, f"{number}.parquet") for number in range(len(groups))]
    for path, ids in zip(paths, groups, strict=True):
        images = [jpegs[photo % len(jpegs)] for photo in ids]
        shards.write_shard(path, pa.table([ids, images], shards.SCHEMA))
        with webdataset.TarWriter(str(path.with_suffix(".tar"))) as archive:
            for photo, image in zip(ids, images, strict=True):
                archive.write({"__key__": str(photo), "jpg": image})
                (work / f"{photo}.jpg").write_bytes(image)

    preparation = Preparation(size, 0.875, IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD)
    cpu = torch.device("cpu")
    workers = usable_cores() if usable_cores() > 1 else 0

    def ours(reader: str, shuffle: bool, preparation: Preparation = preparation) -> Iterator[torch.Tensor]:
        encoded = ReadPlan(paths, groups, reader).read(1 if shuffle else None)
        return (batch.inputs for batch in batches(encoded, BATCH, preparation, cpu))

    def for_a_gpu(preparation: Preparation = preparation) -> Iterator[object]:
        return prepared_ahead(ReadPlan(paths, groups, "petastorm").read(1), BATCH, OnDevice(preparation, cpu).decode)

    def files(shuffle: bool, kind: Callable[..., Files] = Files) -> Iterator[torch.Tensor]:
        dataset = kind([(work / f"{photo}.jpg", 0) for photo in range(photos)], size)
        return (images for images, _ in DataLoader(dataset, BATCH, shuffle, num_workers=workers))

    def archives(shuffle: bool) -> Iterator[torch.Tensor]:
        transform = transforms.Compose([*resize_and_crop(size), transforms.ToTensor(), NORMALISE])
        dataset = webdataset.WebDataset([str(path.with_suffix(".tar")) for path in paths], shardshuffle=8 * shuffle)
        dataset = dataset.shuffle(1000 * shuffle).decode("pil").to_tuple("jpg").map_tuple(transform)
        return (images for (images,) in dataset.batched(BATCH))

    loaders = {"DivShift, Petastorm": lambda shuffle: ours("petastorm", shuffle)}
    loaders |= {"DivShift, Arrow": lambda shuffle: ours("arrow", shuffle), "the paper's": files, "WebDataset": archives}
    loaders["decode_jpeg"] = lambda shuffle: files(shuffle, Uint8Files)
    for name, loader in loaders.items():
        # Crops are rounded to whole pixels at another step, so the images differ by a small shift.
        likeness = np.corrcoef(next(loader(False)).ravel(), next(files(False)).ravel())[0, 1]
        print(f"{name}: correlation with the paper's first batch {likeness:.3f}")
        assert likeness > 0.9
    costs = {name: timed(lambda loader=loader: deque(loader(True), 0), 2) for name, loader in loaders.items()}
    compare(f"{photos:,} photos at {size} pixels", costs, photos)
    # The peer leaves normalising to the GPU, and DivShift resizing too.
    hosts = {"DivShift": for_a_gpu, "decode_jpeg": lambda: files(True, partial(Uint8Files, normalised=False))}
    costs = {name: timed(lambda host=host: deque(host(), 0), 2) for name, host in hosts.items()}
    compare("the host's part in feeding a GPU", costs, photos)
    augmenting = replace(preparation, augmentation=["crop", "flip"], seed=1)
    augmented = partial(Uint8Files, augmented=True)
    for title, own, theirs in (
        ("augmented", partial(ours, "petastorm", True, augmenting), augmented),
        ("augmented, for a GPU", partial(for_a_gpu, augmenting), partial(augmented, normalised=False)),
    ):
        sides = {"DivShift": own, "decode_jpeg": partial(files, True, theirs)}
        compare(title, {name: timed(lambda side=side: deque(side(), 0), 2) for name, side in sides.items()}, photos)


if __name__ == "__main__":
    typer.run(main)
