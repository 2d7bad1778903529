"""Leaves out the test photos that a model has as good as seen."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy.spatial import KDTree

from divshift.config import StudyConfig
from divshift.earth.space import RADIUS_M, in_space
from divshift.stats.intervals import Floats

SAME_SUBJECT = ["observer_id", "species_id"]
PLACE = ["latitude", "longitude"]


@dataclass(frozen=True)
class Unseen:
    """The photos to score, and the number `left_out`. Those are of a learnt observation, or `copies` or `revisits`."""

    photos: pl.DataFrame
    left_out: int = 0
    copies: int = 0
    revisits: int = 0


def unseen(test: pl.DataFrame, learnt: pl.DataFrame, copies: pl.DataFrame, study: StudyConfig) -> Unseen:
    """`copies` has the `checksum` of each `photo_id` whose bytes are another's too."""
    if not study.leave_out_learnt:
        return Unseen(test)
    # A join's table is made of its right side, so the many learnt photos are always on the left.
    seen = learnt.select("observation").join(test, on="observation", how="semi")
    new = test.join(seen, on="observation", how="anti", maintain_order="left")
    copied = copies.join(learnt.select("photo_id").join(copies, on="photo_id"), on="checksum", how="semi")
    originals = new.join(copied, on="photo_id", how="anti", maintain_order="left")
    kept = originals.join(
        _revisits(originals, learnt, study.twin_m), on="observation", how="anti", maintain_order="left"
    )
    return Unseen(kept, len(test) - len(kept), len(new) - len(originals), len(originals) - len(kept))


def _revisits(test: pl.DataFrame, learnt: pl.DataFrame, metres: float) -> pl.DataFrame:
    """The test observations with a learnt one of the same observer and species within reach."""
    test, learnt = (each.select("observation", *SAME_SUBJECT, *PLACE).drop_nulls() for each in (test, learnt))
    learnt = learnt.join(test, on=SAME_SUBJECT, how="semi")
    subjects = learnt.select(SAME_SUBJECT).unique().with_row_index("subject")
    test, learnt = (each.join(subjects, on=SAME_SUBJECT).unique("observation") for each in (test, learnt))
    tree = KDTree(_in_space(learnt), balanced_tree=False, compact_nodes=False)
    return test.filter(tree.query(_in_space(test), distance_upper_bound=metres + 1e-3)[0] < np.inf)


def _in_space(rows: pl.DataFrame) -> Floats:
    """Metres from the Earth's centre, and a fourth axis that puts other subjects out of reach."""
    return np.column_stack([in_space(rows["longitude"], rows["latitude"]), rows["subject"].to_numpy() * RADIUS_M])
