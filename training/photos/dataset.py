"""A partition as a PyTorch dataset, for users' own training loops."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import polars as pl
import torch
from PIL import Image
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import distributed
from torch.utils.data import IterableDataset, get_worker_info

from divshift.config import Config
from divshift.errors import InputError
from divshift.photos import images
from divshift.query.database import Database
from divshift.query.partitions import FETCHED, TRAIN, Partitions, require_fetched
from divshift.training.data.batches import OnCpu, Preparation
from divshift.training.data.stream import PhotoStream

UNKNOWN = -100  # The target that PyTorch's cross-entropy ignores.


class PhotoDataset(IterableDataset[tuple[Any, int, int]]):
    """Yields (image, target, photo_id). `classes[target]` is the species id. Workers and ranks share the photos."""

    def __init__(
        self,
        database: Database,
        config: Config,
        partition: str,
        split: str,
        transform: Callable[[Image.Image], Any] | None,
        classes: Sequence[int] | None,
    ) -> None:
        if split not in ("train", "validation", "test"):
            raise InputError(f"There is no split {split}. Choose from: train, validation, test.")
        whole = Partitions(database, config).photos(partition)
        require_fetched(whole, partition, database)
        self.classes = list(whole.filter(TRAIN, FETCHED)["label"].unique().sort() if classes is None else classes)
        photos, stream = whole.filter(FETCHED, split=split), PhotoStream(database.release, config)
        self.plan, self.photo_ids = stream.plan(stream.locate(photos)), photos["photo_id"].to_numpy()
        targets = {label: target for target, label in enumerate(self.classes)}
        self.targets = photos["label"].replace_strict(targets, default=UNKNOWN, return_dtype=pl.Int64).to_numpy()
        self.transform, self.shuffles, self.epoch = transform, split == "train", 0
        recipe = config.training
        self.prepare = OnCpu(
            Preparation(recipe.image_size, recipe.crop_share, IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD)
        )
        self.rank, self.ranks = (
            (distributed.get_rank(), distributed.get_world_size()) if distributed.is_initialized() else (0, 1)
        )

    def __len__(self) -> int:
        return len(self.plan.share((self.rank, self.ranks)))

    def __iter__(self) -> Iterator[tuple[Any, int, int]]:
        worker = get_worker_info()
        self.epoch += 1
        # A loader draws a new seed for its workers each epoch, unless it keeps them, and then `epoch` counts.
        seed = (worker.seed - worker.id if worker else torch.initial_seed()) + self.epoch
        part = (worker.id, worker.num_workers) if worker else (0, 1)
        for photo_id, data in self.plan.share((self.rank, self.ranks)).read(seed if self.shuffles else None, part):
            if self.transform:
                image = self.transform(Image.fromarray(images.decode(data)))
            else:
                image = self.prepare([(photo_id, data)]).inputs[0]
            yield image, int(self.targets[np.searchsorted(self.photo_ids, photo_id)]), photo_id
