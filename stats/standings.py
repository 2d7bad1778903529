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
        bounds = {"low": np.where(gap < 0, self.low.clip(-1, 1), np.nan), "high": np.where(gap < 0, self.high, np.nan)}
        return {
            name: self.accuracy,
            f"{name}_gap": gap,
            **{f"{name}_{end}": pl.Series(values.clip(-1, 1), nan_to_null=True) for end, values in bounds.items()},
            f"{name}_significant": (gap < 0) & (self.high < 0) & self.can_judge,
        }


class Answers:
    """Whether each model is right on each of some photos, which have `observer_id`, `outing` and `label`."""

    def __init__(self, photos: pl.DataFrame, hits: Sequence[np.ndarray]) -> None:
        """`hits` has an array for each model, of its seeds by the photos."""
        self.photos, self.hits = photos, hits
        self.seeds = np.array([len(each) for each in hits])
        right = np.array([each.sum(axis=0, dtype=np.int16) for each in hits])
        self.shares = np.ascontiguousarray(right.T) / self.seeds
        self.accuracy = right.mean(axis=1) / self.seeds
        has_spread = np.maximum(self.seeds - 1, 1)
        # The variance of a model's mean over its seeds, and the part of it that single photos' luck explains.
        self.of_seeds = (
            np.array([np.count_nonzero(each, axis=1).var() for each in hits]) / len(photos) ** 2 / has_spread
        )
        squares = np.einsum("pm,pm->m", self.shares, self.shares) / len(photos)
        self.of_luck = np.maximum(self.accuracy - squares, 0) / has_spread / len(photos)

    def within(self, rows: np.ndarray) -> "Answers":
        return Answers(self.photos[rows], [each.take(rows, axis=1) for each in self.hits])

    def errors(self, less: int | None = None) -> Floats:
        """Of each accuracy from the choice of photos, or of its paired difference from one model's."""
        values = self.shares if less is None else self.shares - self.shares[:, [less]]
        sample = Sample([self.photos], [values], least=0 if less is None else -1)
        return sample.error(sample.mean(0))

    def reach(self, errors: Floats, other: "Answers", best: int, comparisons: int) -> Floats:
        """Half the interval of each model's difference from the best's accuracy on the other photos."""
        normal, ours, theirs = critical_value(comparisons), self.of_seeds, other.of_seeds[best]
        spread = ours**2 / np.maximum(self.seeds - 1, 1) + theirs**2 / max(other.seeds[best] - 1, 1)
        # Welch's degrees of freedom.
        freedom = np.divide((ours + theirs) ** 2, spread, out=np.ones(len(ours)), where=spread > 0)
        of_photos = np.maximum(errors**2 - self.of_luck - other.of_luck[best], 0)
        both = np.sqrt(normal**2 * of_photos + stdtrit(freedom, ndtr(normal)) ** 2 * (ours + theirs))
        return np.maximum(both, normal * errors)


def overall(answers: Answers, min_observers: int) -> Standing:
    """Any model might have come out best, so each interval allows for every pair of them."""
    best, pairs = int(answers.accuracy.argmax()), max(comb(len(answers.hits), 2), 1)
    gap, reach = answers.accuracy - answers.accuracy[best], answers.reach(answers.errors(best), answers, best, pairs)
    return Standing(answers.accuracy, gap - reach, gap + reach, effective_observers(answers.photos) >= min_observers)


def worst_group(answers: Answers, min_photos: int, min_observers: int) -> Standing | None:
    """Over the values of `study_group` that have enough photos and observers.

    A model trails the best only if its worst group is clearly below every one of the best's groups.
    """
    grouped = answers.photos.with_row_index().drop_nulls("study_group").group_by("study_group").agg("index")
    grouped = (
        grouped.filter(pl.col("index").list.len() >= min_photos).cast({"study_group": pl.String}).sort("study_group")
    )
    groups = {name: answers.within(rows.to_numpy()) for name, rows in zip(*grouped, strict=True)}
    if not (
        groups := {name: each for name, each in groups.items() if effective_observers(each.photos) >= min_observers}
    ):
        return None
    parts, models = list(groups.values()), np.arange(len(answers.hits))
    accuracies, alone = np.array([each.accuracy for each in parts]), np.array([each.errors() for each in parts])
    worst = accuracies.argmin(axis=0)
    best, comparisons = int(accuracies.min(axis=0).argmax()), max(comb(len(models), 2), 1) * len(parts)
    paired = {group: parts[group].errors(best) for group in set(worst)}

    def end(ours: int, theirs: int, sign: int) -> Floats:
        """Of the interval of each model's accuracy in one group less the best's in another."""
        errors = paired[ours] if ours == theirs else np.hypot(alone[ours], alone[theirs, best])
        reach = parts[ours].reach(errors, parts[theirs], best, comparisons)
        return accuracies[ours] - accuracies[theirs, best] + sign * reach

    every = range(len(parts))
    highs = {group: np.max([end(group, theirs, 1) for theirs in every], axis=0) for group in set(worst)}
    low = np.min([end(ours, worst[best], -1) for ours in every], axis=0)
    high, names = np.array([highs[worst[model]][model] for model in models]), list(groups)
    return Standing(accuracies.min(axis=0), low, high, True, [names[group] for group in worst])
