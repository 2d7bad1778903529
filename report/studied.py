"""The results that a report is about: one release's, under one recipe."""

from functools import cached_property

import polars as pl

from divshift.benchmark import Benchmark
from divshift.errors import InputError, suggest
from divshift.stats.pair import TOO_SMALL
from divshift.stats.study import OPEN_SET, PLAIN

PAIR = ["bias", "train", "test"]
SHIFTS = pl.col("train") != pl.col("test")
PAIR_NAME = pl.format("{} → {}", "train", "test").alias("pair")


class Studied:
    def __init__(self, benchmark: Benchmark, recipe: str | None) -> None:
        """`recipe` is a name or part of one. Of those that match, the one with the most results is taken."""
        self.benchmark, self.config = benchmark, benchmark.release.config()
        stored = benchmark.frame("FROM results WHERE release = ?", [benchmark.release.name])
        self.open_set = stored.filter(bias=OPEN_SET).sort("recipe", "train", "test", "remedy")
        stored = stored.filter(pl.col("bias") != OPEN_SET)
        place = {name: index for index, name in enumerate(self.config.biases)}
        by_bias = pl.col("bias").replace_strict(place, default=len(place), return_dtype=pl.Int32)
        self.all_recipes = stored.sort(by_bias, *PAIR, "seed", "remedy", "recipe")
        counts = stored.group_by("recipe").agg(pl.col("shifted").count(), photos=pl.col("set_size").is_null().all())
        counts = counts.sort(pl.col("photos") & (pl.col("shifted") > 0), "shifted", "recipe", descending=True)
        names = counts["recipe"].to_list()
        matches = [name for name in names if recipe is None or recipe in name]
        if recipe and not matches:
            raise InputError(f"--recipe: this release has no results for {recipe}. {suggest(recipe, names)}")
        self.recipe: str | None = recipe if recipe in names else next(iter(matches), None)
        self.all_seeds = self.all_recipes.filter(pl.col("recipe").eq_missing(self.recipe))
        self.results = self.all_seeds.filter(pl.col("seed") == pl.col("seed").min().over(PAIR))
        self.plain = self.results.filter(remedy=PLAIN)

    def scored(self, metric: str = "top1_obs", comparison: str = "matched") -> pl.DataFrame:
        """A row for each pair that the plain model has an accuracy for."""
        return self.plain.filter(pl.col("shifted").is_not_null(), metric=metric, comparison=comparison)

    @cached_property
    def pairs(self) -> pl.DataFrame:
        """A row for each pair, for what does not depend on the metric."""
        return self.plain.filter(SHIFTS).unique(PAIR, keep="first", maintain_order=True)

    @cached_property
    def too_small(self) -> pl.DataFrame:
        return self.plain.filter(verdict=TOO_SMALL).unique(PAIR, keep="first", maintain_order=True)

    @cached_property
    def groups(self) -> pl.DataFrame:
        query = "FROM group_results WHERE release = ? AND recipe = ? AND remedy = ? AND train != test"
        rows = self.benchmark.frame(query, [self.benchmark.release.name, self.recipe, PLAIN])
        return rows.join(self.pairs.select(*PAIR, "seed"), on=[*PAIR, "seed"]).sort(*PAIR, "kind", "value")

    @cached_property
    def epochs(self) -> pl.DataFrame:
        names = self.plain.unique("run", keep="last").select("run", partition="train")
        curves = self.benchmark.frame("SELECT * EXCLUDE partition FROM epochs")
        return curves.join(names, on="run").sort("partition", "epoch")
