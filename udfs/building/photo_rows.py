"""Turns the scanned rows of photos into the table `photos`."""

from collections import Counter

import polars as pl

from divshift.config import Filters
from divshift.udfs.sources.licences import licence

OWNER_COLUMNS = ["observation_uuid", "species_id", "split", "labelled"]


def with_owners(photos: pl.DataFrame, observations: pl.DataFrame) -> pl.DataFrame:
    """Keep the photos that belong to these observations, with their observation's columns."""
    return photos.join(observations, on="observation_uuid", how="inner")


def distinct_and_licensed(rows: pl.DataFrame, filters: Filters) -> tuple[pl.DataFrame, Counter[str]]:
    """Keep one row for each photo with a wanted licence. `rows` has all the rows of its photos, with their owners."""
    is_repeated = rows["photo_id"].is_duplicated()
    own = [name for name in rows.columns if name not in OWNER_COLUMNS]
    contested = pl.struct("species_id", "split").n_unique().over("photo_id") > 1
    firsts = (
        rows.filter(is_repeated)
        .with_columns(contested=contested)
        .sort(~pl.col("labelled"), "observation_uuid", *own)
        .unique("photo_id", keep="first")
    )
    distinct = pl.concat([rows.filter(~is_repeated).with_columns(contested=False), firsts])
    kept = distinct
    if filters.licenses is not None:
        wanted = [code for code in map(licence, filters.licenses) if code]
        kept = distinct.filter(pl.col("license").is_in(wanted))
    counts = Counter(repeated=len(rows) - len(distinct), license=len(distinct) - len(kept), kept=len(kept))
    return kept.drop("split", "labelled"), counts
