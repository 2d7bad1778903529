"""Gives a study its predictions: from the store where it can, and by training where it must."""

from functools import cache, cached_property
from typing import Any

import numpy as np
import polars as pl
import torch

from divshift import progress
from divshift.config import TOP_CLASSES, Config
from divshift.config_file import read_preset
from divshift.io import files
from divshift.photos.images import DECODING
from divshift.stats.task import Task
from divshift.stats.whole_scores import Ids, Reading, ScoresAt, WholeScores
from divshift.store import Release, own_files
from divshift.store.schemas import PREDICTIONS
from divshift.training import loop
from divshift.training.data.stream import PhotoStream, content_digest
from divshift.training.machine import Machine
from divshift.training.photos.embeddings import Embeddings
from divshift.training.photos.learners import FineTuner, Probe
from divshift.training.places.learner import PlaceLearner, Places
from divshift.training.run import Run
from divshift.training.weights import weights_name

# It is in the name of results, so that they never mix with those of remedies that reweighed a cut list.
ADJUSTED_OVER = "every class"


class Trainer:
    needs_photos = True
    guesses = TOP_CLASSES

    def __init__(self, release: Release, config: Config) -> None:
        if config.training.of_places:
            release.require_places("a model of places")
        self.store = release.store
        self.config = config
        self.title = config.training.title
        self.release = release
        self.machine = Machine(config.training)
        self.stream = cache(lambda: PhotoStream(release, config))
        self.places = Places(release)
        self.latest: tuple[str, loop.Learner] | None = None

    @cached_property
    def made_from(self) -> dict[str, Any]:
        """Return all that decides a run, apart from its task."""
        training = self.config.training
        recipe = dict(training.recipe)
        if training.sees_images:
            recipe["model"] = weights_name(training)
        if training.frozen or training.of_places:
            recipe.setdefault("optimiser", "AdamW")
        if not training.of_places:
            return {"recipe": recipe, "size": self.config.photos.size, "decoding": DECODING}
        cut = self.stream().folder.name if training.inputs == "patches" else None
        return {
            "recipe": recipe,
            "places": None if training.inputs == "frequency" else self.places.contents,
            "cut": cut,
        }

    @property
    def identity(self) -> object:
        prior = None if self.config.training.of_places else self._prior_config.training.recipe
        return self.made_from, prior, ADJUSTED_OVER

    @cached_property
    def embeddings(self) -> Embeddings:
        weights = self.made_from["recipe"]["model"]
        return Embeddings(self.store, self.config.training, self.config.photos.size, weights, self.stream, self.machine)

    @cached_property
    def of_places(self) -> "Trainer":
        """Return the trainer of the model that gives a prior."""
        return Trainer(self.release, self._prior_config)

    @property
    def _prior_config(self) -> Config:
        recipe = self.config.recipes.get("covariates") or read_preset("nawc")["recipes"]["covariates"]
        return self.config.with_training(**recipe | {"frozen": False, "inputs": "covariates"})

    def run_for(self, task: Task) -> Run:
        return Run(self.release, self.config, task, self.made_from)

    def predict(self, task: Task, photos: pl.DataFrame) -> tuple[str, pl.DataFrame]:
        run = self.run_for(task)
        folder = self.store.predictions(run.name)
        stored = (files.read_parquet(path, list(PREDICTIONS)) for path in own_files.parquet_files(folder))
        predictions = pl.concat([pl.DataFrame(schema=PREDICTIONS), *stored])
        predictions = predictions.join(photos, on="photo_id", how="semi").unique("photo_id")
        lacking = photos.select("photo_id").join(predictions, on="photo_id", how="anti")
        self.machine.wait()
        if len(lacking):
            learner, prepared = self._ready_to_score(run, photos, lacking)
            with progress.step(f"Scoring {len(lacking):,} photos", minor=True):
                scored = loop.predict(run, learner, prepared, self.machine)
            new = scored.with_columns(run=pl.lit(run.name)).select(list(PREDICTIONS))
            if self.machine.leads:
                files.write_parquet(folder / f"{content_digest(lacking, ['photo_id'])[:16]}.parquet", new)
            self.machine.wait()
            predictions = pl.concat([predictions, new])
        return run.name, predictions.sort("photo_id")

    def read(self, task: Task, photos: pl.DataFrame, reading: Reading) -> pl.DataFrame:
        """Score the photos anew, and put together what `reading` keeps of each block. Nothing is stored."""
        run = self.run_for(task)
        learner, prepared = self._ready_to_score(run, photos, photos.select("photo_id"))
        with progress.step(f"Scoring {len(photos):,} photos", minor=True):
            return loop.read(run, learner, prepared, self.machine, reading)

    def at_observations(self, task: Task, photos: pl.DataFrame) -> ScoresAt:
        """Score a model of places where photos were taken. `photos` has the `observation` of each `photo_id`."""
        observations = self.places.table.rename({"photo_id": "observation"})
        return self._at(task, photos.select("photo_id", "observation").join(observations, on="observation"))

    def at_points(self, task: Task, points: pl.DataFrame) -> ScoresAt:
        """Score places outside the release. `points` has the coordinates and raster values of each `photo_id`."""
        return self._at(task, self.places.with_covariates(points))

    def _at(self, task: Task, places: pl.DataFrame) -> ScoresAt:
        """Return a function that scores places. It waits for no other rank, so each may call it on its own share."""
        run = self.run_for(task)
        model = self.trained(run).model.eval()
        places = places.sort("photo_id")
        all_ids = places["photo_id"].to_numpy()
        covariates = places["covariates"].to_numpy()

        def scores_at(photo_ids: Ids) -> WholeScores:
            values = torch.from_numpy(covariates[np.searchsorted(all_ids, photo_ids)])
            with torch.inference_mode():
                return run.whole_scores(photo_ids, model((values.to(self.machine.device), None)))

        return scores_at

    def _ready_to_score(self, run: Run, asked: pl.DataFrame, ids: pl.DataFrame) -> tuple[loop.Learner, pl.DataFrame]:
        """Return the trained model, and its rows for `ids`, which are some or all of the photos `asked` for."""
        learner = self.trained(run)
        if asked is run.task.unlabelled:
            self.stream().pack_unlabelled(asked, self.machine)
        return learner, learner.prepare(ids, reused=False)

    def trained(self, run: Run) -> loop.Learner:
        if self.latest and self.latest[0] == run.name:
            return self.latest[1]
        self.latest = None
        training = self.config.training
        learner: loop.Learner
        if training.of_places:
            learner = PlaceLearner(run, training, self.config.patches, self.places, self.stream, self.machine)
        elif training.frozen:
            learner = Probe(run, training, self.embeddings, self.machine)
        else:
            learner = FineTuner(run, training, self.stream(), self.machine)
        if not run.finished:
            if run.unlabelled is not None:
                self.stream().pack_unlabelled(run.unlabelled, self.machine)
            loop.fit(run, learner, self.machine)
        run.load(learner.model, run.best_epoch)
        self.latest = run.name, learner
        return learner
