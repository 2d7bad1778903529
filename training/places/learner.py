"""How places reach a model: as their covariates, and perhaps as patches streamed from shards."""

import math
from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np
import polars as pl
import torch
import xxhash

from divshift.config import Patches, Training
from divshift.identity import digest
from divshift.photos.patch_format import decode_patch
from divshift.query.database import Database
from divshift.query.partitions import OBSERVATION_NUMBER
from divshift.query.sql import identifier
from divshift.store import Release
from divshift.training.data.batches import Batch, prepared_ahead
from divshift.training.data.stream import Photo, PhotoStream, batches_of_rows
from divshift.training.machine import Machine
from divshift.training.places.models import Covariates, PatchFeatures, PlaceModel
from divshift.training.run import Run

QUANTILE_SAMPLE = 100_000
# With few places the batch shrinks, so that an epoch has at least this many steps.
LEAST_STEPS = 8


class Places:
    """The coordinates and raster values of a release's observations."""

    def __init__(self, release: Release) -> None:
        self.release = release
        self.columns = ["longitude", "latitude", *release.covariates]

    @cached_property
    def table(self) -> pl.DataFrame:
        columns = ", ".join(map(identifier, self.columns))
        rows = Database(self.release).frame(f"SELECT {OBSERVATION_NUMBER} AS photo_id, {columns} FROM observations")
        return self.with_covariates(rows)

    @cached_property
    def contents(self) -> str:
        """Digest the covariates. Unlike a photo, they may differ from release to release."""
        rows = self.table.sort("photo_id")
        return digest([xxhash.xxh3_128_hexdigest(column.to_numpy().tobytes()) for column in rows])

    def with_covariates(self, rows: pl.DataFrame) -> pl.DataFrame:
        return rows.select(
            "photo_id",
            covariates=pl.concat_arr(pl.col(name).cast(pl.Float32).fill_null(math.nan) for name in self.columns),
        )


class PlaceLearner:
    def __init__(
        self,
        run: Run,
        training: Training,
        patches: Patches,
        places: Places,
        stream: Callable[[], PhotoStream],
        machine: Machine,
    ) -> None:
        self.patches = patches
        self.places = places
        self.machine = machine
        self.stream = stream() if training.inputs == "patches" else None
        self.threads: int | None = None
        self.batch_size = min(training.batch_size, max(len(run.train) // LEAST_STEPS, 2))
        torch.manual_seed(run.task.seed)
        sample = self._with_covariates(run.train.head(QUANTILE_SAMPLE))["covariates"].to_torch()
        covariates = None if training.inputs == "frequency" else Covariates(sample)
        pretrained = training.pretrained and not run.history
        patch_features = PatchFeatures(patches, training, pretrained) if self.stream else None
        counts = torch.from_numpy(np.bincount(run.train["target"])).float()
        self.model: torch.nn.Module = machine.place(PlaceModel(counts, covariates, patch_features))

    def prepare(self, photos: pl.DataFrame, reused: bool) -> pl.DataFrame:
        located = self.stream.locate_for(photos, reused, self.machine) if self.stream else photos
        return self._with_covariates(located)

    def batches(self, prepared: pl.DataFrame, size: int, seed: int | None) -> Iterator[Batch]:
        rows = prepared.sort("photo_id")
        ids = rows["photo_id"].to_numpy()
        values = rows["covariates"].to_numpy()

        def batch(places: np.ndarray, patches: torch.Tensor | None = None) -> Batch:
            covariates = self.machine.send(torch.from_numpy(values[places]))
            return Batch(ids[places].tolist(), (covariates, patches))

        def with_patches(photos: list[Photo]) -> Batch:
            patches = np.stack([decode_patch(data, self.patches) for _, data in photos])
            places = np.searchsorted(ids, [photo_id for photo_id, _ in photos])
            return batch(places, self.machine.send(torch.from_numpy(patches)))

        if self.stream:
            return prepared_ahead(self.stream.plan(rows).read(seed, self.machine.part), size, with_patches)
        return map(batch, batches_of_rows(len(rows), size, seed, self.machine.part))

    def _with_covariates(self, places: pl.DataFrame) -> pl.DataFrame:
        return places.join(self.places.table, on="photo_id", how="left", maintain_order="left")
