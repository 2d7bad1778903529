"""Scores the predictions of a model that was trained elsewhere."""

import dataclasses
from dataclasses import dataclass

import polars as pl
import xxhash
from upath import UPath

from divshift.config import Config
from divshift.errors import InputError, some
from divshift.identity import digest
from divshift.query.database import Database
from divshift.query.partitions import TEST, Partitions
from divshift.stats.given_predictions import Predictions, ranked_classes
from divshift.stats.results import Experiment, ResultsName, remove_results
from divshift.stats.study import Study, plan_study
from divshift.stats.task import Task
from divshift.tables.species_names import NO_SUCH_SPECIES


@dataclass
class OwnModel:
    title: str
    predictions: pl.DataFrame
    identity: str
    needs_photos: bool = False

    @property
    def guesses(self) -> int:
        """It is taken to list as many classes as the median photo has."""
        return int(self.predictions.select(pl.col("classes").list.len().median()).item())

    def predict(self, task: Task, photos: pl.DataFrame) -> tuple[str, pl.DataFrame]:
        return self.identity, self.predictions


def score_predictions(
    given: Predictions,
    trained_on: str,
    database: Database,
    config: Config,
    name: str | None = None,
    replace: bool = False,
) -> tuple[pl.DataFrame, list[str]]:
    """Give the rows of `results` for each pair that the file has photos of, and remarks on what it lacks."""
    path = given.path
    predictions, strange = ranked_classes(given, Partitions(database, config).label_names())
    model = OwnModel(name or path.name, predictions, _contents(predictions))
    study = Study(database, config, model)
    answered = predictions.select("photo_id")
    wanted: list[pl.DataFrame] = []
    experiments: list[Experiment] = []
    remarks: list[str] = []
    own = Experiment("in_domain", trained_on, trained_on, config.training.seed)
    # These are the planned experiments that differ from its own only in their bias and test set.
    pairs = [
        each for each in plan_study(config, ()) if each == dataclasses.replace(own, bias=each.bias, test=each.test)
    ]
    for each in [own] + [each for each in pairs if each.test != trained_on]:
        tested = study.usable(each.test).filter(TEST).select("photo_id")
        if len(tested.join(answered, on="photo_id")):
            experiments.append(each)
            wanted.append(tested)
        elif each is own:
            raise InputError(f"{path}: it has none of the test photos of {trained_on}. Check --train, and add them.")
        elif len(tested):
            remarks.append(f"{each.test} was not scored, since the file has none of its test photos.")
    missing = pl.concat(wanted).unique().join(answered, on="photo_id", how="anti")["photo_id"]
    unknown = answered.join(database.frame("SELECT photo_id FROM photos"), on="photo_id", how="anti")["photo_id"]
    for found, meaning in (
        (missing, "test photos have no prediction, and count as wrong"),
        (unknown, "photo ids are not in this release, and were ignored"),
        (strange, "classes are not in this release, and count as wrong"),
    ):
        if len(found):
            remarks.append(f"{len(found):,} {meaning}: {some(found.sort())}")
    called = _free_name(path, name, replace, ResultsName.of(database, config, model), database, trained_on)
    return study.run(experiments, called), remarks


def _free_name(
    path: UPath, chosen: str | None, replace: bool, name: ResultsName, database: Database, trained_on: str
) -> ResultsName:
    """Find a name that no other model of this partition has. One that the user chose is never changed."""
    query = "SELECT DISTINCT recipe FROM results WHERE release = ? AND train = ? AND identity IS DISTINCT FROM ?"
    taken = database.frame(query, [database.release.name, trained_on, name.identity])["recipe"]
    first = name.called(name.title)
    if first.recipe not in taken:
        return first
    if replace:
        remove_results(database.release, first.recipe, trained_on)
        return first
    if chosen:
        raise InputError(
            f"{path}: other results for {trained_on} are named {chosen}. Choose another --name, or add --replace."
        )
    with_folder = name.called(f"{path.parent.name}/{path.name}")
    return with_folder if path.parent.name and with_folder.recipe not in taken else name


def _contents(predictions: pl.DataFrame) -> str:
    """Give a digest that is the same for the same predictions, however the file spells them."""
    rows = predictions.sort("photo_id").explode("classes").fill_null(NO_SUCH_SPECIES)
    return digest(xxhash.xxh3_128_hexdigest(rows.to_numpy().tobytes()))
