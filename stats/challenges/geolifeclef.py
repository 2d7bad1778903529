"""GeoLifeCLEF's submissions, and its two metrics. Classes with equal scores share the places that are left."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray
from upath import UPath

from divshift.config import TOP_CLASSES_AT_A_PLACE as LISTED
from divshift.errors import InputError, some
from divshift.io import files
from divshift.stats.calibration import matrix
from divshift.tables import values
from divshift.tables.delimited import Column, column_names, read_whole, refuse_rows

K = 30
CLASSES = [f"class_{place}" for place in range(1, LISTED + 1)]
SCORES = [f"score_{place}" for place in range(1, LISTED + 1)]
ID = Column(values.IDENTIFIER, may_be_blank=False)
COLUMNS = {"observation_id": ID} | dict.fromkeys(CLASSES, Column(values.INTEGER, may_be_blank=False))
COLUMNS |= dict.fromkeys(SCORES, Column(values.NUMBER, may_be_blank=False))


@dataclass(frozen=True)
class Accuracies:
    adaptive: float
    set_size: float  # The mean number of classes at or above the threshold.
    top: float


def accuracies(truth: NDArray[Any], classes: NDArray[Any], scores: NDArray[Any], k: int = K) -> Accuracies:
    """Give the top-K accuracy, and the adaptive one, whose single threshold lets in K classes a place on average."""
    true_score = np.where(classes == truth[:, None], scores, -np.inf).max(axis=1)
    budget = min(len(scores) * k, scores.size)
    threshold = np.partition(scores, -budget, axis=None)[-budget]
    above = np.count_nonzero(scores > threshold)
    level = np.count_nonzero(scores == threshold)
    adaptive = (true_score > threshold) + (true_score == threshold) * (budget - above) / level
    better = (scores > true_score[:, None]).sum(axis=1)
    equal = (scores == true_score[:, None]).sum(axis=1)
    top = np.clip((k - better) / np.maximum(equal, 1), 0, 1) * (equal > 0)
    return Accuracies(float(adaptive.mean()), (above + level) / len(scores), float(top.mean()))


def of_predictions(places: pl.DataFrame, predictions: pl.DataFrame) -> Accuracies:
    rows = places.select("photo_id", "label").join(predictions, on="photo_id")
    return accuracies(rows["label"].to_numpy(), matrix(rows["classes"]), matrix(rows["scores"]))


def write_submission(path: UPath, ids: pl.Series, predictions: pl.DataFrame) -> None:
    """A model of under 150 species lists ids that are no species after them, with no score."""
    classes = matrix(predictions["classes"])
    scores = matrix(predictions["scores"])
    filler_ids = classes.max() + 1 + np.arange(LISTED - classes.shape[1])
    fillers = np.tile(filler_ids, (len(ids), 1))
    class_columns = pl.DataFrame(np.hstack([classes, fillers]), CLASSES, orient="row")
    score_columns = pl.DataFrame(np.hstack([scores, np.zeros(fillers.shape, np.float32)]), SCORES, orient="row")
    columns = class_columns.hstack(score_columns)
    files.write_bytes(path, columns.insert_column(0, ids.alias("observation_id")).write_csv().encode())


def read_submission(path: UPath) -> pl.DataFrame:
    """Read and check a submission. Its columns go by position, since the header's names may repeat."""
    rows = read_whole(path, COLUMNS, by_position=True)
    lines = rows.select("line", "observation_id")
    classes = np.sort(rows.select(CLASSES).to_numpy(order="c"))
    repeated = lines.filter(~pl.col("observation_id").is_first_distinct())
    refuse_rows(repeated, path, "observation {observation_id} has a row already. Keep one.")
    refuse_rows(lines.filter((np.diff(classes) == 0).any(axis=1)), path, "a class is listed twice. List each once.")
    rising = (np.diff(rows.select(SCORES).to_numpy()) > 0).any(axis=1)
    refuse_rows(lines.filter(rising), path, "the scores do not descend. Put the best class first.")
    return rows


def read_truth(path: UPath) -> pl.DataFrame:
    key = "observation_id" if "observation_id" in column_names(path, ["species_id"]) else "id"
    truth = read_whole(path, {key: ID, "species_id": Column(values.INTEGER, may_be_blank=False)})
    truth = truth.rename({key: "observation_id"})
    refuse_rows(truth.filter(~pl.col("observation_id").is_first_distinct()), path, "{observation_id} is there twice.")
    return truth.drop("line")


def score_submission(
    path: UPath, rows: pl.DataFrame, truth: pl.DataFrame, left_out: Collection[str] = ()
) -> Accuracies:
    unknown = rows.select("line", "observation_id").join(truth, on="observation_id", how="anti")
    refuse_rows(unknown, path, "observation {observation_id} is not in the test set. Remove it.")
    missing = truth.join(rows, on="observation_id", how="anti")["observation_id"]
    if len(missing):
        raise InputError(f"{path}: {len(missing):,} test observations have no row ({some(missing.sort())}). Add them.")
    rows = rows.join(truth, on="observation_id").filter(~pl.col("observation_id").is_in(list(left_out)))
    return accuracies(rows["species_id"].to_numpy(), rows.select(CLASSES).to_numpy(), rows.select(SCORES).to_numpy())
