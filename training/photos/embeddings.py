"""Each photo's features under a frozen model. They are worked out once, and every release shares them."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from itertools import islice
from os import SEEK_END
from tempfile import TemporaryFile

import numpy as np
import polars as pl
import torch
from numpy.typing import NDArray

from divshift import progress
from divshift.config import Training
from divshift.identity import Decides, digest, settings
from divshift.io import files
from divshift.photos.images import DECODING
from divshift.store import Store, own_files
from divshift.training.data.batches import Batch, batches
from divshift.training.data.stream import Photo, PhotoStream
from divshift.training.machine import Machine
from divshift.training.models import create_model, preparation_for

BATCHES_PER_FILE = 512


class Embeddings:
    def __init__(
        self,
        store: Store,
        training: Training,
        photo_size: str,
        weights: str,
        stream: Callable[[], PhotoStream],
        machine: Machine,
    ) -> None:
        self.training = training
        self.stream = stream
        self.machine = machine
        recipe = settings(self.training, Decides.EMBEDDINGS) | {"model": weights}
        self.folder = store.embeddings(digest(recipe, photo_size, DECODING))
        self.loaded = set[str]()
        self.index = pl.DataFrame(schema={"photo_id": pl.Int64, "row": pl.Int64})
        self.vectors: NDArray[np.float16] = np.empty((0, 0), np.float16)
        self._spill = TemporaryFile()  # noqa: SIM115  It goes when this does.

    def width(self, photos: pl.DataFrame) -> int:
        """Any stored features will do. A finished run's own photos may have been withdrawn since."""
        self._load_new_files()
        if not len(self.vectors):
            self.attach(photos)
        return self.vectors.shape[1]

    def attach(self, photos: pl.DataFrame) -> pl.DataFrame:
        """Add each photo's `row` in `vectors`, embedding those that have none."""
        if len(self._lacking(photos)):
            self._load_new_files()
        lacking = self._lacking(photos)
        if len(lacking):
            self.machine.wait()
            self._embed(lacking)
            self.machine.wait()
            self._load_new_files()
        return photos.join(self.index, on="photo_id", how="left", maintain_order="left")

    def of(self, photos: Iterable[Photo], size: int) -> Iterator[Batch]:
        for batch in batches(photos, size, preparation_for(self.training), self.machine.device):
            with torch.inference_mode(), self.machine.autocast():
                features = self._model(batch.inputs).half()
            yield Batch(batch.photo_ids, features)

    @cached_property
    def _model(self) -> torch.nn.Module:
        torch.manual_seed(0)
        return self.machine.place(create_model(self.training, 0, self.training.pretrained)).eval()

    def _lacking(self, photos: pl.DataFrame) -> pl.DataFrame:
        return photos.select("photo_id").join(self.index, on="photo_id", how="anti")

    def _embed(self, photos: pl.DataFrame) -> None:
        stream = self.stream()
        machine = self.machine
        done = 0
        encoded = stream.plan(stream.locate(photos)).read(part=machine.part)
        source = self.of(encoded, self.training.batch_size)
        with progress.step("Embedding photos", minor=True) as step:
            while True:
                ids = list[int]()
                features = []
                for batch in islice(source, BATCHES_PER_FILE):
                    ids += batch.photo_ids
                    features.append(batch.inputs)
                    done += len(batch.photo_ids) * machine.ranks
                    step.detail = f"{done:,} of {len(photos):,}"
                if not ids:
                    return
                rows = pl.DataFrame({"photo_id": ids, "embedding": torch.cat(features).cpu().numpy()})
                files.write_parquet(self.folder / f"{files.unique_name()}.parquet", rows, compression="uncompressed")

    def _load_new_files(self) -> None:
        """Append new embeddings to a mapped temporary file, so that memory need not hold every photo's features."""
        indexes = [self.index]
        rows, width = self.vectors.shape
        for path in own_files.parquet_files(self.folder):
            if path.name not in self.loaded:
                stored = files.read_parquet(path)
                vectors = np.ascontiguousarray(stored["embedding"].to_numpy(), np.float16)
                self._spill.write(vectors.data)
                indexes.append(stored.select("photo_id", row=pl.int_range(rows, rows + len(stored))))
                rows += len(stored)
                width = vectors.shape[1]
                self.loaded.add(path.name)
        if rows > len(self.vectors):
            self._spill.flush()
            self.vectors = np.asarray(np.memmap(self._spill, np.float16, "r", shape=(rows, width)))
            self._spill.seek(0, SEEK_END)
            self.index = pl.concat(indexes).unique("photo_id", keep="first", maintain_order=True)
