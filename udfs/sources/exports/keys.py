"""Gives each record an `observation_uuid` that no different record has.

An id that is known to be global is trusted. Every other record carries some candidates through the scan, and takes
the first that never stands for two different rows of the whole source. The last is a hash of all its cells.
"""

from collections import Counter

import polars as pl

from divshift.io import files
from divshift.udfs.hashes import xxhash64
from divshift.udfs.sources.exports.portals import Portal
from divshift.udfs.sources.scan import CANDIDATES, ScanPlan

INATURALIST_ID = pl.col("occurrence_id").str.extract(r"inaturalist\.[a-z.]+/observations/(\d+)")
BY_ID, BY_OCCURRENCE_ID, BY_VALUES, BY_CELLS = CANDIDATES
SEPARATOR = "\x1f"


def global_keys(rows: pl.DataFrame, portal: Portal) -> pl.Series:
    provider = pl.col("provider").str.to_lowercase().replace("inat", "inaturalist") + ":"
    return rows.select(
        observation_uuid=pl.coalesce(
            "uuid",
            "inaturalist:" + INATURALIST_ID,
            "gbif:" + pl.col("gbif_id").cast(pl.String),
            provider.fill_null(portal.prefix) + pl.col("global_id"),
        )
    ).to_series()


def candidate_keys(rows: pl.DataFrame, said: pl.DataFrame, cells: pl.DataFrame, portal: Portal) -> pl.DataFrame:
    """`said` has the values that were read, which do not depend on how the file was saved. `cells` has all the rest."""
    by_values = _hashed(said)
    own = pl.col("occurrence_id")
    keys = {
        BY_ID: portal.local_prefix + pl.col("id"),
        BY_OCCURRENCE_ID: "record:" + own,
        BY_VALUES: pl.lit(by_values),
        BY_CELLS: pl.lit(_hashed(by_values.to_frame().hstack(cells.get_columns()))),
    }
    has_none = pl.col("observation_uuid").is_null()
    return rows.select(pl.when(has_none).then(key.str.to_lowercase()).alias(name) for name, key in keys.items())


def no_candidates(count: int) -> pl.DataFrame:
    return pl.DataFrame(schema=dict.fromkeys(CANDIDATES, pl.String)).clear(count)


def as_hashes(candidates: pl.DataFrame) -> pl.DataFrame:
    """Keep what `count_repeats` needs."""
    return candidates.drop_nulls(BY_CELLS).select(
        pl.when(pl.col(key).is_not_null()).then(pl.col(key).hash()) for key in CANDIDATES
    )


def count_repeats(plan: ScanPlan, shares: int, share: int) -> Counter[str]:
    """For each candidate, count the rows that have the value of a different row. A task takes a share of the values."""
    repeats = Counter[str]()
    for key in CANDIDATES[:-1]:
        frames = (files.read_parquet(path, [key, BY_CELLS]) for path in plan.raw_files("keys"))
        distinct = pl.concat(rows.filter(pl.col(key) % shares == share) for rows in frames).unique()
        repeats[key] = len(distinct) - distinct[key].n_unique()
    return repeats


def _hashed(rows: pl.DataFrame) -> pl.Series:
    cells = pl.all().cast(pl.String).str.strip_chars().fill_null("")
    joined = rows.select(pl.concat_str(cells, separator=SEPARATOR)).to_series()
    return ("row:" + xxhash64(joined).reinterpret(signed=False).cast(pl.String)).alias("_hash")
