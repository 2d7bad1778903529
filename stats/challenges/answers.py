"""Finds the answers for a challenge's file, in another file or in a release, and scores it."""

from dataclasses import dataclass

import polars as pl
from upath import UPath

from divshift.errors import InputError, suggest
from divshift.io.files import Place
from divshift.query.database import Database
from divshift.query.partitions import OBSERVATION_NUMBER, TEST, Partitions
from divshift.stats.challenges import geolifeclef as places
from divshift.stats.challenges import plantclef as plants
from divshift.stats.twins import Twins
from divshift.tables.species_names import listed_species

Figures = dict[str, float | None]


@dataclass(frozen=True)
class AnswerKey:
    """Says where the true answers are: in a file, or in a partition of a release."""

    file: UPath | None
    database: Database | None
    partition: str | None

    def of_split(self, columns: str, split: str = "test") -> pl.DataFrame | None:
        if self.database is None:
            return None
        rows = self.database.frame(
            f"SELECT DISTINCT {columns} FROM partitions WHERE name = ? AND split = ?", [self.partition, split]
        )
        if rows.is_empty():
            hint = suggest(str(self.partition), self.database.manifest["partitions"])
            raise InputError(f"--partition: {self.partition} has no {split} split. {hint}")
        return rows

    def twins(self, of_places: bool) -> pl.Series:
        """List the ids of the partition's test photos, or observations, that are not to be scored."""
        if self.file or self.database is None:
            return pl.Series(dtype=pl.String)
        inputs = "frequency" if of_places else "photos"
        config = self.database.release.config().with_training(inputs=inputs, frozen=False)
        photos = Partitions(self.database, config).photos(str(self.partition))
        twins = Twins(self.database, config.study, config.photos.size, by_bytes=True)
        scored = twins.unseen(photos.filter(TEST), photos.filter(~TEST)).photos
        left_out = photos.filter(TEST).join(scored, on="photo_id", how="anti")
        if not of_places:
            return left_out["photo_id"].cast(pl.String)
        names = self.database.frame(f"SELECT observation_uuid, {OBSERVATION_NUMBER} AS observation FROM observations")
        return names.join(left_out, on="observation", how="semi")["observation_uuid"]


def score_submission(path: UPath, answers: AnswerKey) -> Figures:
    rows = places.read_submission(path)
    truth = (
        places.read_truth(answers.file)
        if answers.file
        else answers.of_split("observation_uuid AS observation_id, species_id")
    )
    if truth is None:
        return {}
    twins = answers.twins(of_places=True)
    found = places.score_submission(path, rows, truth, twins.to_list())
    return {"adaptive top-30": found.adaptive, "mean set size": found.set_size, "top-30": found.top} | _count(twins)


def score_run(path: UPath, answers: AnswerKey, classes: Place | None, invasive: Place | None) -> Figures:
    lines = plants.read_run(path)
    truth = (
        plants.read_truth(answers.file)
        if answers.file
        else answers.of_split("photo_id::VARCHAR AS image, species_id AS true_class")
    )
    seen = [lines["class"].unique()]
    if truth is not None:
        truth = truth.with_columns(pl.col("image").cast(pl.Categorical))
        seen.append(truth["true_class"].drop_nulls())
    names = {label: str(label) for label in pl.concat(seen).unique()}
    if answers.database:
        names |= dict(answers.database.frame("SELECT species_id, species FROM species").iter_rows())
    trained = answers.of_split("species_id", "train")
    trained_classes = None if trained is None else trained["species_id"].to_list()
    known = listed_species(classes, names) or trained_classes
    plants.check_run(path, lines, truth, known)
    if truth is None:
        return {}
    if known:
        truth = truth.with_columns(pl.when(pl.col("true_class").is_in(known)).then("true_class"))
    twins = answers.twins(of_places=False)
    truth = truth.filter(~pl.col("image").cast(pl.String).is_in(twins.implode()))
    return plants.mean_average_precisions(lines, truth, listed_species(invasive, names)) | _count(twins)


def _count(twins: pl.Series) -> Figures:
    return {"twins left out": len(twins)} if len(twins) else {}
