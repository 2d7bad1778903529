"""Names and stores results. Rows that were decided differently never share a `recipe`, so none replaces another."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Self

import polars as pl

import divshift
from divshift.config import Config
from divshift.identity import Decides, digest, settings
from divshift.io import files
from divshift.photos.statuses import Status
from divshift.query.database import Database
from divshift.stats.metrics import Row
from divshift.stats.remedies.remedy import PLAIN
from divshift.stats.task import Predictor
from divshift.store import Release
from divshift.store.schemas import GROUP_RESULTS, RESULTS

LABELS_ONLY = "labels only"
LONGEST_SHOWN_VALUE = 24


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
        own, usual = (settings(each, Decides.RESULTS) for each in (config, database.release.config()))
        model = [predictor.identity, _photos_at_hand(database, config)] if predictor else None
        title, kind = predictor.title if predictor else LABELS_ONLY, (config.training.rank, config.training.of_places)
        identity = digest(divshift.__version__, own, kind, model, more)
        changed = ", ".join(_setting(key, value) for key, value in own.items() if value != usual.get(key)) or None
        return cls(title, config.training.rank, identity, changed, "").called(f"{title} {identity[:6]}")

    def called(self, name: str) -> Self:
        return replace(self, recipe=", ".join(filter(None, [name, self.settings])))


def store_results(
    release: Release,
    name: ResultsName,
    experiment: Experiment,
    run: str | None,
    rows: Sequence[Row],
    groups: pl.DataFrame | None = None,
) -> pl.DataFrame:
    """Each experiment has its own file. Doing it again writes the same rows there."""
    key = vars(experiment) | {"release": release.name, "recipe": name.recipe, "identity": name.identity}
    shared = key | {"run": run, "rank": name.rank, "settings": name.settings, "scored_at": datetime.now(UTC)}
    constants = {column: pl.lit(value, RESULTS[column]) for column, value in shared.items()}
    results = pl.DataFrame(rows, RESULTS).with_columns(**constants)
    groups = pl.DataFrame(schema=GROUP_RESULTS) if groups is None else groups
    groups = groups.with_columns(**constants).select(list(GROUP_RESULTS))
    for table, frame in (("group_results", groups), ("results", results)):
        files.write_parquet(release.rows_in(table) / f"{digest(key)}.parquet", frame)
    return results


def remove_results(release: Release, recipe: str, train: str) -> None:
    for path in files.parquet_files(release.rows_in("results")):
        if len(files.read_parquet(path, ["recipe", "train"]).filter(recipe=recipe, train=train)):
            files.remove(release.rows_in("group_results") / path.name)
            files.remove(path)


def _photos_at_hand(database: Database, config: Config) -> object:
    """Photos that arrive or are given up change what is trained on and scored."""
    if config.training.of_places:
        return None
    query = f"""
        SELECT status = '{Status.OK}', count(*), sum(photo_id)::VARCHAR FROM downloads SEMI JOIN photos USING (photo_id)
        WHERE size = ? AND status != '{Status.UNAVAILABLE}' GROUP BY 1 ORDER BY 1
    """
    return config.photos.size, database.frame(query, [config.photos.size]).rows()


def _setting(key: str, value: object) -> str:
    text = json.dumps(value)
    return f"{key}={text}" if len(text) <= LONGEST_SHOWN_VALUE else f"other {key}"
