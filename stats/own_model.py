"""Scores the predictions of a model that was trained elsewhere."""

import dataclasses
from dataclasses import dataclass

import polars as pl
import xxhash
from upath import UPath

from divshift.config import TOP_CLASSES, Config
from divshift.errors import InputError, first_line, some
from divshift.identity import digest
from divshift.query.database import Database
from divshift.query.partitions import TEST, Partitions
from divshift.stats.results import Experiment, ResultsName, remove_results
from divshift.stats.study import Study, plan_study
from divshift.stats.task import Task
from divshift.tables import values
from divshift.tables.delimited import Column, column_names, read_whole
from divshift.tables.species_names import NO_SUCH_SPECIES, match_species

COLUMNS = {
    "photo_id": Column(values.INTEGER, may_be_blank=False),
    **dict.fromkeys(["classes", "prediction", "species_id"], Column(values.TEXT, may_be_absent=True)),
    **dict.fromkeys(["score", "probability", "rank"], Column(values.NUMBER, may_be_blank=False, may_be_absent=True)),
}


@dataclass
class OwnModel:
    title: str
    predictions: pl.DataFrame
    identity: str
    needs_photos: bool = False

    @property
    def guesses(self) -> int:
        """As many as most photos have."""
        return int(self.predictions.select(pl.col("classes").list.len().median()).item())

    @property
    def of_places(self) -> "OwnModel":
        return self

    def predict(self, task: Task, photos: pl.DataFrame) -> tuple[str, pl.DataFrame]:
        return self.identity, self.predictions


def score_file(
    path: UPath, trained_on: str, database: Database, config: Config, name: str | None = None, replace: bool = False
) -> tuple[pl.DataFrame, list[str]]:
    """The rows of `results` for each pair that the file has photos of, and remarks on what it lacks."""
    predictions, strange = read_predictions(path, Partitions(database, config).label_names())
    model = OwnModel(name or path.name, predictions, _contents(predictions))
    study, given, wanted, experiments, remarks = (
        Study(database, config, model),
        predictions.select("photo_id"),
        [],
        [],
        [],
    )
    own = Experiment("in_domain", trained_on, trained_on, config.training.seed)
    pairs = [
        each for each in plan_study(config, ()) if each == dataclasses.replace(own, bias=each.bias, test=each.test)
    ]
    for each in [own] + [each for each in pairs if each.test != trained_on]:
        tested = study.usable(each.test).filter(TEST).select("photo_id")
        if len(tested.join(given, on="photo_id")):
            experiments.append(each)
            wanted.append(tested)
        elif each is own:
            raise InputError(f"{path}: it has none of the test photos of {trained_on}. Check --train, and add them.")
        elif len(tested):
            remarks.append(f"{each.test} was not scored, since the file has none of its test photos.")
    missing = pl.concat(wanted).unique().join(given, on="photo_id", how="anti")["photo_id"]
    unknown = given.join(database.frame("SELECT photo_id FROM photos"), on="photo_id", how="anti")["photo_id"]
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
    """A name that no other model of this partition has. One that the user chose is never changed."""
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
    return with_folder if (with_folder := name.called(f"{path.parent.name}/{path.name}")).recipe not in taken else name


def _contents(predictions: pl.DataFrame) -> str:
    """The same for the same answers, however the file spells them."""
    rows = predictions.sort("photo_id").explode("classes").fill_null(NO_SUCH_SPECIES)
    return digest(xxhash.xxh3_128_hexdigest(rows.to_numpy().tobytes()))


def read_predictions(path: UPath, names: dict[int, str]) -> tuple[pl.DataFrame, pl.Series]:
    """Each `photo_id` with its `classes`, best first. Also gives the classes that name nothing."""
    rows = _read(path)
    for column in sorted({"photo_id", "rank", "score", "probability"} & set(rows.columns)):
        if lacking := rows[column].cast(pl.Float64, strict=False).fill_nan(None).null_count():
            raise InputError(f"{path}: {column} is blank or no number in {lacking:,} rows. Mend or remove them.")
        rows = rows.with_columns(pl.col(column).cast(pl.Int64 if column == "photo_id" else pl.Float64))
    if "classes" in rows.columns:
        _refuse_repeats(rows, path, "Keep one row a photo.")
        if rows.schema["classes"] == pl.String:
            # Ids may be parted by anything. Names hold spaces, so they need commas, semicolons or bars.
            ids, words = (
                pl.col("classes").str.extract_all(each) for each in (r"[\d.]+", r"[^,;|\[\]'\" ][^,;|\[\]'\"]*")
            )
            rows = rows.with_columns(pl.when(pl.col("classes").str.contains(r"\p{L}")).then(words).otherwise(ids))
        rows = rows.select("photo_id", prediction=pl.col("classes").cast(pl.List(pl.String))).explode("prediction")
    elif order := [name for name in ("rank", "score", "probability") if name in rows.columns]:
        rows = rows.sort(order[0], "prediction", descending=[order[0] != "rank", False], nulls_last=True)
    else:
        _refuse_repeats(rows, path, "Add a column `score` or `rank` to say which comes first.")
    rows = rows.drop_nulls("prediction")
    labels = match_species(given := rows["prediction"].cast(pl.String), names)
    if rows.is_empty():
        raise InputError(f"{path}: it has no predictions. Check that the file was written in full.")
    ranked = rows.select("photo_id", classes=labels).group_by("photo_id").agg(pl.col("classes").head(TOP_CLASSES))
    return ranked, given.filter(labels == NO_SUCH_SPECIES).drop_nulls().unique()


def _read(path: UPath) -> pl.DataFrame:
    if path.suffix.lower() in (".parquet", ".pq"):
        try:
            rows = pl.read_parquet(path.read_bytes()).rename(str.lower).with_columns(pl.col("photo_id").cast(pl.Int64))
        except (OSError, pl.exceptions.PolarsError) as error:
            raise InputError(f"{path}: {first_line(error)}. Give Parquet with a column photo_id of numbers.") from None
        header = set(rows.columns)
    else:
        rows, header = read_whole(path, COLUMNS), set(column_names(path, ["photo_id"]))
    if header & {"classes", "prediction"}:
        return rows
    # Beside any other column, `species_id` is more likely to be the truth.
    if "species_id" in header and header <= {"", *COLUMNS}:
        return rows.rename({"species_id": "prediction"})
    raise InputError(f"{path}: no column holds the predictions. Name it `prediction`, or `classes` if it is a list.")


def _refuse_repeats(rows: pl.DataFrame, path: UPath, fix: str) -> None:
    if len(repeated := rows["photo_id"].filter(rows["photo_id"].is_duplicated()).unique().sort()):
        raise InputError(f"{path}: {len(repeated):,} photos have several rows ({some(repeated)}). {fix}")
