"""Names the species in a user's photos."""

from collections.abc import Callable, Collection

import numpy as np
import polars as pl

from divshift import progress
from divshift.photos.folder import PhotoFolder
from divshift.query.partitions import VALIDATION
from divshift.stats.challenges.pooling import gathering
from divshift.stats.intervals import Floats
from divshift.stats.remedies.place_prior import fit_prior, task_of_places
from divshift.stats.whole_scores import WholeScores
from divshift.training.open_set.recogniser import Recogniser

UNKNOWN = "unknown"
UNREADABLE = "unreadable"


def predict_folder(
    recogniser: Recogniser, folder: PhotoFolder, add_covariates: Callable[[pl.DataFrame], pl.DataFrame], pool: bool
) -> pl.DataFrame:
    """Return calibrated `classes`, `scores` and `known` for each photo that can be read."""
    points = folder.rows.drop_nulls(["latitude", "longitude"])
    log_prior = _prior_at(recogniser, add_covariates(points)) if len(points) else None
    gathered = gathering(folder.rows, pool)
    for look in recogniser.look_at(folder):
        log_factors = log_prior(look.whole) if log_prior else None
        gathered.add(*recogniser.calibrated(look, log_factors))
    return gathered.predictions()


def _prior_at(recogniser: Recogniser, points: pl.DataFrame) -> Callable[[WholeScores], Floats]:
    """Return a function that gives the log of the prior's factor for each photo and class, or 0 with no place."""
    task = recogniser.run.task
    of_places = recogniser.trainer.of_places
    held_out = recogniser.rejection.among_listed(recogniser.held_out)
    prior = fit_prior(of_places, task, task.photos.filter(VALIDATION), held_out)
    progress.say(f"On validation photos the place earns a weight of {prior.strength:.2f}, where 1 is full")
    at = of_places.at_points(task_of_places(task), points)
    placed_ids = points["photo_id"].to_numpy()

    def log_prior(block: WholeScores) -> Floats:
        is_placed = np.isin(block.photo_ids, placed_ids)
        log_factors = np.zeros_like(block.scores)
        log_factors[is_placed] = prior.log_factors(at(block.photo_ids[is_placed]))
        return log_factors

    return log_prior


def named(
    predictions: pl.DataFrame, accepts: pl.Expr, folder: PhotoFolder, names: dict[int, str], invasive: Collection[int]
) -> pl.DataFrame:
    """Return a row for each file, with its species or the reason why it has none."""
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
