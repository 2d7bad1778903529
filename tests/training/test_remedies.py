"""Synthetic features with a known shift, through the real head and loop."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import torch

import divshift
from divshift.stats.remedies.registry import REMEDIES
from divshift.stats.remedies.remedy import Fitted
from divshift.stats.task import Task
from divshift.training import loop
from divshift.training.machine import Machine
from divshift.training.photos.learners import Probe
from divshift.training.remedies.coral import mismatch
from divshift.training.run import Run

CLASSES, EVEN, LONG_TAIL = 4, [0.25] * 4, [0.8, 0.13, 0.05, 0.02]
TELLTALE = {"habitat_fits": 0.95}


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


class Heads:
    def __init__(self, release, config, photos, drawn_as):
        self.run_for = lambda task: Run(release, config, task, {"recipe": {}, "drawn": drawn_as})
        self.training, self.features, self.machine = config.training, Features(photos), Machine(config.training)

    def predict(self, task, photos):
        learner = Probe(run := self.run_for(task), self.training, self.features, self.machine)
        if not run.finished:
            loop.fit(run, learner, self.machine)
        run.load(learner.model, run.best_epoch)
        return run.name, loop.predict(run, learner, learner.prepare(photos, False), self.machine)

    def read(self, task, photos, reading):
        learner = Probe(run := self.run_for(task), self.training, self.features, self.machine)
        run.load(learner.model, run.best_epoch)
        return loop.read(run, learner, learner.prepare(photos, False), self.machine, reading)


def gain(store, remedy, seed, home, away):
    """The shifted side's test photos, with what a remedy `gained` over the plain model on each."""
    random, release = np.random.default_rng(seed), divshift.open(store).release
    config = release.config(["training.frozen=true", "training.head_learning_rate=0.01"])
    parts = {"train": (2000, home), "validation": (300, home), "unlabelled": (2000, away), "test": (4000, away)}
    photos = pl.concat(
        drawn(random, count, **kind).with_columns(split=pl.lit(split)) for split, (count, kind) in parts.items()
    )
    photos = photos.with_columns(photo_id=pl.int_range(pl.len()), observation=0, species_id="label")
    learnt, test = photos.filter(pl.col("split").is_in(["train", "validation"])), photos.filter(split="test")
    plain = Task("", learnt, seed, unlabelled=photos.filter(split="unlabelled").select("photo_id"))
    heads = Heads(release, config, photos, drawn_as=str((home, away)))
    task = replace(plain, loss=REMEDIES[remedy].loss(plain))
    before, after = (heads.predict(each, test)[1] for each in (plain, task))
    if adjust := REMEDIES[remedy].adjustment(Fitted(heads, task)):
        after = adjust(test, after)
    gained = sum(
        sign * (each["classes"].list.first() == test["label"]).cast(int) for sign, each in ((1, after), (-1, before))
    )
    return test.with_columns(gained=gained)


@pytest.mark.parametrize(
    ("remedy", "home", "away", "unshifted"),
    [
        ("logit_adjusted", {"mix": LONG_TAIL}, {}, {"mix": LONG_TAIL}),
        ("group_dro", TELLTALE, {}, {}),
        ("coral", {}, {"haze": 1}, {}),
    ],
)
@pytest.mark.slow
def test_each_remedy_helps_with_its_own_shift_and_is_harmless_without_one(remedy, home, away, unshifted, fresh):
    helped, harmed = (
        [gain(fresh, remedy, seed, *sides)["gained"].mean() for seed in range(2)]
        for sides in ((home, away), (unshifted, unshifted))
    )
    print(remedy, helped, harmed)
    assert min(helped) > 0.04
    assert min(harmed) > -0.012  # Twice the standard error of an accuracy on 4,000 photos.


@pytest.mark.slow
def test_where_a_habitat_stays_telltale_group_dro_trades_a_little_of_the_mean_for_the_rare_groups(fresh):
    photos = gain(fresh, "group_dro", 0, TELLTALE, TELLTALE)
    rare = photos.filter(pl.col("study_group") % CLASSES != pl.col("label"))
    print(photos["gained"].mean(), rare["gained"].mean())
    assert photos["gained"].mean() > -0.03
    assert rare["gained"].mean() > 0.04


def test_corals_penalty_is_that_of_the_covariances():
    first, second = torch.randn(2, 9, 30, generator=torch.Generator().manual_seed(0)).double()
    expected = (first.mean(0) - second.mean(0)).square().mean() + (first.T.cov() - second.T.cov()).square().mean()
    assert mismatch(first, second) == pytest.approx(expected)


@pytest.mark.slow
def test_no_remedy_sees_a_shifted_label_or_a_test_photo(cli, fresh, monkeypatch):
    runs, fit = [], loop.fit
    monkeypatch.setattr(loop, "fit", lambda run, *others: (runs.append(run), fit(run, *others)))
    settings = ['study.remedies=["logit_adjusted", "group_dro", "coral"]', "study.group_by=weekday", "training.seed=16"]
    settings.append('biases.spatial.pairs=[["wilderness", "modified"]]')
    cli("study", "spatial", "--store", fresh, *(f"--set={each}" for each in settings))
    benchmark = divshift.open(fresh)
    photos = benchmark.frame(
        "SELECT photo_id, labelled, split, hfi FROM photos JOIN observations USING (observation_uuid)"
    )
    assert [run.task.loss and run.task.loss.name.split()[0] for run in runs] == [
        None,
        "logit_adjusted",
        "group_dro",
        "coral",
    ]
    for run in runs:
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
