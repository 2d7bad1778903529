"""Gathers every recipe, remedy and scored file of each pair onto one board."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
import polars as pl

from divshift.config import StudyConfig
from divshift.errors import some
from divshift.io import files
from divshift.io.threads import in_background
from divshift.query.database import Database
from divshift.query.partitions import Partitions, as_places
from divshift.stats.results import PLAIN_AGAIN, file_of
from divshift.stats.standings import Hits, overall, worst_group
from divshift.store import Release, own_files

MODEL = ["recipe", "remedy"]
BOARD = ["train", "test", "rank", "metric", "of_places"]
FIGURES = ("in_domain", "shifted", "worst_group")
ENDS = {"": pl.Float64, "_gap": pl.Float64, "_low": pl.Float64, "_high": pl.Float64, "_significant": pl.Boolean}
LEADERBOARD = {
    **dict.fromkeys(["train", "test", "metric", *MODEL], pl.String),
    **dict.fromkeys(["seeds", "in_domain_photos", "photos", "unanswered"], pl.Int64),
    **{name + end: kind for name in FIGURES for end, kind in ENDS.items()},
    "worst_value": pl.String,
}
OF_A_PHOTO = ["photo_id", "observer_id", "outing", "label", "study_group"]
OF_A_RANK = ["photo_id", "is_shifted", "rank"]


@dataclass(frozen=True)
class Leaderboards:
    boards: list[pl.DataFrame]  # Each has the best on the shifted side first.
    groups: list[str]  # The columns whose values make the groups.
    unranked: list[str]  # Recipes whose results are older than the files that a ranking needs.

    @property
    def explanation(self) -> str:
        partial_files = some(self.rows.filter(pl.col("unanswered") > 0)["recipe"].unique().sort())
        lacking = ""
        if partial_files:
            lacking = f" Photos with no prediction count as wrong, and there are some in {partial_files}."
        return (
            "Each accuracy is over the test photos that all of a pair's models were scored on, of every species, and "
            f"is the mean of the model's seeds. The worst group is by {' and '.join(self.groups)}, on the shifted "
            "side. A gap is the paired difference from the best. Beyond noise allows for all of a pair's models, "
            "and for the luck of training only where there are several seeds." + lacking
        )

    @property
    def rows(self) -> pl.DataFrame:
        return pl.concat([pl.DataFrame(schema=LEADERBOARD), *self.boards])


def leaderboards(
    database: Database, overrides: list[str], train: str | None = None, test: str | None = None, least_models: int = 1
) -> Leaderboards:
    release = database.release
    config = database.release.config(overrides)
    results = _headlines(database)
    if train:
        results = results.filter(train=train)
    if test:
        results = results.filter(test=test)
    stored = {path.name for path in own_files.parquet_files(release.ranks)}
    results = results.with_columns(file=pl.Series(map(file_of, results.iter_rows(named=True)), dtype=pl.String))
    ranked = results.filter(pl.col("file").is_in(stored))
    entered = ranked.unique([*BOARD, *MODEL, "seed"], keep="last")
    entered = entered.filter(pl.struct(MODEL).n_unique().over(BOARD) >= least_models)

    @cache
    def photos(rank: str, of_places: bool) -> pl.DataFrame:
        rows = Partitions(database, config.with_training(rank=rank)).tested({*entered["train"], *entered["test"]})
        return (as_places(rows) if of_places else rows).select(OF_A_PHOTO)

    boards = [
        _board(rows, photos(rows["rank"][0], rows["of_places"][0]), release, config.study)
        for rows in entered.sort(BOARD).partition_by(BOARD, maintain_order=True)
    ]
    unranked = sorted(set(results["recipe"]) - set(ranked["recipe"]))
    return Leaderboards(boards, Partitions(database, config).group_columns, unranked)


def _board(experiments: pl.DataFrame, photos: pl.DataFrame, release: Release, study: StudyConfig) -> pl.DataFrame:
    models = experiments.sort(*MODEL, "seed").partition_by(MODEL, maintain_order=True)
    ranks = [[files.read_parquet(release.ranks / name, OF_A_RANK) for name in each["file"]] for each in models]
    top = int(experiments["metric"][0].removeprefix("top").removesuffix("_obs"))
    in_domain, shifted = _sides(ranks, photos, top)
    by_group = in_background(partial(worst_group, shifted, study.min_test_photos), study.min_observers)
    columns: dict[str, Any] = {
        "seeds": shifted.seeds,
        "in_domain_photos": len(in_domain.photos),
        "photos": len(shifted.photos),
    }
    columns |= overall(in_domain, study.min_observers).columns("in_domain")
    columns |= overall(shifted, study.min_observers).columns("shifted")
    if worst := by_group.result():
        columns |= worst.columns("worst_group") | {"worst_value": pl.Series(worst.groups)}
    named = pl.concat(each.select("train", "test", "metric", *MODEL, "unanswered").head(1) for each in models)
    board = pl.concat([pl.DataFrame(schema=LEADERBOARD), named.with_columns(**columns)], how="diagonal_relaxed")
    return board.sort("shifted", "in_domain", descending=True, maintain_order=True)


def _headlines(database: Database) -> pl.DataFrame:
    """Give a row for each experiment that scored one model on both sides. A remedy that changed nothing has none."""
    query = """
        SELECT *, bool_or(set_size IS NOT NULL) OVER (PARTITION BY recipe) AS of_places FROM results WHERE release = ?
        QUALIFY coalesce(headline, metric = 'top1_obs' AND comparison = 'matched') AND shifted IS NOT NULL
            AND coalesce(reference, 'same_model') = 'same_model' AND note IS DISTINCT FROM ?
        ORDER BY scored_at
    """
    return database.frame(query, [database.release.name, PLAIN_AGAIN])


def _sides(ranks: list[list[pl.DataFrame]], photos: pl.DataFrame, top: int) -> Iterator[Hits]:
    """Give each side's hits on the photos that every model was scored on.

    Those may differ, since a model that trained on more has more twins left out.
    """
    for is_shifted in (False, True):
        own = [[seed.filter(is_shifted=is_shifted) for seed in model] for model in ranks]
        common = own[0][0]["photo_id"]
        for ids in (seed["photo_id"] for model in own for seed in model):
            if not ids.equals(common):
                common = common.filter(common.is_in(ids.implode()))
        hits = [np.array([_hits(seed, common, top) for seed in model]) for model in own]
        tested = photos[photos["photo_id"].search_sorted(common)]
        assert tested["photo_id"].equals(common), "only test photos are scored"
        yield Hits(tested, hits)


def _hits(ranks: pl.DataFrame, photo_ids: pl.Series, top: int) -> np.ndarray:
    rank = ranks["rank"]
    if len(ranks) != len(photo_ids):
        rank = rank[ranks["photo_id"].search_sorted(photo_ids)]
    return (rank <= top).fill_null(False).to_numpy()
