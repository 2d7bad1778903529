"""The two ways to learn: the whole network from photos, or a linear head from their embeddings."""

from collections.abc import Iterable, Iterator

import numpy as np
import polars as pl
import torch
from torch import nn

from divshift.config import Training
from divshift.training.data.batches import Batch, batches
from divshift.training.data.stream import Photo, PhotoStream, batches_of_rows
from divshift.training.machine import Machine
from divshift.training.models import create_model, preparation_for
from divshift.training.photos.embeddings import Embeddings
from divshift.training.run import Run

# A head's batch grows with its data, so that an epoch has about this many steps.
HEAD_STEPS = 32
SMALLEST_HEAD_BATCH = 16
LARGEST_HEAD_BATCH = 4096
# A step of fewer multiplications is quicker on one thread, since waking another costs more than it saves.
SMALL_STEP = 30_000_000


class FineTuner:
    threads: int | None = None

    def __init__(self, run: Run, training: Training, stream: PhotoStream, machine: Machine) -> None:
        self.training = training
        self.stream = stream
        self.machine = machine
        self.batch_size = training.batch_size
        torch.manual_seed(run.task.seed)
        pretrained = training.pretrained and not run.history
        self.model = machine.place(create_model(training, len(run.classes), pretrained))
        self.preparation = preparation_for(training)

    def prepare(self, photos: pl.DataFrame, reused: bool) -> pl.DataFrame:
        return self.stream.locate_for(photos, reused, self.machine)

    def batches(self, prepared: pl.DataFrame, size: int, seed: int | None) -> Iterator[Batch]:
        photos = self.stream.plan(prepared).read(seed, self.machine.part)
        return batches(photos, size, self.preparation.seeded(seed), self.machine.device)

    def batches_of(self, photos: Iterable[Photo], size: int) -> Iterator[Batch]:
        return batches(photos, size, self.preparation, self.machine.device)

    @property
    def classifier(self) -> nn.Module:
        return self.model.get_classifier()  # type: ignore[operator]


class _Bf16Linear(nn.Linear):
    """It trains in bfloat16, as a GPU does. A processor that has bfloat16 is then more than twice as fast."""

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        with torch.autocast("cpu", torch.bfloat16, enabled=self.training):
            return super().forward(features).float()


class Probe:
    def __init__(self, run: Run, training: Training, embeddings: Embeddings, machine: Machine) -> None:
        self.training = training
        self.embeddings = embeddings
        self.machine = machine
        self.batch_size = int(np.clip(len(run.train) // HEAD_STEPS, SMALLEST_HEAD_BATCH, LARGEST_HEAD_BATCH))
        width = embeddings.width(run.train)
        multiplications = self.batch_size * width * len(run.classes)
        self.threads = 1 if multiplications < SMALL_STEP else None
        is_large = self.batch_size == LARGEST_HEAD_BATCH
        in_bf16 = is_large and not machine.on_gpu and torch.cpu._is_avx512_bf16_supported()
        linear = _Bf16Linear if in_bf16 else nn.Linear
        head = linear(width, len(run.classes))
        for parameter in head.parameters():
            nn.init.zeros_(parameter)
        # Standardised features suit one learning rate, whatever model they come from.
        self.model: nn.Module = machine.place(nn.Sequential(nn.BatchNorm1d(width, affine=False), head))
        self.classifier = self.model

    def prepare(self, photos: pl.DataFrame, reused: bool) -> pl.DataFrame:
        return self.embeddings.attach(photos)

    def batches(self, prepared: pl.DataFrame, size: int, seed: int | None) -> Iterator[Batch]:
        ids, places = prepared.select("photo_id", "row").to_numpy().T
        for rows in batches_of_rows(len(ids), size, seed, self.machine.part):
            features = torch.from_numpy(self.embeddings.vectors[places[rows]])
            yield Batch(ids[rows].tolist(), self.machine.send(features).float())

    def batches_of(self, photos: Iterable[Photo], size: int) -> Iterator[Batch]:
        return (Batch(batch.photo_ids, batch.inputs.float()) for batch in self.embeddings.of(photos, size))
