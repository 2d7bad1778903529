"""Gives a study its predictions: from the store where it can, and by training where it must."""

from functools import cache, cached_property

import polars as pl

from divshift import files, progress
from divshift.config import Config
from divshift.schemas import PREDICTIONS
from divshift.stats.study import Task
from divshift.store import Release
from divshift.training import loop
from divshift.training.embeddings import Embeddings
from divshift.training.learners import FineTuner, Probe
from divshift.training.machine import Machine
from divshift.training.places import PlaceLearner, Places
from divshift.training.run import Run
from divshift.training.stream import PhotoStream, content_digest


class Trainer:
    needs_photos = True

    def __init__(self, release: Release, config: Config) -> None:
        self.store, self.config, self.recipe = release.store, config, config.training.recipe_name
        self.release, self.machine = release, Machine(config.training)
        self.stream = cache(lambda: PhotoStream(release, config))
        self.embeddings = Embeddings(self.store, config, self.stream, self.machine)
        self.places = Places(release)
        self.latest: tuple[str, loop.Learner] | None = None

    @cached_property
    def of_places(self) -> "Trainer":
        """The trainer of the model that gives a prior."""
        return Trainer(self.release, self.config.with_training(**self.config.recipes["covariates"], frozen=False))

    def predict(self, task: Task, photos: pl.DataFrame) -> tuple[str, pl.DataFrame]:
        run = Run(self.release, self.config, task)
        folder = self.store.root / "predictions" / run.name
        stored = [pl.DataFrame(schema=PREDICTIONS), *map(files.read_parquet, files.parquet_files(folder))]
        predictions = pl.concat(stored).join(photos, on="photo_id", how="semi").unique("photo_id")
        lacking = photos.select("photo_id", "species_id").join(predictions, on="photo_id", how="anti")
        self.machine.wait()
        if len(lacking):
            learner = self.trained(run)
            prepared = learner.prepare(lacking, reused=False)
            with progress.step(f"Scoring {len(lacking):,} photos", minor=True):
                scored = loop.predict(run, learner, prepared, self.machine)
            new = scored.join(lacking, on="photo_id").with_columns(run=pl.lit(run.name)).select(list(PREDICTIONS))
            if self.machine.leads:
                files.write_parquet(folder / f"{content_digest(lacking, ['photo_id'])[:16]}.parquet", new)
            self.machine.wait()
            predictions = pl.concat([predictions, new])
        return run.name, predictions.sort("photo_id")

    def predict_at(self, task: Task, points: pl.DataFrame) -> pl.DataFrame:
        """For places that are not in the release. `points` has their coordinates and raster values."""
        run = Run(self.release, self.config, task)
        numbered = self.places.with_covariates(points.with_columns(photo_id=pl.int_range(pl.len())))
        return loop.predict(run, self.trained(run), numbered, self.machine)

    def trained(self, run: Run) -> loop.Learner:
        if self.latest and self.latest[0] == run.name:
            return self.latest[1]
        self.latest, training = None, self.config.training
        learner: loop.Learner
        if training.of_places:
            learner = PlaceLearner(run, self.config, self.places, self.stream, self.machine)
        elif training.frozen:
            learner = Probe(run, training, self.embeddings, self.machine)
        else:
            learner = FineTuner(run, training, self.stream(), self.machine)
        if not run.finished:
            loop.fit(run, learner, self.machine)
        run.load(learner.model, run.best_epoch)
        self.latest = run.name, learner
        return learner
