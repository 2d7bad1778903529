"""Stand-ins for the ids in a shared store.

A table's ids are what its owner typed, or hashes of a place, a name or an address, which guessing can undo.
The stand-ins are drawn at random, and nothing is kept by which to get back from them.
"""

from dataclasses import dataclass
from typing import Self

import duckdb
import numpy as np
import polars as pl

from divshift.config import Photos
from divshift.photos.statuses import Status
from divshift.query.database import Database
from divshift.query.partitions import OBSERVATION_NUMBER

# It is on no list of hosts, so nothing ever asks for it.
WITHHELD_ADDRESS = "https://withheld.invalid/"


@dataclass(frozen=True)
class Aliases:
    """For each column of ids, this holds a frame of the `old` values that are replaced and their `new` ones."""

    by_column: dict[str, pl.DataFrame]

    @classmethod
    def of(cls, database: Database, photos: Photos) -> Self:
        if database.release.is_open_data:  # Its ids are iNaturalist's own, and as public as its photos.
            return cls({})
        observations = _drawn(database, "observation_uuid FROM observations").with_columns(
            new=pl.format("shared:{}", "new")
        )
        numbers = observations.select(_numbers(observations["old"]), _numbers(observations["new"]))
        return cls(
            {
                "observation_uuid": observations,
                "observer_id": _drawn(database, "observer_id FROM observations"),
                "outing": _drawn(database, "outing FROM observations"),
                "observation": numbers,
                "twin": numbers,
                # A model of places has an observation's number in place of a photo's.
                "photo_id": pl.concat([numbers, _of_withheld_photos(database, photos)]),
            }
        )

    def apply(self, rows: pl.DataFrame) -> pl.DataFrame:
        if "url" in rows.columns and self.by_column:
            is_withheld = pl.col("photo_id").is_in(self.by_column["photo_id"]["old"].implode())
            rows = rows.with_columns(
                url=pl.when(is_withheld).then(pl.lit(WITHHELD_ADDRESS)).otherwise("url"),
                attribution=pl.when(~is_withheld).then("attribution"),
            )
        own = {name: ids for name, ids in self.by_column.items() if name in rows.columns}
        return rows.with_columns(pl.col(name).replace(ids["old"], ids["new"]) for name, ids in own.items())


def _drawn(database: Database, values: str, parameters: tuple[object, ...] = ()) -> pl.DataFrame:
    """Number the distinct values of a query's one column in a random order, which has no seed."""
    old = database.frame(f"SELECT DISTINCT {values}", parameters).to_series().drop_nulls()
    return pl.DataFrame({"old": old, "new": np.random.default_rng().permutation(len(old)) + 1})


def _numbers(ids: pl.Series) -> pl.Series:
    with duckdb.connect() as connection:
        rows = connection.from_arrow(ids.to_frame("observation_uuid").to_arrow())
        return pl.Series(ids.name, rows.project(OBSERVATION_NUMBER).to_arrow_table().column(0))


def _of_withheld_photos(database: Database, photos: Photos) -> pl.DataFrame:
    """Find the photos that are not iNaturalist's, were not fetched and are on no listed host."""
    if "url" not in database.frame("FROM photos LIMIT 0").columns:
        return pl.DataFrame(schema={"old": pl.Int64, "new": pl.Int64})
    withheld = f"""
        photo_id FROM photos ANTI JOIN (FROM downloads WHERE status = '{Status.OK}') USING (photo_id)
        WHERE extension IS NULL AND NOT list_contains(?::VARCHAR[], lower(split_part(url, '/', 3)))
    """
    drawn = _drawn(database, withheld, ([host.lower() for host in photos.hosts],))
    return drawn.with_columns(-pl.col("new"))  # No real photo has such an id.
