"""Writes a release's table of photos."""

from collections import Counter

import polars as pl
from pyspark.sql import SparkSession

from divshift.config import Filters
from divshift.io import files
from divshift.jobs.building.locating import Located
from divshift.jobs.building.observations import of_common_species
from divshift.jobs.building.scanning import Scan
from divshift.jobs.spark.frames import Shuffle, add_counts, read_frames
from divshift.jobs.spark.tasks import spark_step
from divshift.store import Draft, own_files
from divshift.udfs.building import photo_rows
from divshift.udfs.building.writing import part_file, write_task


def write_photos(spark: SparkSession, scan: Scan, located: Located, filters: Filters, draft: Draft) -> dict[str, int]:
    """Returns what became of every row of the dump's photos."""

    def match(task: int, photos: pl.DataFrame) -> pl.DataFrame:
        owners = files.read_parquet(part_file(located.folder, task), photo_rows.OWNER_COLUMNS)
        return photo_rows.with_owners(photos, of_common_species(draft, owners))

    def write(task: int, rows: pl.DataFrame) -> Counter[str]:
        kept, counts = photo_rows.distinct_and_licensed(rows, filters)
        write_task(draft.table("photos"), kept, task)
        return counts

    read = scan.of("photos")
    assert own_files.count_rows(scan.folder / "photos") == read["scanned"], "the scan must be whole"
    with spark_step(spark, "Matching photos"):
        matched = located.by_uuid.regroup(match, read_frames(spark, scan.folder / "photos"))
        counts = add_counts(Shuffle.by_key("photo_id", located.by_uuid.tasks).regroup(write, matched))
    others = read["rows"] - read["malformed"] - counts.total()
    return {"malformed": read["malformed"], "observation_not_kept": others, **counts}
