"""The report's tables: those of the paper, and those that it lacks."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import polars as pl

from divshift.config import TOP_CLASSES
from divshift.query.database import Database
from divshift.report.studied import HEADLINE, PAIR, PAIR_NAME, PAIR_OR_BASELINE, SHIFTS, Studied, counted
from divshift.stats.metrics import METRICS
from divshift.stats.remedies.remedy import PLAIN

PAPER_METRICS = ("obs", "spec", "wgt", "luc")  # These are in the order of the paper's Tables 1 and A3.
BASELINE_METRICS = ("obs", "eco", "luc")  # These are in the order of its Table A2.
ENDS = ("", "_low", "_high")
LOSERS = 15
MIN_PHOTOS_A_SIDE = 5


@dataclass(frozen=True)
class ReportTable:
    name: str
    title: str
    caption: str
    rows: pl.DataFrame
    decimals: int = 3


def result_tables(studied: Studied) -> Iterator[ReportTable]:
    doubt = pl.when("paper_inconclusive").then(pl.lit(", inconclusive")).otherwise(pl.lit(""))
    yield ReportTable(
        "verdicts",
        "Verdicts",
        f"The {studied.accuracy} on the species that both test sets hold, with each pair's own 95% interval. "
        "Mix and appearance add up to the diff. The paper's diff and verdict are on all the trained species.",
        studied.compared.select(
            *(PAIR_NAME, "in_domain", "shifted", "diff", "diff_low", "diff_high", "finding", "mix", "appearance"),
            *("paper_diff", "jsd", pl.col("paper_verdict") + doubt, "coverage", "all_photos"),
        ),
    )
    changed = studied.like_headlines(studied.results).filter(pl.col("remedy") != PLAIN).drop_nulls("gain")
    sides = {"shifted": "gain", "in_domain": "in_domain_gain"}
    clear = [pl.when(f"{gain}_significant").then(pl.lit(side.replace("_", " "))) for side, gain in sides.items()]
    yield ReportTable(
        "remedies",
        "Controls and remedies",
        f"What each adds to the plain model's {studied.accuracy} on each side, over all the test {studied.items} "
        "that both are scored on, with its own 95% interval. Beyond noise allows for every pair and remedy.",
        changed.select(
            *(PAIR_NAME, "remedy"),
            *(pl.col(gain + end).alias(f"{side}_gain{end}") for side, gain in sides.items() for end in ENDS),
            beyond_noise=pl.concat_str(clear, separator=", ", ignore_nulls=True),
        ),
    )
    losses = studied.groups.filter(pl.min_horizontal("photos", "in_domain_photos") >= MIN_PHOTOS_A_SIDE, kind="species")
    yield ReportTable(
        "species",
        "The largest falls seen in single species",
        f"Top-1 accuracy, of species with at least {MIN_PHOTOS_A_SIDE} test {studied.items} on each side. "
        "Among so many small samples, chance alone gives large falls: these are leads, and not findings.",
        losses.select(
            pl.col("value").alias("species"),
            *(PAIR_NAME, "in_domain", "shifted", (pl.col("shifted") - pl.col("in_domain")).alias("diff")),
            *("in_domain_photos", "photos"),
        )
        .filter(pl.col("diff") < 0)
        .sort("diff", -pl.col("photos"), "species", "pair")
        .head(LOSERS),
    )


def challenge_tables(studied: Studied) -> Iterator[ReportTable]:
    def wide(rows: pl.DataFrame, *index: str) -> pl.DataFrame:
        rows = rows.filter(pl.col("seed") == pl.col("seed").min().over("train", "test", *index)).drop_nulls("shifted")
        # A pair may be in several biases, with the same figures.
        return rows.pivot("metric", index=["train", "test", *index], values="shifted", aggregate_function="first")

    places = studied.all_recipes.filter(pl.col("set_size").is_not_null(), remedy=PLAIN)
    yield ReportTable(
        "places",
        "Species at a place",
        "GeoLifeCLEF's metrics, over the scored test observations of every species.",
        wide(places, "recipe"),
    )
    caption = "PlantCLEF's mean average precisions, and how well unknown species are told apart. None is plain softmax."
    yield ReportTable("open-set", "Open set", caption, wide(studied.open_set, "recipe", "remedy"))


def paper_tables(studied: Studied) -> Iterator[ReportTable]:
    headline = studied.plain.filter(pl.col("metric").is_in([f"top1_{metric}" for metric in PAPER_METRICS]))
    distances = studied.pairs.select("bias", PAIR_NAME, "jsd")
    for comparison, title in (("paper", "Diffs as in the paper's Table 1"), ("matched", "Matched diffs")):
        diffs = _wide(headline.filter(SHIFTS, comparison=comparison), "diff", PAPER_METRICS)
        caption = "Shifted less in-domain accuracy, noise included. The paper calls a diff larger than its JSD strong."
        yield ReportTable(
            f"diffs-{comparison}", title, caption, diffs.join(distances, on=["bias", "pair"], maintain_order="left")
        )
    as_in_paper = studied.plain.filter(comparison="paper")
    caption = "Every metric, on the species that were trained on."
    baselines = _wide(as_in_paper.filter(~SHIFTS), "shifted", BASELINE_METRICS)
    yield ReportTable("baselines", "Baselines, as in the paper's Table A2", caption, baselines)
    at_home = headline.filter(SHIFTS, comparison="paper", reference="same_model").with_columns(test="train")
    at_home = _wide(at_home.unique([*PAIR, "metric"], keep="first", maintain_order=True), "in_domain", PAPER_METRICS)
    own = "Each model on its own partition's test photos, of the species that it trained on."
    yield ReportTable(
        "in-domain", "In-domain accuracies, as in the paper's Table A3", own, at_home.rename({"pair": "train"})
    )
    yield ReportTable(
        "accuracies", "Shifted accuracies", caption, _wide(as_in_paper.filter(SHIFTS), "shifted", PAPER_METRICS)
    )
    yield ReportTable(
        "distances",
        "Sizes and species distances",
        "The JSD between training and shifted test photos, what no shift would give, and its other forms.",
        studied.pairs.select(
            "bias",
            PAIR_NAME,
            "train_photos",
            "photos",
            "species",
            "observers",
            "effective_observers",
            "coverage",
            pl.col("^jsd.*$"),
        ),
    )
    yield ReportTable(
        "twins",
        "Left out of scoring",
        "Test photos of an observation that the model learnt from, with the same bytes as a photo that it learnt from "
        "(copies), or by the same observer of the same species at the same spot (revisits).",
        studied.pairs.drop_nulls("revisits").select(
            PAIR_NAME,
            *(f"{side}{count}" for side in ("in_domain_", "") for count in ("left_out", "copies", "revisits")),
        ),
    )
    yield ReportTable(
        "groups",
        "Land use and ecoregions",
        "Top-1 accuracy and test photos in each group.",
        studied.groups.filter(pl.col("kind") != "species").select(
            PAIR_NAME, "kind", "value", "in_domain", "in_domain_photos", "shifted", "photos"
        ),
    )
    yield ReportTable(
        "worst-groups",
        "Worst groups",
        "The species, land use and ecoregion with the lowest top-1 accuracy seen. A small one may be there by chance.",
        as_in_paper.filter(pl.col("metric").is_in(["top1_spec", "top1_luc", "top1_eco"]))
        .drop_nulls("worst_group")
        .select(PAIR_OR_BASELINE, "metric", "worst_group", "worst_accuracy", "worst_photos"),
    )
    diffs = studied.all_recipes.filter(HEADLINE, remedy=PLAIN).drop_nulls("diff")
    diff = pl.col("diff")
    spread = diffs.group_by("bias", PAIR_NAME, "recipe", "metric", maintain_order=True).agg(
        seeds=pl.len(), mean=diff.mean(), deviation=diff.std(), least=diff.min(), most=diff.max()
    )
    if len(diffs) > diffs.n_unique(PAIR):
        yield ReportTable("seeds", "Recipes and seeds", "The matched diff of every model, over its seeds.", spread)
    yield ReportTable(
        "too-small", "Too small", "What each pair lacks.", studied.too_small.select("bias", PAIR_OR_BASELINE, "note")
    )


def partition_tables(database: Database) -> Iterator[ReportTable]:
    sizes = pl.DataFrame([_sizes(database, name) for name, photos in database.manifest["partitions"].items() if photos])
    if len(sizes):
        caption = f"Labelled {counted(database)}, and how they are split."
        yield ReportTable("partitions", "Partitions", caption, sizes.sort(-pl.col("photos"), "partition"))
    if len(sizes) and "unlabelled" in database.tables and "observations_in_train_and_test" not in database.manifest:
        caption = (
            f"All the {counted(database)} that meet each rule, the share of them that is labelled, and its species."
        )
        title = "Partitions, as in the paper's Table A1"
        yield ReportTable("characteristics", title, caption, _characteristics(database, sizes))
    nulls = database.frame("SELECT name AS partition, * EXCLUDE (name, photos), FROM layer_nulls ORDER BY 1")
    if nulls.width > 1:
        yield ReportTable(
            "layer-nulls",
            "Missing layer values",
            f"The share of {counted(database)} at whose place a layer has none.",
            nulls,
        )


def data_tables(database: Database) -> Iterator[ReportTable]:
    funnel = database.frame("SELECT reason, observations FROM funnel ORDER BY step")
    yield ReportTable("funnel", "Funnel", "Each observation, under the first rule that it fails.", funnel)
    if "datasets" in database.tables:
        caption = (
            "The records of each dataset. GBIF takes this table to register a derived dataset, with a DOI to cite."
        )
        yield ReportTable("datasets", "GBIF datasets", caption, database.frame("FROM datasets ORDER BY 2 DESC, 1"))


def _sizes(database: Database, name: str) -> dict[str, object]:
    """Count a partition's contents. Polars counts distinct values in a third of DuckDB's time."""
    query = "SELECT hash(observation_uuid) AS observation, species_id, split FROM partitions WHERE name = ?"
    sizes = database.frame(query, [name]).select(
        partition=pl.lit(name),
        photos=pl.len(),
        observations=pl.col("observation").n_unique(),
        species=pl.col("species_id").n_unique(),
        **{split: (pl.col("split") == split).sum() for split in ("train", "validation", "test")},
    )
    return sizes.row(0, named=True)


def _characteristics(database: Database, sizes: pl.DataFrame) -> pl.DataFrame:
    """Count each partition's labelled photos together with the unlabelled ones that meet its rule."""
    photos = "photos" if database.manifest["rows"]["photos"] else "observations"
    query = f"""
        SELECT name AS partition, sum(photos)::BIGINT AS more_photos, count(*) AS more_observations FROM unlabelled
        JOIN (SELECT observation_uuid, count(*) AS photos FROM {photos} GROUP BY 1) USING (observation_uuid) GROUP BY 1
    """
    both = sizes.join(database.frame(query), on="partition", how="left", maintain_order="left").fill_null(0)
    images = pl.col("photos") + pl.col("more_photos")
    observations = pl.col("observations") + pl.col("more_observations")
    return both.select(
        "partition", images=images, observations=observations, labelled=pl.col("photos") / images, species="species"
    )


def _wide(rows: pl.DataFrame, value: str, first: Sequence[str]) -> pl.DataFrame:
    """Give a row for each pair that has figures, and a column for each metric. At each K, those in `first` lead."""
    rows = rows.drop_nulls(value).select("bias", PAIR_OR_BASELINE, "metric", value)
    order = [f"top{k}_{name}" for k in range(1, TOP_CLASSES + 1) for name in dict.fromkeys([*first, *METRICS])]
    wide = rows.pivot("metric", index=["bias", "pair"], values=value)
    present = [name for name in order if name in wide.columns]
    metrics = dict.fromkeys([*present, *wide.columns[2:]])
    return wide.select("bias", "pair", *metrics)
