"""The training and prediction loops, for a whole network or for a head on frozen features."""

import math
import time
from collections.abc import Iterator
from itertools import chain, count, islice
from typing import Protocol

import numpy as np
import polars as pl
import torch
from torch import nn
from torch.nn.functional import cross_entropy

from divshift import progress
from divshift.errors import InputError
from divshift.stats.whole_scores import Reading, in_blocks
from divshift.training.data.batches import Batch
from divshift.training.machine import Machine, using_threads
from divshift.training.optimisers import Optimising
from divshift.training.run import Run

# A prime far above any number of epochs, so that no two pairs of seed and epoch share their random draws.
SEED_STRIDE = 100_003


class Learner(Protocol):
    """A model, and the way that photos reach it."""

    model: nn.Module
    batch_size: int
    threads: int | None  # For its steps, if not all of PyTorch's.

    def prepare(self, photos: pl.DataFrame, reused: bool) -> pl.DataFrame:
        """Add whatever `batches` needs to find each photo. `reused` means that many epochs will read them."""

    def batches(self, prepared: pl.DataFrame, size: int, seed: int | None) -> Iterator[Batch]:
        """Yield this rank's share of the rows, shuffled if there is a seed."""


def fit(run: Run, learner: Learner, machine: Machine) -> None:
    """Train the epochs that a run lacks."""
    optimising = Optimising.of(run.config.training)
    optimiser = optimising.optimiser(learner.model)
    if run.history:
        run.resume(learner.model, optimiser)
    train = learner.prepare(run.train, reused=True)
    validation = learner.prepare(run.validation, reused=True)
    unlabelled = None if run.unlabelled is None else learner.prepare(run.unlabelled, reused=True)
    model = learner.model
    loss_of = run.loss.of_batch if run.loss else _plain_cross_entropy
    trainable = machine.for_training(model)
    with progress.step(f"Training on {run.task.title}", minor=True) as step, using_threads(learner.threads):
        for epoch in range(len(run.history) + 1, run.epochs + 1):
            began = time.monotonic()
            seed = run.task.seed * SEED_STRIDE + epoch
            torch.manual_seed(seed * machine.ranks + machine.rank)
            rows = _balanced(train, seed) if run.task.balanced else train
            for group in optimiser.param_groups:
                group["lr"] = optimising.learning_rate((epoch - 1) / run.epochs)
            model.train()
            total = torch.zeros((), device=machine.device)
            done = 0
            for done, (inputs, targets, groups) in enumerate(_steps(learner, rows, unlabelled, seed, machine), start=1):
                with machine.autocast():
                    loss = loss_of(trainable(inputs), targets, groups)
                optimiser.zero_grad()
                loss.backward()
                optimiser.step()
                total += loss.detach()  # Reading the loss here would make the host wait for the GPU.
                seen = done * len(targets) * machine.ranks
                step.detail = f"epoch {epoch} of {run.epochs}, {seen:,} of {len(rows):,} photos"
            mean_loss = float(np.mean(machine.gather(total.item() / done)))
            if not math.isfinite(mean_loss):
                raise InputError(f"Training on {run.task.title} diverged in epoch {epoch}. Lower the learning rate.")
            machine.agree_on_buffers(model)
            predictions = predict(run, learner, validation, machine)
            accuracy = _accuracy(predictions, validation, run.chosen_by_top)
            seconds = time.monotonic() - began
            run.history.append({"epoch": epoch, "loss": mean_loss, "validation_accuracy": accuracy, "seconds": seconds})
            if machine.leads:
                run.save(model, optimiser)
            machine.wait()
        step.detail = f"{len(train):,} photos, kept epoch {run.best_epoch} of {run.epochs}"


def predict(run: Run, learner: Learner, prepared: pl.DataFrame, machine: Machine) -> pl.DataFrame:
    """Return each photo's top `classes` and their `scores`. Every photo is scored once, and every rank gets all."""
    learner.model.eval()
    ids = list[int]()
    no_logits = torch.empty(0, len(run.classes), device=machine.device)
    best = [run.best_classes(no_logits)]  # A rank may have no photos.
    with torch.inference_mode(), machine.autocast():
        for batch in learner.batches(prepared, learner.batch_size, None):
            ids += batch.photo_ids
            best.append(run.best_classes(learner.model(batch.inputs)))
    scores, indexes = zip(*best, strict=True)
    classes = run.classes.to_numpy()[torch.cat(indexes).cpu().numpy()]
    parts = machine.gather((np.array(ids, np.int64), classes, torch.cat(scores).cpu().numpy()))
    columns = (np.concatenate(column) for column in zip(*parts, strict=True))
    frame = pl.DataFrame(
        [pl.Series(name, column) for name, column in zip(("photo_id", "classes", "scores"), columns, strict=True)]
    )
    return frame.with_columns(pl.col("classes", "scores").arr.to_list())


def read(run: Run, learner: Learner, prepared: pl.DataFrame, machine: Machine, reading: Reading) -> pl.DataFrame:
    """Return what `reading` keeps of every class's scores. Every photo is scored once, and every rank gets all."""
    learner.model.eval()
    kept = [reading(run.whole_scores([], torch.empty(0, len(run.classes))))]  # A rank may have no photos.
    for batch in learner.batches(prepared, learner.batch_size, None):
        with torch.inference_mode(), machine.autocast():
            logits = learner.model(batch.inputs)
        photo_ids = np.array(batch.photo_ids)
        for rows in in_blocks(np.arange(len(logits))):
            kept.append(reading(run.whole_scores(photo_ids[rows], logits[rows])))
    return pl.concat(machine.gather(pl.concat(kept)))


def _plain_cross_entropy(logits: torch.Tensor, targets: torch.Tensor, groups: torch.Tensor) -> torch.Tensor:
    return cross_entropy(logits, targets)


def _steps(
    learner: Learner, rows: pl.DataFrame, unlabelled: pl.DataFrame | None, seed: int, machine: Machine
) -> Iterator[tuple[torch.Tensor, ...]]:
    """Yield the inputs, targets and groups of each step. Every rank takes the same number of full batches.

    The few photos left over differ by epoch. Any unlabelled inputs follow the labelled ones.
    """
    size = max(learner.batch_size // machine.ranks, 2)
    ids = rows["photo_id"].to_numpy()
    labels = rows.select("target", "group").cast(pl.Int64).to_numpy().T
    passes = (
        _full_batches(learner, unlabelled, size, seed + turn, machine) for turn in count() if unlabelled is not None
    )
    others = chain.from_iterable(passes)
    for batch in _full_batches(learner, rows, size, seed, machine):
        inputs = batch.inputs if unlabelled is None else torch.cat([batch.inputs, next(others).inputs])
        places = np.searchsorted(ids, batch.photo_ids)
        targets, groups = machine.send(torch.from_numpy(labels.take(places, axis=1)))
        yield inputs, targets, groups


def _full_batches(learner: Learner, rows: pl.DataFrame, size: int, seed: int, machine: Machine) -> Iterator[Batch]:
    rows_per_rank = len(rows) // machine.ranks
    size = min(size, rows_per_rank)
    return islice(learner.batches(rows, size, seed), rows_per_rank // size)


def _balanced(train: pl.DataFrame, seed: int) -> pl.DataFrame:
    """Resample an epoch of the usual length in which every class is equally likely. It stays in id order."""
    targets = train["target"].to_numpy()
    counts = np.bincount(targets)
    expected_repeats = len(train) / len(counts) / counts[targets]
    # Stochastic rounding: a photo that is due 2.3 times comes twice, and a third time with a chance of 0.3.
    draws = np.random.default_rng(seed).random(len(train))
    repeats = (expected_repeats + draws).astype(int)
    return train[np.repeat(np.arange(len(train)), repeats)]


def _accuracy(predictions: pl.DataFrame, photos: pl.DataFrame, top: int) -> float | None:
    hit = pl.col("classes").list.head(top).list.contains(pl.col("label"))
    return photos.join(predictions, on="photo_id").select(hit.mean()).item()
