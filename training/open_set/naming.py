"""Names the species in a user's photos."""

from collections.abc import Callable, Collection

import polars as pl

from divshift import progress
from divshift.photos.folder import PhotoFolder
from divshift.query.partitions import VALIDATION, as_places
from divshift.stats.challenges.rejection import pooled
from divshift.stats.remedies.place_prior import fit_prior
from divshift.stats.task import Task
from divshift.training.open_set.recogniser import Recogniser

UNKNOWN, UNREADABLE = "unknown", "unreadable"


def predict_folder(
    recogniser: Recogniser, folder: PhotoFolder, add_covariates: Callable[[pl.DataFrame], pl.DataFrame], pool: bool
) -> pl.DataFrame:
    """Calibrated `classes`, `scores` and `known` for each photo that can be read."""
    predictions = recogniser.rejection.calibrate(recogniser.evidence_of(folder))
    points = predictions.select("photo_id").join(folder.rows, on="photo_id").drop_nulls(["latitude", "longitude"])
    if len(points):
        task, of_places = recogniser.run.task, recogniser.trainer.of_places
        held_out = recogniser.rejection.named(recogniser.held_out)
        prior, _ = fit_prior(of_places, task, task.photos.filter(VALIDATION), held_out)
        progress.say(f"On validation photos the place earns a weight of {prior.strength:.2f}, where 1 is full")
        at_places = of_places.predict_at(Task(task.title, as_places(task.photos), task.seed), add_covariates(points))
        placed = points.select("photo_id").join(predictions, on="photo_id", maintain_order="left")
        predictions = pl.concat([prior.apply(placed, at_places), predictions.join(points, on="photo_id", how="anti")])
    return pooled(predictions, folder.rows) if pool else predictions


def named(
    predictions: pl.DataFrame, accepts: pl.Expr, folder: PhotoFolder, names: dict[int, str], invasive: Collection[int]
) -> pl.DataFrame:
    """A row for each file."""
    best = pl.col("classes").list.first()
    name = best.replace_strict(names, default=best.cast(pl.String), return_dtype=pl.String)
    return folder.rows.join(predictions, on="photo_id", how="left", maintain_order="left").select(
        "file",
        species=pl.when(accepts).then(name).when(~accepts).then(pl.lit(UNKNOWN)).otherwise(pl.lit(UNREADABLE)),
        invasive=(accepts & best.is_in(invasive)) if invasive else pl.lit(None, pl.Boolean),
        closest=name,
        species_id=best,
        probability=pl.col("scores").list.first().cast(pl.Float64).round(4),
        known=pl.col("known").round(4),
        note=pl.col("photo_id").replace_strict(folder.unreadable, default=None, return_dtype=pl.String),
    )
