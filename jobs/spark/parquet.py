"""A store's tables as Spark DataFrames."""

import polars as pl
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.pandas.types import from_arrow_type
from pyspark.sql.types import StringType, StructType
from upath import UPath

from divshift.io import files
from divshift.query import catalog
from divshift.store import Release, own_files
from divshift.store.schemas import SHARED


def read(spark: SparkSession, folder: UPath, partitioned_by: str | None = None, evolved: bool = False) -> DataFrame:
    """Given the schema, Spark runs no job to find it, and leaves a region called 06 as text."""
    schema = StructType()
    for field in pl.DataFrame(schema=SHARED[folder.name]).to_arrow().schema if evolved else _stored_schema(folder):
        # Spark 3.5 does not know Polars' kind of list.
        kind = pa.list_(field.type.value_type) if pa.types.is_large_list(field.type) else field.type
        schema.add(field.name, from_arrow_type(kind))
    if partitioned_by:
        schema.add(partitioned_by, StringType())
    reader = spark.read.schema(schema).options(basePath=files.spark_url(folder), recursiveFileLookup=not partitioned_by)
    return reader.parquet(*map(files.spark_url, _paths(folder)))


def _paths(folder: UPath) -> list[UPath]:
    """Spark lists a folder far more quickly than it looks up each file, but it would read a user's files too."""
    holds_others = len(folder.fs.find(folder.path)) > len(own_files.below(folder))
    return own_files.parquet_files(folder) if holds_others else [folder]


def _stored_schema(folder: UPath) -> pa.Schema:
    return files.footer(own_files.parquet_files(folder)[0]).schema.to_arrow_schema()


def write(rows: DataFrame, folder: UPath, *partitioned_by: str) -> None:
    rows.write.parquet(files.spark_url(folder), partitionBy=list(partitioned_by), compression="snappy")


def release_tables(spark: SparkSession, release: Release, *names: str) -> dict[str, DataFrame]:
    """The named tables and views of a release, or all of them."""
    stored = release.tables
    views = catalog.views(release, "spark")

    def frame(name: str) -> DataFrame:
        if name in stored:
            return read(spark, stored[name].folder, stored[name].partitioned_by, stored[name].evolved)
        return spark.sql(views[name], None, **{each: frame(each) for each in stored if f"{{{each}}}" in views[name]})

    return {name: frame(name) for name in names or (*stored, *views)}
