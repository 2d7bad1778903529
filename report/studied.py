"""The results that a report is about: one release's, under one recipe."""

from functools import cached_property
from typing import Self

import polars as pl

from divshift.errors import InputError, suggest
from divshift.query.database import Database
from divshift.stats.pair import TOO_SMALL
from divshift.stats.remedies.remedy import PLAIN
from divshift.stats.study import OPEN_SET
from divshift.store import format_1

PAIR = ["bias", "train", "test"]
SHIFTS = pl.col("train") != pl.col("test")
PAIR_NAME = pl.format("{} → {}", "train", "test").alias("pair")
PAIR_OR_BASELINE = pl.when(SHIFTS).then(PAIR_NAME).otherwise("train").alias("pair")
TOP = pl.col("metric").str.extract(r"^top(\d+)").cast(pl.Int64).alias("top")
HEADLINE = format_1.headline()
FINDING = (
    pl.when("significant")
    .then(pl.lit("beyond noise"))
    .when("few_observers")
    .then(pl.lit("few observers"))
    .when(pl.col("significant").is_not_null())
    .then(pl.lit("within noise"))
    .alias("finding")
)


class Studied:
    def __init__(self, database: Database, results: pl.DataFrame, recipe: str | None = None) -> None:
        """`recipe` is a name or part of one. With none, or several that match, the most fitting is taken."""
        self.database = database
        self.open_set = results.filter(bias=OPEN_SET).sort("recipe", "train", "test", "remedy")
        results = results.filter(pl.col("bias") != OPEN_SET)
        place = {name: index for index, name in enumerate(database.manifest["config"]["biases"])}
        by_bias = pl.col("bias").replace_strict(place, default=len(place), return_dtype=pl.Int32)
        self.all_recipes = results.sort(by_bias, *PAIR, "seed", "remedy", "recipe", maintain_order=True)
        self.recipe = _choose_recipe(results, recipe)
        self.all_seeds = self.all_recipes.filter(pl.col("recipe").eq_missing(self.recipe))
        self.results = self.all_seeds.filter(pl.col("seed") == pl.col("seed").min().over(PAIR))
        self.plain = self.results.filter(remedy=PLAIN)

    @classmethod
    def stored(cls, database: Database, recipe: str | None) -> Self:
        return cls(database, database.frame("FROM results WHERE release = ?", [database.release.name]), recipe)

    @cached_property
    def headlines(self) -> pl.DataFrame:
        """Give the matched Obs row by which each scored pair or baseline is judged, with its K as `top`."""
        return self.plain.filter(HEADLINE, pl.col("shifted").is_not_null()).with_columns(TOP)

    @cached_property
    def compared(self) -> pl.DataFrame:
        """Give the headlines that have a diff, with their `finding`, `paper_diff` and `paper_verdict`."""
        as_in_paper = self.plain.filter(comparison="paper").select(
            *PAIR, "metric", paper_diff="diff", paper_verdict="verdict", paper_inconclusive="inconclusive"
        )
        return (
            self.headlines.drop_nulls("diff")
            .with_columns(FINDING)
            .join(as_in_paper, on=[*PAIR, "metric"], maintain_order="left")
        )

    def like_headlines(self, rows: pl.DataFrame, comparison: str = "matched") -> pl.DataFrame:
        """Keep the rows that have the metric of their pair's headline."""
        rows = rows.filter(comparison=comparison).with_columns(TOP)
        return rows.join(self.headlines, on=[*PAIR, "metric"], how="semi", maintain_order="left")

    @cached_property
    def accuracy(self) -> str:
        """Name the headlines' metric."""
        tops = self.headlines["top"].unique().sort().to_list() or [1]
        return f"top-{tops[0]} accuracy" + "".join(f" (top-{k} for a model of many species)" for k in tops[1:])

    @cached_property
    def items(self) -> str:
        """Name what is scored: photos or observations."""
        return "observations" if self.results["set_size"].count() else counted(self.database)

    @cached_property
    def pairs(self) -> pl.DataFrame:
        """Give a row for each pair, for what does not depend on the metric."""
        return self.plain.filter(SHIFTS).unique(PAIR, keep="first", maintain_order=True)

    @cached_property
    def too_small(self) -> pl.DataFrame:
        return self.plain.filter(verdict=TOO_SMALL).unique(PAIR, keep="first", maintain_order=True)

    @cached_property
    def groups(self) -> pl.DataFrame:
        query = "FROM group_results WHERE release = ? AND recipe = ? AND remedy = ?"
        rows = self.database.frame(query, [self.database.release.name, self.recipe, PLAIN])
        return rows.join(self.compared.select(*PAIR, "seed"), on=[*PAIR, "seed"]).sort(*PAIR, "kind", "value")

    @cached_property
    def epochs(self) -> pl.DataFrame:
        """Give the plain models' curves, with what each one's checkpoint was `chosen_by`."""
        names = self.plain.unique("run", keep="last").select("run", partition="train")
        rules = [(record["run"], record["chosen_by"]) for record in self.database.release.store.run_records()]
        curves = self.database.frame("SELECT * EXCLUDE partition FROM epochs WHERE validation_accuracy IS NOT NULL")
        chosen = pl.DataFrame(rules, dict.fromkeys(["run", "chosen_by"], pl.String), orient="row")
        return curves.join(names, on="run").join(chosen, on="run").sort("partition", "epoch")


def counted(database: Database) -> str:
    """Name what a partition holds. Where a source has no photos, each observation stands for one."""
    return "photos" if database.manifest["rows"]["photos"] else "observations"


def _choose_recipe(results: pl.DataFrame, wanted: str | None) -> str | None:
    preferences = {
        "scored": pl.col("shifted").count() > 0,
        "of_photos": pl.col("set_size").count() == 0,
        "of_this_format": pl.col("identity").count() > 0,
        "as_built": pl.col("settings").count() == 0,
        "figures": pl.col("shifted").count(),
        "latest": pl.col("scored_at").max(),
    }
    ranked = results.group_by("recipe").agg(**preferences).sort(*preferences, "recipe", descending=True)
    names = ranked["recipe"].to_list()
    matches = [name for name in names if wanted is None or wanted in name]
    if wanted and not matches:
        raise InputError(f"--recipe: this release has no results for {wanted}. {suggest(wanted, names)}")
    return wanted if wanted in names else next(iter(matches), None)
