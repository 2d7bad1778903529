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
    most_visits: int  # Those of the keenest observer.
    significant: bool


def tally_turnout(codes: pl.DataFrame) -> Counter[int]:
    """Count the named observers who made each number of visits."""
    visits = codes.filter("is_named").group_by("party").agg(pl.col("visit").n_unique())
    return Counter(dict(visits["visit"].value_counts().rows()))


def judge_turnout(tallies: Counter[int], alpha: float) -> Turnout:
    """Test Fisher's index of dispersion. Those who never went out are not seen, which only makes it more cautious."""
    count = tallies.total()
    if count < 2:
        return Turnout(count, tallies[1], max(tallies, default=0), False)
    visits, observers = np.array(list(tallies.items()), float).T
    mean = np.average(visits, weights=observers)
    dispersion = observers @ (visits - mean) ** 2 / mean
    chance = special.chdtrc(count - 1, dispersion)
    return Turnout(count, tallies[1], max(tallies), bool(chance < alpha))
