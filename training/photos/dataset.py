"""A partition as a PyTorch dataset, for users' own training loops."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import polars as pl
import torch
from PIL import Image
from torch import distributed
from torch.utils.data import Dataset, IterableDataset, get_worker_info

from divshift.config import Config
from divshift.errors import InputError, suggest
from divshift.io import files
from divshift.photos import images
from divshift.query.database import Database
from divshift.query.partitions import FETCHED, TRAIN, UNLABELLED, Partitions, check_columns, require_fetched
from divshift.query.sql import identifier
from divshift.store import shards
from divshift.training.data.batches import OnCpu
from divshift.training.data.stream import PhotoStream
from divshift.training.models import preparation_for

SPLITS = ("train", "validation", "test", UNLABELLED)
UNKNOWN = -100  # The target that PyTorch's cross-entropy ignores.

Item = tuple[Any, ...]


class Photos:
    """An item is (image, target, photo_id), and with `groups` also a dict of them. `classes[target]` is a species id.

    `photo_ids`, `targets` and each of `groups` are in one order. `group_values[column][code]` is a code's value.
    """

    def __init__(
        self,
        database: Database,
        config: Config,
        partition: str,
        split: str,
        transform: Callable[[Image.Image], Any] | None,
        classes: Sequence[int] | None,
        groups: Sequence[str],
    ) -> None:
        if split not in SPLITS:
            raise InputError(f"There is no split {split}. {suggest(split, SPLITS)}")
        partitions = Partitions(database, config)
        whole = partitions.photos(partition)
        require_fetched(whole, partition, database)
        self.classes = list(whole.filter(TRAIN, FETCHED)["label"].unique().sort() if classes is None else classes)
        stream = PhotoStream(database.release, config)
        if split == UNLABELLED:
            photos = partitions.unlabelled(partition, required=True).with_columns(label=pl.lit(None, pl.Int64))
            stream.pack_unlabelled(photos)
        else:
            photos = whole.filter(FETCHED, split=split)
        self.plan = stream.plan(stream.locate(photos))
        self.photo_ids = photos["photo_id"].to_numpy()
        targets = {label: target for target, label in enumerate(self.classes)}
        self.targets = photos["label"].replace_strict(targets, default=UNKNOWN, return_dtype=pl.Int64).to_numpy()
        self.groups, self.group_values = _groups(database, photos, groups)
        self.transform = transform
        self.is_for_training = split in ("train", UNLABELLED)
        self.preparation = None if transform else preparation_for(config.training)

    def _item(self, row: int, data: bytes, seed: int) -> Item:
        photo_id = int(self.photo_ids[row])
        if self.transform:
            image = self.transform(Image.fromarray(images.decode(data)))
        else:
            assert self.preparation
            preparation = self.preparation.seeded(seed if self.is_for_training else None)
            batch = OnCpu(preparation)([(photo_id, data)])
            image = batch.inputs[0]
        target = int(self.targets[row])
        if not self.groups:
            return image, target, photo_id
        groups = {name: values[row].item() for name, values in self.groups.items()}
        return image, target, photo_id, groups


class StreamedPhotos(Photos, IterableDataset[Item]):
    """Workers and ranks share the photos."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.epoch = 0
        self.part = (distributed.get_rank(), distributed.get_world_size()) if distributed.is_initialized() else (0, 1)

    def __len__(self) -> int:
        return len(self.plan.share(self.part))

    def __iter__(self) -> Iterator[Item]:
        worker = get_worker_info()
        self.epoch += 1
        # A loader draws a new seed for its workers each epoch, unless it keeps them, and then `epoch` counts.
        loader_seed = worker.seed - worker.id if worker else torch.initial_seed()
        seed = loader_seed + self.epoch
        part = (worker.id, worker.num_workers) if worker else (0, 1)
        shuffling_seed = seed if self.is_for_training else None
        for photo_id, data in self.plan.share(self.part).read(shuffling_seed, part):
            yield self._item(int(np.searchsorted(self.photo_ids, photo_id)), data, seed)


class IndexedPhotos(Photos, Dataset[Item]):
    """A sampler can index this dataset. It goes through its shards once, to find where each photo lies."""

    def __init__(self, database: Database, *arguments: Any) -> None:
        root = database.release.store.root
        if not files.is_local(root):
            raise InputError(f"{root}: only a store on a disk can be indexed. Copy it to one, or leave `indexed` out.")
        super().__init__(database, *arguments)
        self.places = np.zeros((len(self.photo_ids), 3), np.int64)  # The shard, the offset and the length.
        for number, (shard, ids) in enumerate(zip(self.plan.shards, self.plan.photo_ids, strict=True)):
            spans = shards.byte_ranges(shard)
            self.places[np.searchsorted(self.photo_ids, ids)] = [(number, *spans[each]) for each in ids.tolist()]

    def __len__(self) -> int:
        return len(self.photo_ids)

    def __getitem__(self, index: int) -> Item:
        shard, offset, length = self.places[index]
        with self.plan.shards[shard].open("rb") as file:
            file.seek(offset)
            seed = int(torch.randint(1 << 62, ()))
            return self._item(index, file.read(length), seed)


def _groups(
    database: Database, photos: pl.DataFrame, columns: Sequence[str]
) -> tuple[dict[str, np.ndarray], dict[str, list[Any]]]:
    """Return each photo's group in each column, and the values that the codes stand for.

    A decimal number stays as it is. Any other value gets a code that holds in all the release, and a blank gets -1.
    """
    check_columns(database, columns, "groups")
    groups = {}
    values = {}
    for name in columns:
        column = identifier(name)
        query = f"SELECT photo_id, o.{column} AS value FROM photos JOIN observations AS o USING (observation_uuid)"
        own = photos.select("photo_id").join(database.frame(query), on="photo_id", how="left", maintain_order="left")
        if own["value"].dtype.is_float():
            groups[name] = own["value"].to_numpy()
        else:
            known = database.frame(f"SELECT DISTINCT {column} FROM observations ORDER BY 1").to_series().drop_nulls()
            groups[name] = own["value"].replace_strict(known, range(len(known)), default=-1).cast(pl.Int64).to_numpy()
            values[name] = known.to_list()
    return groups, values
