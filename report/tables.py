"""The report's tables: those of the paper, and those that it lacks."""

from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl

from divshift.benchmark import Benchmark
from divshift.report.studied import PAIR, PAIR_NAME, SHIFTS, Studied
from divshift.stats.study import PLAIN

PAPER_METRICS = ("obs", "spec", "wgt", "luc")
LOSERS, MIN_PHOTOS_A_SIDE = 15, 5


@dataclass(frozen=True)
class Table:
    name: str
    title: str
    caption: str
    rows: pl.DataFrame


def result_tables(studied: Studied) -> Iterator[Table]:
    matched = studied.scored().filter(SHIFTS)
    yield Table(
        "verdicts",
        "Verdicts",
        "Top-1 accuracy on the species that both test sets hold. Mix and appearance add up to the diff.",
        matched.select(
            *(PAIR_NAME, "in_domain", "shifted", "diff", "diff_low", "diff_high"),
            pl.when("inconclusive").then(pl.col("verdict") + ", inconclusive").otherwise("verdict").alias("verdict"),
            *("mix", "appearance", "jsd", "coverage", "all_photos"),
        ),
    )
    yield Table(
        "remedies",
        "Controls and remedies",
        "Top-1 accuracy over all shifted test photos, for the plain model and for each change to it.",
        _wide(studied.results.filter(SHIFTS, metric="top1_obs", comparison="matched"), "remedy", "all_photos", PLAIN),
    )
    losses = studied.groups.filter(pl.min_horizontal("photos", "in_domain_photos") >= MIN_PHOTOS_A_SIDE, kind="species")
    yield Table(
        "species",
        "The species that lose most",
        f"Top-1 accuracy of species with at least {MIN_PHOTOS_A_SIDE} test photos on each side.",
        losses.select(
            pl.col("value").alias("species"),
            *(PAIR_NAME, "in_domain", "shifted", (pl.col("shifted") - pl.col("in_domain")).alias("diff")),
            *("in_domain_photos", "photos"),
        )
        .filter(pl.col("diff") < 0)
        .sort("diff", -pl.col("photos"), "species", "pair")
        .head(LOSERS),
    )


def challenge_tables(studied: Studied) -> Iterator[Table]:
    def wide(rows: pl.DataFrame, *index: str) -> pl.DataFrame:
        rows = rows.filter(pl.col("seed") == pl.col("seed").min()).drop_nulls("shifted")
        return rows.pivot("metric", index=["train", "test", *index], values="shifted")

    places = studied.all_recipes.filter(pl.col("set_size").is_not_null(), remedy=PLAIN)
    yield Table(
        "places", "Species at a place", "GeoLifeCLEF's metrics, over all test observations.", wide(places, "recipe")
    )
    caption = "PlantCLEF's mean average precisions, and how well unknown species are told apart. None is plain softmax."
    yield Table("open-set", "Open set", caption, wide(studied.open_set, "recipe", "remedy"))


def paper_tables(studied: Studied) -> Iterator[Table]:
    headline = studied.plain.filter(pl.col("metric").is_in([f"top1_{metric}" for metric in PAPER_METRICS]))
    distances = studied.pairs.select("bias", PAIR_NAME, "jsd")
    for comparison, title in (("paper", "Diffs as in the paper's Table 1"), ("matched", "Matched diffs")):
        diffs = _wide(headline.filter(SHIFTS, comparison=comparison), "metric", "diff")
        caption = "Shifted less in-domain accuracy. A diff larger than its JSD is a strong bias."
        yield Table(
            f"diffs-{comparison}", title, caption, diffs.join(distances, on=["bias", "pair"], maintain_order="left")
        )
    as_in_paper = studied.plain.filter(comparison="paper")
    for name, title, rows in (("baselines", "Baselines", ~SHIFTS), ("accuracies", "Shifted accuracies", SHIFTS)):
        caption = "Every metric, on the species that were trained on."
        yield Table(name, title, caption, _wide(as_in_paper.filter(rows), "metric", "shifted"))
    yield Table(
        "distances",
        "Sizes and species distances",
        "The JSD between training and shifted test photos, what no shift would give, and its other forms.",
        studied.pairs.select(
            "bias", PAIR_NAME, "train_photos", "photos", "species", "observers", "coverage", pl.col("^jsd.*$")
        ),
    )
    yield Table(
        "groups",
        "Land use and ecoregions",
        "Top-1 accuracy and test photos in each group.",
        studied.groups.filter(pl.col("kind") != "species").select(
            PAIR_NAME, "kind", "value", "in_domain", "in_domain_photos", "shifted", "photos"
        ),
    )
    yield Table(
        "worst-groups",
        "Worst groups",
        "The least accurate species, land use and ecoregion on the shifted side.",
        as_in_paper.filter(pl.col("metric").is_in(["top1_spec", "top1_luc", "top1_eco"]))
        .drop_nulls("worst_group")
        .select(PAIR_NAME, "metric", "worst_group", "worst_accuracy", "worst_photos"),
    )
    diffs = studied.all_recipes.filter(SHIFTS, remedy=PLAIN, metric="top1_obs", comparison="matched").drop_nulls("diff")
    diff = pl.col("diff")
    spread = diffs.group_by(PAIR_NAME, "recipe", maintain_order=True).agg(
        seeds=pl.len(), mean=diff.mean(), deviation=diff.std(), least=diff.min(), most=diff.max()
    )
    if len(diffs) > diffs.n_unique(PAIR):
        yield Table("seeds", "Recipes and seeds", "The matched top-1 diff of every model, over its seeds.", spread)
    yield Table("too-small", "Too small", "What each pair lacks.", studied.too_small.select("bias", PAIR_NAME, "note"))


def data_tables(benchmark: Benchmark) -> Iterator[Table]:
    sizes = """
        SELECT name AS partition, count(*) AS photos, count(DISTINCT observation_uuid) AS observations,
            count(DISTINCT species_id) AS species, count_if(split = 'train')::BIGINT AS train,
            count_if(split = 'validation')::BIGINT AS validation, count_if(split = 'test')::BIGINT AS test
        FROM partitions GROUP BY 1 ORDER BY 2 DESC, 1
    """
    yield Table("partitions", "Partitions", "Labelled photos, and how they are split.", benchmark.frame(sizes))
    funnel = benchmark.frame("SELECT reason, observations FROM funnel ORDER BY step")
    yield Table("funnel", "Funnel", "Each observation, under the first rule that it fails.", funnel)
    nulls = benchmark.frame("SELECT name AS partition, * EXCLUDE (name, photos), FROM layer_nulls ORDER BY 1")
    if nulls.width > 1:
        yield Table(
            "layer-nulls", "Missing layer values", "The share of photos at whose place a layer has none.", nulls
        )


def _wide(rows: pl.DataFrame, key: str, value: str, first: str | None = None) -> pl.DataFrame:
    """A row for each pair that has figures, and a column for each `key`."""
    name = pl.when(SHIFTS).then(PAIR_NAME).otherwise("train").alias("pair")
    rows = rows.drop_nulls(value).select("bias", name, key, value)
    wide = rows.pivot(key, index=["bias", "pair"], values=value)
    return wide.select(sorted(wide.columns, key=lambda column: column not in ("bias", "pair", first)))
