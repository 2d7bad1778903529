"""Whether observers differ in how often they go out, by more than chance would make them."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy import special


@dataclass(frozen=True)
class Turnout:
    observers: int
    once: int  # Those who made one visit.
    most_visits: int  # Of any one.
    significant: bool


def tally_turnout(codes: pl.DataFrame) -> Counter[int]:
    """How many named observers made each number of visits."""
    visits = codes.filter("is_named").group_by("party").agg(pl.col("visit").n_unique())
    return Counter(dict(visits["visit"].value_counts().rows()))


def judge_turnout(tallies: Counter[int], alpha: float) -> Turnout:
    """Fisher's index of dispersion. Those who never went out are not seen, which only makes it more cautious."""
    if (count := tallies.total()) < 2:
        return Turnout(count, tallies[1], max(tallies, default=0), False)
    visits, observers = np.array(list(tallies.items()), float).T
    mean = np.average(visits, weights=observers)
    chance = special.chdtrc(count - 1, observers @ (visits - mean) ** 2 / mean)
    return Turnout(count, tallies[1], max(tallies), bool(chance < alpha))
