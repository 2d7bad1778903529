"""Leaves out the test photos that a model has as good as seen."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl
from scipy.spatial import KDTree

from divshift.config import StudyConfig
from divshift.earth.space import COORDINATES, RADIUS_M, in_space
from divshift.errors import InputError
from divshift.photos import checksums
from divshift.query.database import Database
from divshift.stats.intervals import Floats

SAME_SUBJECT = ["observer_id", "species_id"]
SLACK_M = 1e-3  # With it, a twin at exactly the limit is within reach.


@dataclass(frozen=True)
class Unseen:
    """The photos to score, and the number `left_out`. Those are of a learnt observation, or `copies` or `revisits`."""

    photos: pl.DataFrame
    left_out: int = 0
    copies: int = 0
    revisits: int = 0


@dataclass
class Twins:
    """Finds the twins in one release. A shared one has checksums and a table of revisits, but no coordinates."""

    database: Database
    study: StudyConfig
    photo_size: str
    by_bytes: bool

    def unseen(self, test: pl.DataFrame, learnt: pl.DataFrame) -> Unseen:
        return unseen(test, learnt, self.copies, self.study, self._pairs)

    @cached_property
    def copies(self) -> pl.DataFrame:
        if not self.by_bytes:
            return pl.DataFrame(schema=checksums.SCHEMA)
        if self.database.release.is_shared:
            known = self.database.frame("SELECT photo_id, checksum FROM photos WHERE checksum IS NOT NULL")
        else:
            known = checksums.read_checksums(self.database.release.store, self.photo_size)
        return checksums.with_copies(known)

    @cached_property
    def _pairs(self) -> pl.DataFrame | None:
        release = self.database.release
        if release.is_shared and self.study.twin_m != release.config().study.twin_m:
            raise InputError(f"{release.folder}: it has no coordinates, so study.twin_m is fixed. Leave that as it is.")
        return self.database.frame("FROM revisits") if release.is_shared else None


def unseen(
    test: pl.DataFrame,
    learnt: pl.DataFrame,
    copies: pl.DataFrame,
    study: StudyConfig,
    pairs: pl.DataFrame | None = None,
) -> Unseen:
    """Leave out the test photos of a learnt observation, then copies of a learnt photo, and then revisits.

    `copies` has the `checksum` of each `photo_id` whose bytes are another's too. `pairs` stand in for places.
    """
    if not study.leave_out_learnt:
        return Unseen(test)
    # A join's table is made of its right side, so the many learnt photos are always on the left.
    seen = learnt.select("observation").join(test, on="observation", how="semi")
    new = test.join(seen, on="observation", how="anti", maintain_order="left")
    copied = copies.join(learnt.select("photo_id").join(copies, on="photo_id"), on="checksum", how="semi")
    originals = new.join(copied, on="photo_id", how="anti", maintain_order="left")
    if pairs is None:
        revisits = _revisits(originals, learnt, study.twin_m)
    else:
        revisits = pairs.join(learnt, left_on="twin", right_on="observation", how="semi")
    kept = originals.join(revisits, on="observation", how="anti", maintain_order="left")
    return Unseen(
        kept, left_out=len(test) - len(kept), copies=len(new) - len(originals), revisits=len(originals) - len(kept)
    )


def _revisits(test: pl.DataFrame, learnt: pl.DataFrame, metres: float) -> pl.DataFrame:
    """Find the test observations that have a learnt one of the same observer and species within reach."""
    test, learnt = (each.select("observation", *SAME_SUBJECT, *COORDINATES).drop_nulls() for each in (test, learnt))
    learnt = learnt.join(test, on=SAME_SUBJECT, how="semi")
    subjects = learnt.select(SAME_SUBJECT).unique().with_row_index("subject")
    test, learnt = (each.join(subjects, on=SAME_SUBJECT).unique("observation") for each in (test, learnt))
    tree = KDTree(_in_space(learnt), balanced_tree=False, compact_nodes=False)
    distances, _ = tree.query(_in_space(test), distance_upper_bound=metres + SLACK_M)
    return test.filter(distances < np.inf)


def revisit_pairs(photos: pl.DataFrame, metres: float) -> pl.DataFrame:
    """Pair each `observation` with each `twin` of the same observer and species within reach."""
    rows = photos.select("observation", *SAME_SUBJECT, *COORDINATES).drop_nulls().unique("observation")
    rows = rows.with_columns(subject=pl.struct(SAME_SUBJECT).rank("dense")).filter(pl.col("subject").is_duplicated())
    tree = KDTree(_in_space(rows), balanced_tree=False, compact_nodes=False)
    close_rows = tree.query_pairs(metres + SLACK_M, output_type="ndarray")
    pairs = rows["observation"].to_numpy()[close_rows]
    both_ways = np.concatenate([pairs, pairs[:, ::-1]])
    return pl.DataFrame(both_ways, ["observation", "twin"], orient="row").sort(pl.all())


def _in_space(rows: pl.DataFrame) -> Floats:
    """Give metres from the Earth's centre on three axes, and a fourth that puts other subjects out of reach."""
    return np.column_stack([in_space(rows["longitude"], rows["latitude"]), rows["subject"].to_numpy() * RADIUS_M])
