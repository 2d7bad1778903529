"""The Jensen-Shannon distance between the species of two sets of photos."""

from itertools import pairwise
from typing import Literal

import numpy as np
import polars as pl
from numpy.typing import ArrayLike, NDArray
from scipy.spatial.distance import jensenshannon

PERMUTATIONS = 30

Integers = NDArray[np.int64]
Over = Literal["shared", "first", "all"]


def jsd(first: ArrayLike, second: ArrayLike, over: Over = "shared") -> float | None:
    """Give the distance between two counts of photos per species.

    It is over the species that both hold, that the first holds, or that either does. It is None if one side has no
    photos of those species.
    """
    a = np.asarray(first, float)
    b = np.asarray(second, float)
    held = {"shared": (a > 0) & (b > 0), "first": a > 0, "all": (a > 0) | (b > 0)}[over]
    if not (a[held].any() and b[held].any()):
        return None
    with np.errstate(invalid="ignore"):  # Rounding can leave equal mixes a hair below zero, under a root.
        return float(np.nan_to_num(jensenshannon(a[held], b[held], base=2)))


def label_counts(first: pl.DataFrame, second: pl.DataFrame) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Count the photos of each label on each side, in the same order of labels."""
    in_first = first.group_by("label").len("a")
    in_second = second.group_by("label").len("b")
    both = in_first.join(in_second, on="label", how="full", coalesce=True)
    both = both.sort("label").fill_null(0)
    return both["a"].to_numpy(), both["b"].to_numpy()


def jsd_floor(first: pl.DataFrame, second: pl.DataFrame) -> float | None:
    """Give the JSD that no shift would show, by random permutation.

    It is the mean over several deals of the same outings to the two sides at random.
    """
    photos = pl.concat([first.select("outing", "label"), second.select("outing", "label")])
    labels = photos["label"].unique().sort()
    outings, codes = _in_order_of_outing(photos, labels)
    starts, ends, laps = _random_stretches(outings, min(len(first), len(second)))

    # The photos of each label are counted once, up to every place at which a stretch starts or ends.
    cuts = np.unique([0, *starts, *ends, len(codes)])
    between_cuts = [np.bincount(codes[start:end], minlength=len(labels)) for start, end in pairwise([0, *cuts])]
    before_cut = np.cumsum(between_cuts, axis=0)
    totals = before_cut[-1]
    before_start = before_cut[np.searchsorted(cuts, starts)]
    before_end = before_cut[np.searchsorted(cuts, ends)]
    smaller_sides = before_end - before_start + laps[:, None] * totals

    distances = [jsd(totals - smaller, smaller) for smaller in smaller_sides]
    found = [distance for distance in distances if distance is not None]
    return float(np.mean(found)) if found else None


def _in_order_of_outing(photos: pl.DataFrame, labels: pl.Series) -> tuple[Integers, Integers]:
    """Give each photo's outing and its place among the labels, sorted by outing.

    An outing's number is a hash, so any stretch of this order is a random deal.
    """
    codes = photos["label"].replace_strict(labels, range(len(labels))).to_numpy()
    # The label takes the place of the hash's low bits, so that one sort of integers orders both.
    label_bits = len(labels).bit_length()
    label_mask = (1 << label_bits) - 1
    outings = photos["outing"].to_numpy() >> label_bits
    packed = np.sort((outings << label_bits) | codes)
    return packed >> label_bits, packed & label_mask


def _random_stretches(outings: Integers, photos: int) -> tuple[Integers, Integers, Integers]:
    """Draw stretches of whole outings that hold at least so many photos.

    This gives their starts, their ends, and 1 for each that runs past the last photo and on from the first.
    """
    outing_starts = np.flatnonzero(np.diff(outings, prepend=outings[0] - 1))
    starts = np.random.default_rng(0).choice(outing_starts, PERMUTATIONS)
    laps, exact_ends = np.divmod(starts + photos, len(outings))
    borders = np.append(outing_starts, len(outings))
    ends = borders[np.searchsorted(borders, exact_ends)]
    return starts, ends, laps
