"""Every metric of one model on two test sets, in both comparisons."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import polars as pl

from divshift.config import Study
from divshift.stats.bootstrap import Estimate, Floats, Tally, intervals

METRICS = ("obs", "spec", "wgt", "luc", "eco", "frequent", "common", "rare")
COMPARISONS = ("matched", "paper")
LAYER_GROUPS = {"luc": "land_use", "eco": "ecoregion"}
# Few enough to stay in the processor's cache.
ROWS_AT_ONCE = 4096

Row = dict[str, Any]


@dataclass(frozen=True)
class Grouping:
    """The two test sets, tallied over the same groups."""

    values: pl.Series
    home: Tally
    away: Tally

    @property
    def shared(self) -> Floats:
        return ((self.home.photos > 0) & (self.away.photos > 0)).astype(float)


def rank_of_truth(photos: pl.DataFrame, predictions: pl.DataFrame) -> pl.DataFrame:
    """Add `rank`: 1 if the label is the first of a photo's `classes`, and null if it is none of them."""
    # The labels go to the lists, which are thirty times as large.
    labels = predictions.select("photo_id").join(
        photos.select("photo_id", "label"), on="photo_id", how="left", maintain_order="left"
    )
    lengths = predictions["classes"].list.len().fill_null(0).to_numpy().astype(np.intp)
    listed = predictions["classes"].filter(lengths > 0).explode().to_numpy() if lengths.any() else np.empty(0)
    truth, ends, ranks = labels["label"].fill_null(-2).to_numpy(), np.cumsum(lengths), np.zeros(len(labels), np.int32)
    for block in range(0, len(labels), ROWS_AT_ONCE):
        rows = slice(block, block + ROWS_AT_ONCE)
        start, stop = ends[block] - lengths[block], ends[rows][-1]
        # Backwards, so that a class listed twice keeps its first place.
        found = start + np.flatnonzero(listed[start:stop] == np.repeat(truth[rows], lengths[rows]))[::-1]
        owners = np.searchsorted(ends, found, side="right")
        ranks[owners] = found - ends[owners] + lengths[owners] + 1
    ranked = labels.select("photo_id", rank=pl.Series(ranks).replace(0, None))
    return photos.join(ranked, on="photo_id", how="left", maintain_order="left")


class Scores:
    """`home` is the test set of the partition that was trained on, and `away` is the shifted one.

    Both have `label`, `outing`, `land_use`, `ecoregion` and `rank`, and only labels that were trained on.
    """

    def __init__(self, home: pl.DataFrame, away: pl.DataFrame, trained: pl.DataFrame, study: Study) -> None:
        self.study, self.top = study, sorted({1, *study.top})
        self.groupings = {name: self._group(home, away, name) for name in ("label", *LAYER_GROUPS.values())}
        species = self.groupings["label"]
        counts = trained.group_by("label").len()
        self.trained = species.values.replace_strict(counts["label"], counts["len"]).to_numpy().astype(float)
        shared = pl.col("label").is_in(species.values.filter(species.shared > 0).implode())
        self.whole = {}
        for comparison, kept in (("paper", pl.lit(True)), ("matched", shared)):
            whole = pl.when(kept).then(0).alias("whole")
            self.whole[comparison] = self._group(home.with_columns(whole), away.with_columns(whole), "whole")

    def rows(self) -> Iterator[Row]:
        """A row for each metric, K and comparison. One that has no photos to go on has no figures."""
        cases = list(product(METRICS, COMPARISONS))
        estimates = {(case, name): each for case in cases for name, each in self._estimates(*case).items() if each}
        figures: dict[tuple[str, str], dict[str, Floats]] = {case: {} for case in cases}
        for ((case, name), estimate), ends in zip(estimates.items(), intervals([*estimates.values()]), strict=True):
            low, high = np.clip(ends, -1 if name == "diff" else 0, 1)
            # Rounded, so that equal accuracies summed in another order differ by nothing.
            rounded = np.round([estimate.value, low, high], 12)
            figures[case] |= zip((name, f"{name}_low", f"{name}_high"), rounded, strict=True)
        if "diff" in (matched := figures["obs", "matched"]):
            matched |= self._split_diff() | self._allow_for_matching(matched)
        for case in cases:
            yield from self._rows(*case, figures[case])

    def by_group(self, kind: str) -> pl.DataFrame:
        """Each group's top-1 accuracy and size on both sides."""
        grouping = self.groupings[kind]
        columns = {"value": grouping.values.cast(pl.String)}
        for tally, size, accuracy in (
            (grouping.home, "in_domain_photos", "in_domain"),
            (grouping.away, "photos", "shifted"),
        ):
            columns[size] = pl.Series(tally.photos).cast(pl.Int64)
            columns[accuracy] = pl.Series(np.where(tally.photos > 0, tally.accuracy[:, 0], np.nan), nan_to_null=True)
        return pl.DataFrame(columns)

    def _group(self, home: pl.DataFrame, away: pl.DataFrame, column: str) -> Grouping:
        values = pl.concat([home[column], away[column]]).drop_nulls().unique().sort()
        codes = values.to_frame().with_row_index("group")
        sides = (side.select(column, "outing", "rank").join(codes, on=column) for side in (home, away))
        return Grouping(values, *(Tally(side, len(values), self.top) for side in sides))

    def _weights(self, metric: str, comparison: str) -> tuple[Grouping, Floats, Floats]:
        """The groups that a metric averages over, and their weights on each side."""
        grouping = self.whole[comparison] if metric == "obs" else self.groupings[LAYER_GROUPS.get(metric, "label")]
        if (metric, comparison) == ("wgt", "paper"):
            return grouping, 1 / np.maximum(grouping.home.photos, 1), 1 / np.maximum(grouping.away.photos, 1)
        rare, frequent = self.trained < self.study.rare_under, self.trained > self.study.frequent_over
        by_species = {"wgt": 1 / self.trained, "rare": rare, "frequent": frequent, "common": ~rare & ~frequent}
        weights = by_species.get(metric, 1) * (
            grouping.shared if comparison == "matched" else np.ones(len(grouping.values))
        )
        return grouping, weights, weights

    def _estimates(self, metric: str, comparison: str) -> dict[str, Estimate | None]:
        grouping, home_weights, away_weights = self._weights(metric, comparison)
        home, away = grouping.home, grouping.away
        before, after = home.estimate(home_weights, away), away.estimate(away_weights, home)
        diff = after - before if before and after else None
        return {"in_domain": home.estimate(home_weights), "shifted": away.estimate(away_weights), "diff": diff}

    def _rows(self, metric: str, comparison: str, figures: dict[str, Floats]) -> Iterator[Row]:
        grouping, _, away_weights = self._weights(metric, comparison)
        for index, k in enumerate(self.top):
            row = {name: float(values[index]) for name, values in figures.items()}
            worst = _worst(grouping, away_weights, index) if "shifted" in figures and metric != "obs" else {}
            yield {"metric": f"top{k}_{metric}", "comparison": comparison, **row, **worst}

    def _split_diff(self) -> dict[str, Floats]:
        """What the home accuracies would give under the away mix of species, and the rest."""
        species = self.groupings["label"]
        home_mix, away_mix = (_shares(side.photos * species.shared) for side in (species.home, species.away))
        return {
            "mix": (away_mix - home_mix) @ species.home.accuracy,
            "appearance": away_mix @ (species.away.accuracy - species.home.accuracy),
        }

    def _allow_for_matching(self, figures: dict[str, Floats]) -> dict[str, Floats]:
        """Move the interval of the matched Obs diff by the bias that matching gives it.

        A small test set holds each of its rare species once, which is more than their share, and they are the
        hard ones. Leaving out the species that a side saw on one outing only measures that (Good-Turing).
        """
        species, shifts = self.groupings["label"], []
        for side in (species.home, species.away):
            repeated = species.shared.copy()
            repeated[side.lone_groups] = 0
            if not repeated.any():
                return {}
            shifts.append((_shares(side.photos * repeated) - _shares(side.photos * species.shared)) @ side.accuracy)
        shift = shifts[1] - shifts[0]
        return {
            "diff_low": np.clip(figures["diff_low"] + shift, -1, figures["diff"]),
            "diff_high": np.clip(figures["diff_high"] + shift, figures["diff"], 1),
        }


def verdict(diff: float, distance: float) -> str:
    """The sign of the change in accuracy, and whether it is larger than the change in species."""
    if diff == 0:
        return "none"
    return f"{'strong' if abs(diff) > distance else 'weak'} {'positive' if diff > 0 else 'negative'}"


def _shares(amounts: Floats) -> Floats:
    return amounts / amounts.sum()


def _worst(grouping: Grouping, weights: Floats, index: int) -> Row:
    """The least accurate group on the shifted side, and of those that tie, the largest."""
    away = grouping.away
    counted = np.flatnonzero((weights > 0) & (away.photos > 0))
    worst = int(counted[np.lexsort((-away.photos[counted], away.accuracy[counted, index]))[0]])
    return {
        "worst_group": str(grouping.values[worst]),
        "worst_accuracy": float(away.accuracy[worst, index]),
        "worst_photos": int(away.photos[worst]),
    }
