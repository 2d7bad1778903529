"""Every metric on two test sets, in both comparisons, with its intervals."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from divshift.config import StudyConfig
from divshift.stats.intervals import Estimate, Floats, Sample, critical_value

METRICS = ("obs", "spec", "wgt", "luc", "eco", "frequent", "common", "rare")
COMPARISONS = ("matched", "paper")
LAYER_GROUPS = {"luc": "land_use", "eco": "ecoregion"}
IN_DOMAIN = 0
SHIFTED = 1
SIDES = (IN_DOMAIN, SHIFTED)
# So many rows are few enough to stay in the processor's cache.
ROWS_AT_ONCE = 4096
NO_LABEL = -2  # No prediction lists it.

Row = dict[str, Any]
Figures = dict[str, NDArray[Any]]  # Each has a value for each K.


class Tally:
    """One test set's photos and hits in each group. A photo in no group has the number after the last."""

    def __init__(self, group: NDArray[np.intp], groups: int, hits: Floats) -> None:
        self.group = group
        self.hits = hits
        self.photos = np.bincount(group, minlength=groups + 1)[:groups].astype(float)
        right = np.column_stack([np.bincount(group, column, groups + 1)[:groups] for column in hits.T])
        self.accuracy = right / np.maximum(self.photos, 1)[:, None]

    @cached_property
    def residuals(self) -> Floats:
        with_no_group = np.pad(self.accuracy, ((0, 1), (0, 0)))
        return self.hits - with_no_group.take(self.group, axis=0)

    def photo_weights(self, weights: Floats) -> Floats:
        """Give what each photo counts for, if the groups that have photos count in proportion to these weights."""
        of_groups = _shares(weights * (self.photos > 0))
        of_a_photo = of_groups / np.maximum(self.photos, 1)
        with_no_group = np.append(of_a_photo, 0)
        return with_no_group[self.group]


@dataclass(frozen=True)
class Grouping:
    """The two test sets, tallied over the same groups."""

    values: pl.Series
    sides: Sequence[Tally]

    @property
    def shared(self) -> Floats:
        return (self.sides[IN_DOMAIN].photos * self.sides[SHIFTED].photos > 0).astype(float)


def rank_of_truth(photos: pl.DataFrame, predictions: pl.DataFrame) -> pl.DataFrame:
    """Add `rank`: 1 if the label is the first of a photo's `classes`, and null if it is none of them.

    Also add whether the photo was `answered` at all.
    """
    # The labels go to the lists, which are thirty times as large.
    labels = predictions.select("photo_id").join(
        photos.select("photo_id", "label"), on="photo_id", how="left", maintain_order="left"
    )
    lengths = predictions["classes"].list.len().fill_null(0).to_numpy().astype(np.intp)
    listed = predictions["classes"].filter(lengths > 0).explode().to_numpy() if lengths.any() else np.empty(0)
    truth = labels["label"].fill_null(NO_LABEL).to_numpy()
    ends = np.cumsum(lengths)
    ranks = np.zeros(len(labels), np.int32)
    for block in range(0, len(labels), ROWS_AT_ONCE):
        rows = slice(block, block + ROWS_AT_ONCE)
        start = ends[block] - lengths[block]
        stop = ends[rows][-1]
        is_truth = listed[start:stop] == np.repeat(truth[rows], lengths[rows])
        # They go backwards, so that a class listed twice keeps its first place.
        found = start + np.flatnonzero(is_truth)[::-1]
        owners = np.searchsorted(ends, found, side="right")
        ranks[owners] = found - ends[owners] + lengths[owners] + 1
    ranked = labels.select("photo_id", rank=pl.Series(ranks).replace(0, None), answered=pl.Series(lengths > 0))
    joined = photos.join(ranked, on="photo_id", how="left", maintain_order="left")
    return joined.with_columns(pl.col("answered").fill_null(False))


def hits(ranked: pl.DataFrame, top: Sequence[int]) -> Floats:
    """Give 1 for each photo and K if the truth is among the first K, and otherwise 0."""
    ranks = ranked["rank"].fill_null(max(top) + 1).to_numpy()
    return (ranks[:, None] <= np.array(top)).astype(float)


def bounded(name: str, value: Floats, error: Floats, least: int) -> Figures:
    """Give a figure and its 95% Wald interval.

    They are rounded, so that equal accuracies summed in another order differ by nothing.
    """
    reach = critical_value() * error
    ends = np.clip([value, value - reach, value + reach], least, 1).round(12)
    return dict(zip((name, f"{name}_low", f"{name}_high"), ends, strict=True))


class Scores:
    """Compares the test set of the partition that was trained on with the shifted one.

    Both have the columns of `rank_of_truth`, with `observer_id`, `outing`, `land_use` and `ecoregion`, and only labels
    that were trained on. With `two_models`, they are the same photos in the same order.
    """

    def __init__(
        self,
        in_domain: pl.DataFrame,
        shifted: pl.DataFrame,
        trained: pl.DataFrame,
        study: StudyConfig,
        pairs: int = 1,
        two_models: bool = False,
    ) -> None:
        """`pairs` is how many pairs of the bias a significant diff must allow for."""
        self.study = study
        self.top = sorted({1, *study.top})
        self.pairs = pairs
        self.sides = in_domain, shifted
        self.hits = [hits(side, self.top) for side in self.sides]
        self.sample = Sample(self.sides, self.hits)
        self.changes = Sample([shifted], [self.hits[SHIFTED] - self.hits[IN_DOMAIN]], least=-1) if two_models else None
        self.unanswered = [np.flatnonzero(~side["answered"].to_numpy()) for side in self.sides]
        self.groupings = {name: self._group(name) for name in ("label", *LAYER_GROUPS.values())}
        species = self.groupings["label"]
        counts = trained.group_by("label").len()
        self.trained = species.values.replace_strict(counts["label"], counts["len"]).to_numpy().astype(float)

    def rows(self) -> Iterator[Row]:
        """Give a row for each metric, K and comparison. One that has no photos to go on has no figures."""
        for metric, comparison in product(METRICS, COMPARISONS):
            grouping, weights = self._weights(metric, comparison)
            figures = self._figures(metric, comparison, grouping, weights)
            for index, k in enumerate(self.top):
                row = {name: values.tolist()[index] for name, values in figures.items()}
                if "shifted" in figures and metric != "obs":
                    row |= _worst(grouping, weights[SHIFTED], index)
                yield {"metric": f"top{k}_{metric}", "comparison": comparison, **row}

    def by_group(self, kind: str) -> pl.DataFrame:
        """Give each group's top-1 accuracy and size on both sides."""
        grouping = self.groupings[kind]
        columns = {"value": grouping.values.cast(pl.String)}
        names = ("in_domain_photos", "in_domain"), ("photos", "shifted")
        for tally, (size, accuracy) in zip(grouping.sides, names, strict=True):
            accuracies = np.where(tally.photos > 0, tally.accuracy[:, 0], np.nan)
            columns |= {size: pl.Series(tally.photos).cast(pl.Int64), accuracy: pl.Series(accuracies, nan_to_null=True)}
        return pl.DataFrame(columns)

    def _group(self, column: str) -> Grouping:
        values = pl.concat([side[column] for side in self.sides]).drop_nulls().unique().sort()
        codes = values.to_frame().with_row_index("group")
        tallies = []
        for side, side_hits in zip(self.sides, self.hits, strict=True):
            group = side.select(column).join(codes, on=column, how="left", maintain_order="left")["group"]
            tallies.append(Tally(group.fill_null(len(values)).to_numpy().astype(np.intp), len(values), side_hits))
        return Grouping(values, tallies)

    def _weights(self, metric: str, comparison: str) -> tuple[Grouping, list[Floats]]:
        """Give the groups that a metric averages over, and their weights on each side."""
        grouping = self.groupings[LAYER_GROUPS.get(metric, "label")]
        counted = grouping.shared if comparison == "matched" else np.ones(len(grouping.values))
        if metric == "obs":
            return grouping, [counted * tally.photos for tally in grouping.sides]
        if (metric, comparison) == ("wgt", "paper"):
            return grouping, [1 / np.maximum(tally.photos, 1) for tally in grouping.sides]
        rare = self.trained < self.study.rare_under
        frequent = self.trained > self.study.frequent_over
        by_species = {"wgt": 1 / self.trained, "rare": rare, "frequent": frequent, "common": ~rare & ~frequent}
        return grouping, [by_species.get(metric, 1) * counted] * 2

    def _figures(self, metric: str, comparison: str, grouping: Grouping, group_weights: list[Floats]) -> Figures:
        weights = [tally.photo_weights(each) for tally, each in zip(grouping.sides, group_weights, strict=True)]
        figures = Figures()
        estimates = []
        for side, name in zip(SIDES, ("in_domain", "shifted"), strict=True):
            if weights[side].any():
                estimate = self._estimate(side, weights[side], None if metric == "obs" else grouping)
                estimates.append(estimate)
                figures |= bounded(name, estimate.value, self.sample.error(estimate), least=0)
        if len(estimates) < len(SIDES):
            return figures
        diff = (estimates[SHIFTED].value - estimates[IN_DOMAIN].value).round(12)
        if self.changes:
            change = self.changes.mean(0, weights[SHIFTED])
            return figures | self._judge(diff, diff, self.changes.error(change), weights)
        if (metric, comparison) == ("obs", "matched"):
            figures |= self._split_diff(diff, weights)
            estimates = self._without_matching_bias() or estimates
        centre = estimates[SHIFTED].value - estimates[IN_DOMAIN].value
        error = self.sample.error(estimates[SHIFTED], estimates[IN_DOMAIN])
        return figures | self._judge(diff, centre, error, weights)

    def _estimate(self, side: int, weights: Floats, grouping: Grouping | None = None) -> Estimate:
        if grouping is None:
            return self.sample.mean(side, weights)
        return self.sample.estimate(side, weights, grouping.sides[side].residuals)

    def _judge(self, diff: Floats, centre: Floats, error: Floats, weights: list[Floats]) -> Figures:
        """Give a diff's own interval, and the one that allows for all of its bias's pairs."""
        # An unanswered photo counts as wrong, and might have been right.
        down = weights[IN_DOMAIN][self.unanswered[IN_DOMAIN]].sum()
        up = weights[SHIFTED][self.unanswered[SHIFTED]].sum()

        def ends(comparisons: int) -> Floats:
            reach = critical_value(comparisons) * error
            lower = (centre - reach - down).clip(-1, diff)
            upper = (centre + reach + up).clip(diff, 1)
            return np.array([lower, upper]).round(12)

        low, high = ends(1)
        lowest, highest = ends(self.pairs)
        judged = {"inconclusive": (low <= 0) & (high >= 0), "significant": (lowest > 0) | (highest < 0)}
        simultaneous = {"simultaneous_low": lowest, "simultaneous_high": highest}
        return {"diff": diff, "diff_low": low, "diff_high": high, **simultaneous, **judged}

    def _split_diff(self, diff: Floats, weights: list[Floats]) -> Figures:
        """Split a diff into `mix` and `appearance` (Kitagawa's decomposition), and name the larger if that is clear.

        The mix is the change that the in-domain accuracies would give under the shifted mix of species.
        """
        species = self.groupings["label"]
        remixed = species.sides[IN_DOMAIN].photo_weights(species.sides[SHIFTED].photos)
        mix = ((remixed - weights[IN_DOMAIN]) @ self.hits[IN_DOMAIN]).round(12)
        # Appearance less mix is the difference of these two estimates.
        shifted = self._estimate(SHIFTED, weights[SHIFTED])
        in_domain = self._estimate(IN_DOMAIN, 2 * remixed - weights[IN_DOMAIN])
        lead = (diff - 2 * mix) * np.sign(diff)
        reach = critical_value() * self.sample.error(shifted, in_domain)
        all_answered = sum(map(len, self.unanswered)) == 0
        told = (np.abs(lead) > reach) & all_answered
        cause = np.where(lead > 0, "appearance", "mix").astype(object)
        cause[~told] = None
        return {"mix": mix, "appearance": diff - mix, "cause": cause}

    def _without_matching_bias(self) -> list[Estimate] | None:
        """Give the two Obs estimates on which the matched interval is centred.

        A small test set holds each of its rare species once, which is more than their share, and they are the
        hard ones. Leaving out the species that a side saw on one outing only undoes that (Good-Turing).
        """
        species = self.groupings["label"]
        estimates = []
        for side, tally in enumerate(species.sides):
            outings = self.sides[side].group_by("label").agg(repeated=pl.col("outing").min() != pl.col("outing").max())
            seen_again = outings.filter("repeated")["label"]
            repeated = species.values.is_in(seen_again.implode()).to_numpy() * species.shared
            if not repeated.any():
                return None
            estimates.append(self._estimate(side, tally.photo_weights(tally.photos * repeated)))
        return estimates


def verdict(diff: float, distance: float) -> str:
    """Name the sign of the change in accuracy, and whether it is larger than the change in species."""
    if diff == 0:
        return "none"
    strength = "strong" if abs(diff) > distance else "weak"
    sign = "positive" if diff > 0 else "negative"
    return f"{strength} {sign}"


def _shares(amounts: Floats) -> Floats:
    return amounts / (amounts.sum() or 1)


def _worst(grouping: Grouping, weights: Floats, index: int) -> Row:
    """Find the least accurate group on the shifted side, and of those that tie, the largest."""
    tally = grouping.sides[SHIFTED]
    counted = np.flatnonzero((weights > 0) & (tally.photos > 0))
    worst_first = np.lexsort((-tally.photos[counted], tally.accuracy[counted, index]))
    worst = int(counted[worst_first[0]])
    return {
        "worst_group": str(grouping.values[worst]),
        "worst_accuracy": float(tally.accuracy[worst, index]),
        "worst_photos": int(tally.photos[worst]),
    }
