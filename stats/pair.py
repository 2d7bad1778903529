"""One train-to-test pair of a bias: its sizes, its JSDs and, given predictions, its rows of `results`."""

from dataclasses import dataclass
from functools import cached_property

import polars as pl

from divshift.config import StudyConfig
from divshift.query.partitions import TRAIN
from divshift.stats.challenges.geolifeclef import of_predictions
from divshift.stats.intervals import Sample, critical_value, effective_observers
from divshift.stats.jsd import jsd, jsd_floor, label_counts
from divshift.stats.metrics import COMPARISONS, LAYER_GROUPS, METRICS, Figures, Row, Scores, bounded, hits, verdict
from divshift.stats.twins import Unseen

TOO_SMALL = "too small"
SAME_PHOTOS = "same photos"
OF_A_DIFF = (
    *("diff", "diff_low", "diff_high", "simultaneous_low", "simultaneous_high"),
    *("inconclusive", "significant", "mix", "appearance", "cause"),
)

PREFIXES = ("in_domain_", "")  # Of the columns that are given for each side.

Ranked = tuple[pl.DataFrame, pl.DataFrame]  # Each side's test photos, as `rank_of_truth` gives them.


@dataclass(frozen=True)
class Pair:
    """Its frames hold photos, as `Partitions` gives them."""

    learnt: pl.DataFrame  # What the model trains and validates on.
    in_domain: Unseen
    shifted: Unseen
    shifted_partition: pl.DataFrame
    study: StudyConfig
    pairs: int = 1  # How many its bias has. A baseline, which is tested on itself, has none.
    two_models: bool = False  # The in-domain figures are then those of the shifted partition's own model.

    @cached_property
    def trained(self) -> pl.DataFrame:
        return self.learnt.filter(TRAIN)

    @cached_property
    def classes(self) -> pl.Series:
        return self.trained["label"].unique()

    @property
    def sides(self) -> tuple[pl.DataFrame, pl.DataFrame]:
        return self.in_domain.photos, self.shifted.photos

    def known(self, photos: pl.DataFrame) -> pl.DataFrame:
        """Keep the photos of species that the model trained on."""
        return photos.filter(pl.col("label").is_in(self.classes.implode()))

    @cached_property
    def shortfall(self) -> str | None:
        """Say why the pair is too small, if it is."""
        in_domain, shifted = map(self.known, self.sides)
        study = self.study
        shared = len(set(in_domain["label"].unique()) & set(shifted["label"].unique()))
        needs = [
            (len(self.trained), study.min_train_photos, "training photos"),
            (len(in_domain), study.min_test_photos, "in-domain test photos of known species"),
            (len(shifted), study.min_test_photos, "shifted test photos of known species"),
            (shared, study.min_shared_species, "species in both test sets"),
        ]
        lack = next((f"{has} {what}, under {least}" for has, least, what in needs if has < least), None)
        twins = max(self.in_domain.left_out, self.shifted.left_out)
        # Twins matter only if there is enough to train on.
        if lack and twins and len(self.trained) >= study.min_train_photos:
            return f"{lack}, once twins of training photos are left out"
        return lack

    @cached_property
    def facts(self) -> Row:
        """Gather the figures that need only the labels."""
        in_domain, scored = map(self.known, self.sides)
        tested = self.shifted.photos
        counts = label_counts(self.trained, tested)
        distance = jsd(*counts)
        facts: Row = {
            "train_photos": len(self.trained),
            "in_domain_photos": len(in_domain),
            "photos": len(scored),
            "species": scored["label"].n_unique(),
            "observers": scored["observer_id"].drop_nulls().n_unique(),
            "effective_observers": min(map(effective_observers, (in_domain, scored))),
            "pairs": self.pairs,
            "coverage": len(scored) / len(tested) if len(tested) else None,
            "jsd": distance,
            "jsd_floor": None if distance is None else jsd_floor(self.trained, tested),
            "jsd_train_species": jsd(*counts, over="first"),
            "jsd_all_species": jsd(*counts, over="all"),
            "jsd_b_train": jsd(*label_counts(self.trained, self.shifted_partition.filter(TRAIN))),
            "jsd_a_test": jsd(*label_counts(self.trained, self.in_domain.photos)),
        }
        for prefix, side in zip(PREFIXES, (self.in_domain, self.shifted), strict=True):
            facts |= {prefix + count: getattr(side, count) for count in ("left_out", "copies", "revisits")}
        facts["few_observers"] = facts["effective_observers"] < self.study.min_observers
        if self.shortfall:
            return facts | {"verdict": TOO_SMALL, "note": self.shortfall}
        if self.pairs and self._has_one_side:
            kind = "training" if self.two_models else "test"
            return facts | {"verdict": SAME_PHOTOS, "note": f"both partitions have the same {kind} photos"}
        return facts

    def unscored_rows(self) -> list[Row]:
        """Give the rows of a pair that is too small, so that a query for any metric finds it."""
        metrics = [f"top{k}_{metric}" for metric in METRICS for k in sorted({1, *self.study.top})]
        return [self.facts | {"metric": metric, "comparison": kind} for metric in metrics for kind in COMPARISONS]

    def score(self, ranked: Ranked, top: list[int], names: dict[int, str]) -> tuple[list[Row], pl.DataFrame]:
        """Give the rows of `results` and of `group_results`."""
        in_domain, shifted = map(self.known, ranked)
        study = self.study.model_copy(update={"top": top})
        scores = Scores(in_domain, shifted, self.trained, study, max(self.pairs, 1), self.two_models)
        rows = []
        unanswered = {prefix: int((~side["answered"]).sum()) for prefix, side in zip(PREFIXES, ranked, strict=True)}
        for figures in scores.rows():
            k, _, metric = figures["metric"].removeprefix("top").partition("_")
            row = self.facts | figures
            for prefix, side in zip(PREFIXES, ranked, strict=True):
                row[f"{prefix}all_photos"] = (side["rank"] <= int(k)).sum() / len(side)
                row[f"{prefix}unanswered"] = unanswered[prefix]
            if "worst_group" in row and metric not in LAYER_GROUPS:
                row["worst_group"] = names[int(row["worst_group"])]
            rows.append(row | self._judge(row))
        species = scores.by_group("label").with_columns(
            pl.col("value").cast(pl.Int64).replace_strict(names, return_dtype=pl.String), kind=pl.lit("species")
        )
        layers = (scores.by_group(kind).with_columns(kind=pl.lit(kind)) for kind in LAYER_GROUPS.values())
        return rows, pl.concat([species, *layers])

    def gains(self, ranked: Ranked, plain: Ranked, top: list[int], remedies: int) -> dict[str, Row]:
        """Give what a remedy adds to the plain model on each side, by metric.

        It is a paired difference over the photos that both are scored on.
        """
        figures = Figures()
        for prefix, ours, theirs in zip(PREFIXES, ranked, plain, strict=True):
            both = ours.join(theirs.select("photo_id", plain="rank"), on="photo_id", maintain_order="left")
            changes = hits(both, top) - hits(both.select(rank="plain"), top)
            sample = Sample([both], [changes], least=-1)
            gain = sample.mean(0)
            error = sample.error(gain)
            reach = critical_value(self.pairs * remedies) * error
            can_judge = not self.facts["few_observers"]
            figures |= bounded(f"{prefix}gain", gain.value, error, least=-1)
            figures[f"{prefix}gain_significant"] = (abs(gain.value) > reach) & can_judge
        by_metric = {}
        for index, k in enumerate(top):
            by_metric[f"top{k}_obs"] = {name: values.tolist()[index] for name, values in figures.items()}
        return by_metric

    def challenge_rows(self, in_domain: pl.DataFrame, shifted: pl.DataFrame) -> list[Row]:
        """Give GeoLifeCLEF's two metrics, in which a species that was not trained on is a miss."""
        before, after = map(of_predictions, self.sides, (in_domain, shifted))
        pairs = {"glc_adaptive30": (before.adaptive, after.adaptive), "glc_top30": (before.top, after.top)}
        sizes = {f"{prefix}photos": len(side) for prefix, side in zip(PREFIXES, self.sides, strict=True)}
        return [
            self.facts
            | sizes
            | {"metric": metric, "comparison": "paper", "in_domain": first, "shifted": second, "all_photos": second}
            | {"diff": second - first if self._compares else None, "set_size": after.set_size}
            for metric, (first, second) in pairs.items()
        ]

    @property
    def _has_one_side(self) -> bool:
        """Say whether it would compare a model with itself, on the same photos."""
        first, second = (self.trained, self.shifted_partition.filter(TRAIN)) if self.two_models else self.sides
        return first.select("photo_id", "observation").equals(second.select("photo_id", "observation"))

    @property
    def _compares(self) -> bool:
        return bool(self.pairs) and self.facts.get("verdict") != SAME_PHOTOS

    def _judge(self, row: Row) -> Row:
        if not self._compares:
            return dict.fromkeys(OF_A_DIFF)
        if "diff" not in row:
            return {"note": "no group of this kind has photos in both test sets"}
        significant = row["significant"] and not row["few_observers"]
        cause = row.get("cause") if significant else None
        return {"verdict": verdict(row["diff"], row["jsd"]), "significant": significant, "cause": cause}
