"""Gathers the small pieces of a partitioned table, of which each of many tasks would otherwise leave a file."""

import polars as pl
from pyspark.sql import SparkSession

from divshift.jobs.spark.frames import Shuffle, read_frames
from divshift.jobs.spark.sizing import task_count
from divshift.store import own_files
from divshift.udfs.building.writing import PartitionedTable


def gather_small_files(spark: SparkSession, table: PartitionedTable) -> None:
    if rows := own_files.count_rows(table.small_pieces):
        shuffle = Shuffle.by_key(pl.struct("_value", "_round"), task_count(spark, rows))
        shuffle.regroup(table.write_gathered, read_frames(spark, table.small_pieces)).collect()
