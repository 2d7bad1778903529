"""Ranks models on the same test photos, and says which of them trail the best by more than noise."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import comb
from typing import Any

import numpy as np
import polars as pl
from scipy.special import ndtr, stdtrit

from divshift.stats.intervals import Floats, Sample, critical_value, effective_observers


@dataclass(frozen=True)
class Standing:
    """Each array has a value for each model. `low` and `high` bound how far it is from the best."""

    accuracy: Floats
    low: Floats
    high: Floats
    can_judge: bool
    groups: list[str] | None = None  # Where the accuracy is each model's worst group's.

    def columns(self, name: str) -> dict[str, Any]:
        gap = (self.accuracy - self.accuracy.max()).round(12)
        trails = gap < 0
        low = np.where(trails, self.low.clip(-1, 1), np.nan)
        high = np.where(trails, self.high.clip(-1, 1), np.nan)
        return {
            name: self.accuracy,
            f"{name}_gap": gap,
            f"{name}_low": pl.Series(low, nan_to_null=True),
            f"{name}_high": pl.Series(high, nan_to_null=True),
            f"{name}_significant": trails & (self.high < 0) & self.can_judge,
        }


class Hits:
    """Says whether each model is right on each of some photos, which have `observer_id`, `outing` and `label`."""

    def __init__(self, photos: pl.DataFrame, hits: Sequence[np.ndarray]) -> None:
        """`hits` has an array for each model, of its seeds by the photos."""
        self.photos = photos
        self.hits = hits
        self.seeds = np.array([len(each) for each in hits])
        right = np.array([each.sum(axis=0, dtype=np.int16) for each in hits])
        self.shares = np.ascontiguousarray(right.T) / self.seeds
        self.accuracy = right.mean(axis=1) / self.seeds
        self.seed_freedom = np.maximum(self.seeds - 1, 1)
        # The variance of a model's mean over its seeds, and the part of it that single photos' luck explains.
        variance_of_counts = np.array([np.count_nonzero(each, axis=1).var() for each in hits])
        self.seed_variance = variance_of_counts / len(photos) ** 2 / self.seed_freedom
        squares = np.einsum("pm,pm->m", self.shares, self.shares) / len(photos)
        self.luck_variance = np.maximum(self.accuracy - squares, 0) / self.seed_freedom / len(photos)

    def within(self, rows: np.ndarray) -> "Hits":
        return Hits(self.photos[rows], [each.take(rows, axis=1) for each in self.hits])

    def errors(self, less: int | None = None) -> Floats:
        """Give the standard error that the choice of photos lends each accuracy, or its paired difference from one."""
        if less is None:
            sample = Sample([self.photos], [self.shares], least=0)
        else:
            sample = Sample([self.photos], [self.shares - self.shares[:, [less]]], least=-1)
        return sample.error(sample.mean(0))

    def reach(self, errors: Floats, other: "Hits", best: int, comparisons: int) -> Floats:
        """Give half the interval of each model's difference from the best's accuracy on the other photos.

        The photos' part of it is normal. The seeds' part is Student's t, with Welch's degrees of freedom.
        """
        ours = self.seed_variance
        theirs = other.seed_variance[best]
        spread = ours**2 / self.seed_freedom + theirs**2 / other.seed_freedom[best]
        freedom = np.divide((ours + theirs) ** 2, spread, out=np.ones(len(ours)), where=spread > 0)
        normal = critical_value(comparisons)
        student = stdtrit(freedom, ndtr(normal))
        photo_variance = np.maximum(errors**2 - self.luck_variance - other.luck_variance[best], 0)
        both = np.sqrt(normal**2 * photo_variance + student**2 * (ours + theirs))
        return np.maximum(both, normal * errors)


def overall(hits: Hits, min_observers: int) -> Standing:
    """Rank by accuracy. Any model might have come out best, so each interval allows for every pair of them."""
    best = int(hits.accuracy.argmax())
    gap = hits.accuracy - hits.accuracy[best]
    reach = hits.reach(hits.errors(best), hits, best, _pairs_of_models(hits))
    can_judge = effective_observers(hits.photos) >= min_observers
    return Standing(hits.accuracy, gap - reach, gap + reach, can_judge)


def worst_group(hits: Hits, min_photos: int, min_observers: int) -> Standing | None:
    """Rank by each model's worst value of `study_group`, among those that have enough photos and observers.

    A model trails the best only if its worst group is clearly below every one of the best's groups.
    """
    groups = _large_groups(hits, min_photos, min_observers)
    if not groups:
        return None
    names = list(groups)
    parts = list(groups.values())
    accuracies = np.array([each.accuracy for each in parts])  # It has a row for each group.
    worst = accuracies.argmin(axis=0)
    best = int(accuracies.min(axis=0).argmax())
    comparisons = _pairs_of_models(hits) * len(parts)
    alone = np.array([each.errors() for each in parts])
    paired = {group: parts[group].errors(best) for group in set(worst)}

    def end(ours: int, theirs: int, sign: int) -> Floats:
        """Give one end of the interval of each model's accuracy in one group less the best's in another."""
        errors = paired[ours] if ours == theirs else np.hypot(alone[ours], alone[theirs, best])
        reach = parts[ours].reach(errors, parts[theirs], best, comparisons)
        return accuracies[ours] - accuracies[theirs, best] + sign * reach

    every = range(len(parts))
    highs = {group: np.max([end(group, theirs, 1) for theirs in every], axis=0) for group in set(worst)}
    low = np.min([end(ours, worst[best], -1) for ours in every], axis=0)
    high = np.array([highs[group][model] for model, group in enumerate(worst)])
    return Standing(accuracies.min(axis=0), low, high, can_judge=True, groups=[names[group] for group in worst])


def _pairs_of_models(hits: Hits) -> int:
    return max(comb(len(hits.seeds), 2), 1)


def _large_groups(hits: Hits, min_photos: int, min_observers: int) -> dict[str, Hits]:
    grouped = hits.photos.with_row_index().drop_nulls("study_group").group_by("study_group").agg("index")
    grouped = grouped.filter(pl.col("index").list.len() >= min_photos)
    grouped = grouped.cast({"study_group": pl.String}).sort("study_group")
    groups = {name: hits.within(rows.to_numpy()) for name, rows in zip(*grouped, strict=True)}
    return {name: each for name, each in groups.items() if effective_observers(each.photos) >= min_observers}
