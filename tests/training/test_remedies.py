"""Synthetic features with a known shift, through the real head and loop."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import torch

import divshift
from divshift.stats.remedies.coral import mismatch
from divshift.stats.remedies.registry import REMEDIES
from divshift.stats.task import Task
from divshift.training import loop
from divshift.training.machine import Machine
from divshift.training.photos.learners import Probe
from divshift.training.run import Run

CLASSES, EVEN, LONG_TAIL = 4, [0.25] * 4, [0.8, 0.13, 0.05, 0.02]


def drawn(random, count, mix=EVEN, habitat_fits=0.25, haze=0):
    """Four features show the species, and four its habitat, which may go with it. Haze hides the first two."""
    label = random.choice(CLASSES, count, p=mix)
    habitat = np.where(
        random.random(count) < habitat_fits, label, (label + random.integers(1, CLASSES, count)) % CLASSES
    )
    looks = np.eye(CLASSES)[label]
    features = np.hstack([1.4 * looks, 1.4 * looks, 3 * np.eye(CLASSES)[habitat]]) + random.normal(size=(count, 12))
    features[:, :CLASSES] += haze * (np.array([3, 0, -3, 0]) + random.normal(size=(count, CLASSES)))
    return pl.DataFrame({"label": label, "study_group": label * CLASSES + habitat, "features": features})


class Features:
    def __init__(self, photos):
        self.vectors = photos["features"].to_numpy().astype(np.float16)

    def width(self, photos):
        return self.vectors.shape[1]

    def attach(self, photos):
        return photos.with_columns(row="photo_id")


def gain(store, remedy, seed, home, away):
    """What a remedy adds to the plain model's top-1 on the shifted side."""
    random, release = np.random.default_rng(seed), divshift.open(store).release
    config = release.config(["training.frozen=true", "training.head_learning_rate=0.01"])
    parts = {"train": (2000, home), "validation": (300, home), "unlabelled": (2000, away), "test": (4000, away)}
    photos = pl.concat(
        drawn(random, count, **kind).with_columns(split=pl.lit(split)) for split, (count, kind) in parts.items()
    )
    photos = photos.with_columns(photo_id=pl.int_range(pl.len()), observation=0, species_id="label")
    learnt, test = photos.filter(pl.col("split").is_in(["train", "validation"])), photos.filter(split="test")
    plain = Task("", learnt, seed, unlabelled=photos.filter(split="unlabelled").select("photo_id"))
    accuracies, machine = [], Machine(config.training)
    for task in (plain, replace(plain, loss=REMEDIES[remedy].loss(plain))):
        run = Run(release, config, task, {"recipe": {}, "drawn": str((home, away))})
        loop.fit(run, learner := Probe(run, config.training, Features(photos), machine), machine)
        run.load(learner.model, run.best_epoch)
        found = loop.predict(run, learner, learner.prepare(test, False), machine)
        accuracies.append((found["classes"].list.first() == test["label"]).mean())
    return accuracies[1] - accuracies[0]


@pytest.mark.parametrize(
    ("remedy", "home", "away"),
    [("logit_adjusted", {"mix": LONG_TAIL}, {}), ("group_dro", {"habitat_fits": 0.95}, {}), ("coral", {}, {"haze": 1})],
)
def test_each_remedy_helps_with_its_own_shift_and_is_harmless_without_one(remedy, home, away, fresh):
    helped, unshifted = ([gain(fresh, remedy, seed, *sides) for seed in range(2)] for sides in ((home, away), ({}, {})))
    print(remedy, helped, unshifted)
    assert min(helped) > 0.04
    assert min(unshifted) > -0.012  # Twice the standard error of an accuracy on 4,000 photos.


def test_corals_penalty_is_that_of_the_covariances():
    first, second = torch.randn(2, 9, 30, generator=torch.Generator().manual_seed(0)).double()
    expected = (first.mean(0) - second.mean(0)).square().mean() + (first.T.cov() - second.T.cov()).square().mean()
    assert mismatch(first, second) == pytest.approx(expected)


def test_no_remedy_sees_a_shifted_label_or_a_test_photo(cli, fresh, monkeypatch):
    runs, fit = [], loop.fit
    monkeypatch.setattr(loop, "fit", lambda run, *others: (runs.append(run), fit(run, *others)))
    settings = ['study.remedies=["logit_adjusted", "group_dro", "coral"]', "study.group_by=weekday", "training.seed=16"]
    cli("study", "spatial", "--store", fresh, *(f"--set={each}" for each in settings))
    benchmark = divshift.open(fresh)
    photos = benchmark.frame(
        "SELECT photo_id, labelled, split, hfi FROM photos JOIN observations USING (observation_uuid)"
    )
    assert [run.task.loss and run.task.loss.name.split()[0] for run in runs[:4]] == [
        None,
        "logit_adjusted",
        "group_dro",
        "coral",
    ]
    for run in runs[:4]:
        learnt = photos.join(run.task.photos, on="photo_id", how="semi")
        assert (learnt["hfi"].max() <= 1, "test" in learnt["split"]) == (True, False)
    assert runs[2].train["group"].n_unique() == 7
    unlabelled = photos.join(runs[3].unlabelled, on="photo_id")
    assert len(unlabelled) > 50
    assert (unlabelled["labelled"].any(), unlabelled["hfi"].min() >= 4, "test" in unlabelled["split"]) == (
        False,
        True,
        False,
    )
