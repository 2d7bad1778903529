"""Names and stores results. Rows that were decided differently never share a `recipe`, so none replaces another."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Self

import polars as pl

import divshift
from divshift.config import Config, Training
from divshift.identity import Decides, digest, settings
from divshift.io import files
from divshift.photos.statuses import Status
from divshift.query.database import Database
from divshift.query.partitions import statuses_of
from divshift.stats.metrics import Row
from divshift.stats.remedies.remedy import PLAIN
from divshift.stats.task import Predictor
from divshift.store import Release, own_files
from divshift.store.schemas import GROUP_RESULTS, RESULTS

LABELS_ONLY = "labels only"
PLAIN_AGAIN = "this is the plain model again"
LONGEST_SHOWN_VALUE = 24
KEY = ("release", "recipe", "identity", "bias", "train", "test", "seed", "remedy", "reference")


@dataclass(frozen=True)
class Experiment:
    bias: str
    train: str
    test: str
    seed: int
    remedy: str = PLAIN
    reference: str = "same_model"


@dataclass(frozen=True)
class ResultsName:
    title: str
    rank: str
    identity: str
    settings: str | None  # Those that differ from the release's own.
    recipe: str

    @classmethod
    def of(cls, database: Database, config: Config, predictor: Predictor | None, *more: object) -> Self:
        own = settings(config, Decides.RESULTS)
        usual = settings(database.release.config(), Decides.RESULTS)
        title = LABELS_ONLY
        model = None
        if predictor:
            title = predictor.title
            photos = _photos_at_hand(database, config.training, config.photos.size, predictor.needs_photos)
            model = [predictor.identity, photos]
        kind = (config.training.rank, config.training.of_places)
        identity = digest(divshift.__version__, own, kind, model, more)
        changed = [_setting(key, value) for key, value in own.items() if value != usual.get(key)]
        unnamed = cls(title, config.training.rank, identity, ", ".join(changed) or None, recipe="")
        return unnamed.called(f"{title} {identity[:6]}")

    def called(self, name: str) -> Self:
        return replace(self, recipe=", ".join(filter(None, [name, self.settings])))


def store_results(
    release: Release,
    name: ResultsName,
    experiment: Experiment,
    run: str | None,
    rows: Sequence[Row],
    groups: pl.DataFrame | None = None,
    ranks: pl.DataFrame | None = None,
) -> pl.DataFrame:
    """Each experiment has its own file. Doing it again writes the same rows there."""
    key = vars(experiment) | {"release": release.name, "recipe": name.recipe, "identity": name.identity}
    shared = key | {"run": run, "rank": name.rank, "settings": name.settings, "scored_at": datetime.now(UTC)}
    constants = {column: pl.lit(value, RESULTS[column]) for column, value in shared.items()}
    results = pl.DataFrame(rows, RESULTS).with_columns(**constants)
    groups = pl.DataFrame(schema=GROUP_RESULTS) if groups is None else groups
    groups = groups.with_columns(**constants).select(list(GROUP_RESULTS))
    if ranks is not None:
        files.write_parquet(release.ranks / file_of(key), ranks)
    for table, frame in (("group_results", groups), ("results", results)):
        files.write_parquet(release.rows_in(table) / file_of(key), frame)
    return results


def file_of(row: Row) -> str:
    """Name the files of the experiment that a row of `results` is from."""
    return f"{digest({key: row[key] for key in KEY})}.parquet"


def ranks_of(ranked: Sequence[pl.DataFrame], predictions: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """Give the `rank` of the truth and the first `guess`, for the test photos of both sides."""
    sides = []
    for is_shifted, photos, predicted in zip((False, True), ranked, predictions, strict=True):
        ranks = photos.select("photo_id", pl.col("rank").cast(pl.UInt8), is_shifted=pl.lit(is_shifted))
        guesses = predicted.select("photo_id", guess=pl.col("classes").list.first())
        sides.append(ranks.join(guesses, on="photo_id", how="left", maintain_order="left"))
    return pl.concat(sides)


def remove_results(release: Release, recipe: str, train: str) -> None:
    for path in own_files.parquet_files(release.rows_in("results")):
        if len(files.read_parquet(path, ["recipe", "train"]).filter(recipe=recipe, train=train)):
            files.remove(release.rows_in("group_results") / path.name)
            files.remove(release.ranks / path.name)
            files.remove(path)


def _photos_at_hand(database: Database, training: Training, size: str, needs_photos: bool) -> object:
    """Sum up the photos' statuses, since those that arrive or are given up change what is trained on and scored."""
    if training.of_places:
        return None
    query = f"""
        SELECT status = '{Status.OK}', count(*), sum(photo_id)::VARCHAR
        FROM ({statuses_of(database, size, needs_photos)}) SEMI JOIN photos USING (photo_id)
        WHERE status != '{Status.UNAVAILABLE}' GROUP BY 1 ORDER BY 1
    """
    return size, database.frame(query).rows()


def _setting(key: str, value: object) -> str:
    text = json.dumps(value)
    return f"{key}={text}" if len(text) <= LONGEST_SHOWN_VALUE else f"other {key}"
