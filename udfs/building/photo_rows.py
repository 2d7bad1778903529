"""From the scanned rows of photos to the table `photos`."""

from collections import Counter

import polars as pl

from divshift.config import Filters
from divshift.udfs.sources.licences import licence

OWNER_COLUMNS = ["observation_uuid", "species_id", "split", "labelled"]


def with_owners(photos: pl.DataFrame, observations: pl.DataFrame) -> pl.DataFrame:
    """The rows that belong to these observations."""
    return photos.join(observations, on="observation_uuid", how="inner")


def distinct_and_licensed(rows: pl.DataFrame, filters: Filters) -> tuple[pl.DataFrame, Counter[str]]:
    """One row for each photo. `rows` has all the rows of its photos, with their owners."""
    is_repeated, own = rows["photo_id"].is_duplicated(), [name for name in rows.columns if name not in OWNER_COLUMNS]
    contested = pl.struct("species_id", "split").n_unique().over("photo_id") > 1
    firsts = (
        rows.filter(is_repeated)
        .with_columns(contested=contested)
        .sort(~pl.col("labelled"), "observation_uuid", *own)
        .unique("photo_id", keep="first")
    )
    kept = distinct = pl.concat([rows.filter(~is_repeated).with_columns(contested=False), firsts])
    if filters.licenses is not None:
        kept = distinct.filter(pl.col("license").is_in([code for code in map(licence, filters.licenses) if code]))
    counts = Counter(repeated=len(rows) - len(distinct), license=len(distinct) - len(kept), kept=len(kept))
    return kept.drop("split", "labelled"), counts
