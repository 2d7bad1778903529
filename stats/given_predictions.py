"""Reads the predictions of a model that was trained elsewhere."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import polars as pl
from upath import UPath

from divshift.config import TOP_CLASSES
from divshift.errors import InputError, first_line, some
from divshift.io import files
from divshift.tables import values
from divshift.tables.delimited import Column, column_names, read_whole
from divshift.tables.species_names import NO_SUCH_SPECIES, match_species

COLUMNS = {
    "photo_id": Column(values.INTEGER, may_be_blank=False),
    **dict.fromkeys(["classes", "prediction", "species_id"], Column(values.TEXT, may_be_absent=True)),
    **dict.fromkeys(["score", "probability", "rank"], Column(values.NUMBER, may_be_blank=False, may_be_absent=True)),
}
# Ids may be parted by anything. Names hold spaces, so they need commas, semicolons or bars.
AN_ID = r"[\d.]+"
A_NAME = r"[^,;|\[\]'\" ][^,;|\[\]'\"]*"
A_LETTER = r"\p{L}"


@dataclass(frozen=True)
class Predictions:
    path: UPath  # For names and messages.
    rows: pl.DataFrame

    @classmethod
    def of(cls, given: Any) -> Self:
        """Read a file, any table that Polars takes, or a dict of each photo's prediction or list of them."""
        if isinstance(given, str | os.PathLike | UPath):
            path = files.locate(given)
            return cls(path, _read(path))
        if isinstance(given, Mapping) and "photo_id" not in given:
            guesses = pl.Series([each.tolist() if hasattr(each, "tolist") else each for each in given.values()])
            column = "classes" if guesses.dtype.is_nested() else "prediction"
            given = {"photo_id": list(map(int, given)), column: guesses}
        path = UPath("predictions")
        rows = _as_frame(lambda: pl.DataFrame(given), path)
        return cls(path, _with_predictions(rows, set(rows.columns), path))


def ranked_classes(predictions: Predictions, names: dict[int, str]) -> tuple[pl.DataFrame, pl.Series]:
    """Give each `photo_id` with its `classes`, best first, and apart from them the classes that name nothing."""
    path = predictions.path
    rows = predictions.rows
    for column in sorted({"photo_id", "rank", "score", "probability"} & set(rows.columns)):
        lacking = rows[column].cast(pl.Float64, strict=False).fill_nan(None).null_count()
        if lacking:
            raise InputError(f"{path}: {column} is blank or no number in {lacking:,} rows. Mend or remove them.")
        rows = rows.with_columns(pl.col(column).cast(pl.Int64 if column == "photo_id" else pl.Float64))
    if "classes" in rows.columns:
        _refuse_repeats(rows, path, "Keep one row a photo.")
        if rows.schema["classes"] == pl.String:
            text = pl.col("classes")
            has_names = text.str.contains(A_LETTER)
            parted = pl.when(has_names).then(text.str.extract_all(A_NAME)).otherwise(text.str.extract_all(AN_ID))
            rows = rows.with_columns(parted)
        rows = rows.select("photo_id", prediction=pl.col("classes").cast(pl.List(pl.String))).explode("prediction")
    elif order := [name for name in ("rank", "score", "probability") if name in rows.columns]:
        rows = rows.sort(order[0], "prediction", descending=[order[0] != "rank", False], nulls_last=True)
    else:
        _refuse_repeats(rows, path, "Add a column `score` or `rank` to say which comes first.")
    rows = rows.drop_nulls("prediction")
    given = rows["prediction"].cast(pl.String)
    labels = match_species(given, names)
    if rows.is_empty():
        raise InputError(f"{path}: it has no predictions. Check that the file was written in full.")
    ranked = rows.select("photo_id", classes=labels).group_by("photo_id").agg(pl.col("classes").head(TOP_CLASSES))
    return ranked, given.filter(labels == NO_SUCH_SPECIES).drop_nulls().unique()


def _read(path: UPath) -> pl.DataFrame:
    if path.suffix.lower() in (".parquet", ".pq"):
        rows = _as_frame(lambda: pl.read_parquet(path.read_bytes()), path)
        return _with_predictions(rows, set(rows.columns), path)
    return _with_predictions(read_whole(path, COLUMNS), set(column_names(path, ["photo_id"])), path)


def _as_frame(read: Callable[[], pl.DataFrame], path: UPath) -> pl.DataFrame:
    try:
        return read().rename(str.lower).with_columns(pl.col("photo_id").cast(pl.Int64))
    except (OSError, TypeError, pl.exceptions.PolarsError) as error:
        raise InputError(f"{path}: {first_line(error)}. Give a table with a column photo_id of numbers.") from None


def _with_predictions(rows: pl.DataFrame, header: set[str], path: UPath) -> pl.DataFrame:
    if header & {"classes", "prediction"}:
        return rows
    # Beside any other column, `species_id` is more likely to be the truth.
    if "species_id" in header and header <= {"", *COLUMNS}:
        return rows.rename({"species_id": "prediction"})
    raise InputError(f"{path}: no column holds the predictions. Name it `prediction`, or `classes` if it is a list.")


def _refuse_repeats(rows: pl.DataFrame, path: UPath, fix: str) -> None:
    repeated = rows["photo_id"].filter(rows["photo_id"].is_duplicated()).unique().sort()
    if len(repeated):
        raise InputError(f"{path}: {len(repeated):,} photos have several rows ({some(repeated)}). {fix}")
