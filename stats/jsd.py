"""The Jensen-Shannon distance between the species of two sets of photos."""

from itertools import pairwise
from typing import Literal

import numpy as np
import polars as pl
from numpy.typing import ArrayLike, NDArray
from scipy.spatial.distance import jensenshannon

PERMUTATIONS = 30

Over = Literal["shared", "first", "all"]


def jsd(first: ArrayLike, second: ArrayLike, over: Over = "shared") -> float | None:
    """Of two counts per species: over those that both hold, that the first holds, or that either does.

    None if one side has no photos of those species.
    """
    a, b = np.asarray(first, float), np.asarray(second, float)
    held = {"shared": (a > 0) & (b > 0), "first": a > 0, "all": (a > 0) | (b > 0)}[over]
    if not (a[held].any() and b[held].any()):
        return None
    with np.errstate(invalid="ignore"):  # Rounding can leave equal mixes a hair below zero, under a root.
        return float(np.nan_to_num(jensenshannon(a[held], b[held], base=2)))


def label_counts(first: pl.DataFrame, second: pl.DataFrame) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Photos per label on each side, lined up."""
    both = (
        first.group_by("label").len("a").join(second.group_by("label").len("b"), on="label", how="full", coalesce=True)
    )
    both = both.sort("label").fill_null(0)
    return both["a"].to_numpy(), both["b"].to_numpy()


def jsd_floor(first: pl.DataFrame, second: pl.DataFrame) -> float | None:
    """The mean JSD when the same outings are dealt to the two sides at random: what no shift looks like."""
    photos = pl.concat([first.select("outing", "label"), second.select("outing", "label")])
    # An outing's number is a hash. In that order, any stretch of them is a random deal. Its low bits carry the label.
    labels = photos["label"].unique().sort()
    codes, bits = photos["label"].replace_strict(labels, range(len(labels))).to_numpy(), len(labels).bit_length()
    ordered = np.sort(photos["outing"].to_numpy() >> bits << bits | codes)
    outings, codes = ordered >> bits, ordered & ((1 << bits) - 1)
    firsts = np.flatnonzero(np.diff(outings, prepend=outings[0] - 1))
    starts, borders = np.random.default_rng(0).choice(firsts, PERMUTATIONS), np.append(firsts, len(codes))
    laps, ends = np.divmod(starts + min(len(first), len(second)), len(codes))
    ends = borders[np.searchsorted(borders, ends)]
    cuts = np.unique([0, *starts, *ends, len(codes)])
    stretches = (np.bincount(codes[start:end], minlength=len(labels)) for start, end in pairwise([0, *cuts]))
    before = np.cumsum(list(stretches), axis=0)
    smaller = before[np.searchsorted(cuts, ends)] - before[np.searchsorted(cuts, starts)] + laps[:, None] * before[-1]
    found = [distance for each in smaller if (distance := jsd(before[-1] - each, each)) is not None]
    return float(np.mean(found)) if found else None
