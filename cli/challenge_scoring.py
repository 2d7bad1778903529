"""Finds the answers for a challenge's file, in another file or in a release, and scores it."""

from dataclasses import dataclass

import polars as pl
from upath import UPath

from divshift.benchmark import Benchmark
from divshift.cli.recognition import listed_species
from divshift.errors import InputError, suggest
from divshift.stats import geolifeclef as places
from divshift.stats import plantclef as plants

Figures = dict[str, float | None]


@dataclass(frozen=True)
class Answers:
    file: UPath | None
    benchmark: Benchmark | None
    partition: str | None

    def of_split(self, columns: str, split: str = "test") -> pl.DataFrame | None:
        if self.benchmark is None:
            return None
        rows = self.benchmark.frame(
            f"SELECT DISTINCT {columns} FROM partitions WHERE name = ? AND split = ?", [self.partition, split]
        )
        if rows.is_empty():
            hint = suggest(str(self.partition), self.benchmark.manifest["partitions"])
            raise InputError(f"--partition: {self.partition} has no {split} split. {hint}")
        return rows


def geolifeclef(path: UPath, answers: Answers) -> Figures:
    rows = places.read_submission(path)
    truth = (
        places.read_truth(answers.file)
        if answers.file
        else answers.of_split("observation_uuid AS observation_id, species_id")
    )
    if truth is None:
        return {}
    found = places.score_submission(path, rows, truth)
    return {"adaptive top-30": found.adaptive, "mean set size": found.set_size, "top-30": found.top}


def plantclef(path: UPath, answers: Answers, classes: str | None, invasive: str | None) -> Figures:
    lines = plants.read_run(path)
    truth = (
        plants.read_truth(answers.file)
        if answers.file
        else answers.of_split("photo_id::VARCHAR AS image, species_id AS true_class")
    )
    truth = None if truth is None else truth.with_columns(pl.col("image").cast(pl.Categorical))
    seen = [lines["class"].unique(), *([] if truth is None else [truth["true_class"].drop_nulls()])]
    names = {label: str(label) for label in pl.concat(seen).unique()}
    if answers.benchmark:
        names |= dict(answers.benchmark.frame("SELECT species_id, species FROM species").iter_rows())
    trained = answers.of_split("species_id", "train")
    known = listed_species(classes, names) or (None if trained is None else trained["species_id"].to_list())
    plants.check_run(path, lines, truth, known)
    if truth is None:
        return {}
    if known:
        truth = truth.with_columns(pl.when(pl.col("true_class").is_in(known)).then("true_class"))
    return plants.mean_average_precisions(lines, truth, listed_species(invasive, names))
