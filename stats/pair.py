"""One train-to-test pair of a bias: its sizes, its JSDs and, given predictions, its rows of `results`."""

from dataclasses import dataclass
from functools import cached_property

import polars as pl

from divshift.config import Study
from divshift.partitions import TEST, TRAIN
from divshift.stats.geolifeclef import of_predictions
from divshift.stats.jsd import jsd, jsd_floor, label_counts
from divshift.stats.metrics import COMPARISONS, LAYER_GROUPS, METRICS, Row, Scores, rank_of_truth, verdict

TOO_SMALL = "too small"


@dataclass(frozen=True)
class Pair:
    """Frames of photos, as `Partitions` gives them."""

    learnt: pl.DataFrame  # What the model trains and validates on.
    home_partition: pl.DataFrame
    away_partition: pl.DataFrame
    study: Study
    shifts: bool = True  # False for a baseline, which is tested on itself.

    @cached_property
    def trained(self) -> pl.DataFrame:
        return self.learnt.filter(TRAIN)

    @cached_property
    def home(self) -> pl.DataFrame:
        return self._unseen(self.home_partition)

    @cached_property
    def away(self) -> pl.DataFrame:
        return self._unseen(self.away_partition)

    def known(self, photos: pl.DataFrame) -> pl.DataFrame:
        """The photos of species that the model trained on."""
        return photos.filter(pl.col("label").is_in(self.trained["label"].unique().implode()))

    @cached_property
    def shortfall(self) -> str | None:
        """Why the pair is too small, if it is."""
        home, away, study = self.known(self.home), self.known(self.away), self.study
        shared = len(set(home["label"].unique()) & set(away["label"].unique()))
        needs = [
            (len(self.trained), study.min_train_photos, "training photos"),
            (len(home), study.min_test_photos, "in-domain test photos of known species"),
            (len(away), study.min_test_photos, "shifted test photos of known species"),
            (shared, study.min_shared_species, "species in both test sets"),
        ]
        return next((f"{has} {what}, under {least}" for has, least, what in needs if has < least), None)

    @cached_property
    def facts(self) -> Row:
        """All that the labels alone can say."""
        scored, counts = self.known(self.away), label_counts(self.trained, self.away)
        distance = jsd(*counts)
        return {
            "train_photos": len(self.trained),
            "in_domain_photos": len(self.known(self.home)),
            "photos": len(scored),
            "species": scored["label"].n_unique(),
            "observers": scored["observer_id"].drop_nulls().n_unique(),
            "left_out": len(self.away_partition.filter(TEST)) - len(self.away),
            "coverage": len(scored) / len(self.away) if len(self.away) else None,
            "jsd": distance,
            "jsd_floor": None if distance is None else jsd_floor(self.trained, self.away),
            "jsd_train_species": jsd(*counts, over="first"),
            "jsd_all_species": jsd(*counts, over="all"),
            "jsd_b_train": jsd(*label_counts(self.trained, self.away_partition.filter(TRAIN))),
            "jsd_a_test": jsd(*label_counts(self.trained, self.home)),
            "verdict": TOO_SMALL if self.shortfall else None,
            "note": self.shortfall,
        }

    def unscored_rows(self) -> list[Row]:
        """The rows of a pair that is too small, so that a query for any metric finds it."""
        metrics = [f"top{k}_{metric}" for metric in METRICS for k in sorted({1, *self.study.top})]
        return [self.facts | {"metric": metric, "comparison": kind} for metric in metrics for kind in COMPARISONS]

    def score(self, home: pl.DataFrame, away: pl.DataFrame, names: dict[int, str]) -> tuple[list[Row], pl.DataFrame]:
        """The rows of `results` and of `group_results`, from the predictions for each side."""
        ranked = rank_of_truth(self.known(self.away), away)
        scores = Scores(rank_of_truth(self.known(self.home), home), ranked, self.trained, self.study)
        rows = []
        for figures in scores.rows():
            top, _, metric = figures["metric"].partition("_")
            row = self.facts | figures
            row["all_photos"] = (ranked["rank"] <= int(top.removeprefix("top"))).sum() / len(self.away)
            if "worst_group" in row and metric not in LAYER_GROUPS:
                row["worst_group"] = names[int(row["worst_group"])]
            rows.append(row | self._judge(row))
        species = scores.by_group("label").with_columns(
            pl.col("value").cast(pl.Int64).replace_strict(names, return_dtype=pl.String), kind=pl.lit("species")
        )
        layers = (scores.by_group(kind).with_columns(kind=pl.lit(kind)) for kind in LAYER_GROUPS.values())
        return rows, pl.concat([species, *layers])

    def challenge_rows(self, home: pl.DataFrame, away: pl.DataFrame) -> list[Row]:
        """GeoLifeCLEF's two metrics, in which a species that was not trained on is a miss."""
        before, after = of_predictions(self.home, home), of_predictions(self.away, away)
        pairs = {"glc_adaptive30": (before.adaptive, after.adaptive), "glc_top30": (before.top, after.top)}
        return [
            self.facts
            | {"metric": metric, "comparison": "paper", "in_domain": first, "shifted": second, "all_photos": second}
            | {"diff": second - first if self.shifts else None, "set_size": after.set_size}
            for metric, (first, second) in pairs.items()
        ]

    def _judge(self, row: Row) -> Row:
        if not self.shifts:
            return dict.fromkeys(["diff", "diff_low", "diff_high", "mix", "appearance"])
        if "diff" not in row:
            return {"note": "no group of this kind has photos in both test sets"}
        return {"verdict": verdict(row["diff"], row["jsd"]), "inconclusive": row["diff_low"] <= 0 <= row["diff_high"]}

    def _unseen(self, partition: pl.DataFrame) -> pl.DataFrame:
        """A partition's test photos, less any observation that the model learnt from under another scheme."""
        learnt = self.learnt if self.study.leave_out_learnt else self.learnt.clear()
        return partition.filter(TEST).join(learnt, on="observation", how="anti", maintain_order="left")
