"""PlantCLEF's run files, and its mean average precision. Lines with equal probabilities count as one block."""

from collections.abc import Collection

import polars as pl
from upath import UPath

from divshift.errors import InputError
from divshift.io import files
from divshift.tables import values
from divshift.tables.delimited import Column, column_names, read_whole, refuse_rows

IMAGE = Column(values.IDENTIFIER, may_be_blank=False)
COLUMNS = {
    "image": IMAGE,
    "class": Column(values.INTEGER, may_be_blank=False),
    "probability": Column(values.number(0, 1, "a number from 0 to 1"), may_be_blank=False),
}


def average_precisions(lines: pl.DataFrame, truth: pl.DataFrame) -> dict[int, float]:
    """Give the average precision of each class that has positives.

    `truth` gives each `image` its `true_class`, which is null for an unknown.
    """
    hit = pl.col("class").eq_missing(pl.col("true_class"))
    blocks = lines.lazy().join(truth.lazy(), on="image").select("class", "probability", hit=hit)
    blocks = blocks.group_by("class", "probability").agg(lines=pl.len(), hits=pl.col("hit").sum())
    share_right = pl.col("hits").cum_sum() / pl.col("lines").cum_sum()
    precision = share_right.over("class", order_by="probability", descending=True)
    gains = blocks.select("class", gain=pl.col("hits") * precision)
    sums = dict(gains.group_by("class").sum().collect().iter_rows())
    positives = truth["true_class"].drop_nulls().value_counts().sort("true_class")
    return {label: sums.get(label, 0) / count for label, count in positives.iter_rows()}


def mean_average_precisions(
    lines: pl.DataFrame, truth: pl.DataFrame, invasive: Collection[int] = ()
) -> dict[str, float | None]:
    def mean(figures: Collection[float]) -> float | None:
        return sum(figures) / len(figures) if figures else None

    among_all = average_precisions(lines, truth)
    return {
        "map_open": mean(among_all.values()),
        "map_invasive": mean([among_all[label] for label in invasive if label in among_all]),
        "map_closed": mean(average_precisions(lines, truth.drop_nulls()).values()),
    }


def write_run(path: UPath, lines: pl.DataFrame) -> None:
    files.write_bytes(path, lines.select(list(COLUMNS)).write_csv(separator=";", include_header=False).encode())


def read_run(path: UPath) -> pl.DataFrame:
    lines = _by_stem(read_whole(path, COLUMNS, by_position=True))
    if lines.select(pl.struct("image", "class").hash().n_unique()).item() < len(lines):
        repeated = lines.filter(~pl.struct("image", "class").is_first_distinct())
        refuse_rows(repeated, path, "image {image} has a line for class {class} already. Keep one.")
    return lines


def read_truth(path: UPath) -> pl.DataFrame:
    """Read a table with ClassId, and ImageId or MediaId. A blank class is an unknown one."""
    header = column_names(path, ["classid"])
    key = next((name for name in ("imageid", "mediaid") if name in header), None)
    if not key:
        raise InputError(f"{path}: the header has no column ImageId. Add or rename it.")
    truth = _by_stem(read_whole(path, {key: IMAGE, "classid": Column(values.INTEGER)}).rename({key: "image"}))
    refuse_rows(truth.filter(~pl.col("image").is_first_distinct()), path, "image {image} is there twice. Keep one.")
    return truth.select("image", true_class="classid")


def check_run(path: UPath, lines: pl.DataFrame, truth: pl.DataFrame | None, classes: Collection[int] | None) -> None:
    if truth is not None:
        refuse_rows(lines.join(truth, on="image", how="anti"), path, "image {image} is not in the test set. Remove it.")
    if classes is not None:
        refuse_rows(lines.filter(~pl.col("class").is_in(classes)), path, "{class} is no training class. Remove it.")


def _by_stem(rows: pl.DataFrame) -> pl.DataFrame:
    """The challenge's own examples name an image both with and without its ending."""
    return rows.with_columns(pl.col("image").str.strip_suffix(".jpg").cast(pl.Categorical))
