"""What `divshift.open` returns."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from divshift import catalog, sql
from divshift.errors import InputError, suggest
from divshift.store import Release

if TYPE_CHECKING:
    import polars as pl
    import pyarrow as pa
    from pyspark.sql import SparkSession

    from divshift.training.dataset import PhotoDataset


class Benchmark:
    """One release's tables, with the photos, runs and results that its store holds."""

    def __init__(self, release: Release) -> None:
        self.release = release

    def __repr__(self) -> str:
        return f"<DivShift release {self.release.name} in {self.release.store.root}>"

    @property
    def manifest(self) -> dict[str, Any]:
        return self.release.manifest

    @property
    def tables(self) -> list[str]:
        return sorted({*catalog.tables(self.release), *catalog.views(self.release)})

    def table(self, name: str) -> pa.Table:
        """A whole table, in memory."""
        if name not in self.tables:
            raise InputError(f"{self.release.folder}: there is no table {name}. {suggest(name, self.tables)}")
        return self.sql(f"FROM {name}")

    def sql(self, query: str, parameters: Sequence[Any] = ()) -> pa.Table:
        """The result of a DuckDB query. Each `?` in it stands for one of the parameters."""
        with sql.connect(self.release, query) as connection, sql.query_errors():
            return connection.sql(query, params=list(parameters) or None).to_arrow_table()

    def frame(self, query: str, parameters: Sequence[Any] = ()) -> pl.DataFrame:
        """The same as `sql`, as a Polars frame."""
        import polars as pl

        return pl.DataFrame(self.sql(query, parameters))

    def register(self, spark: SparkSession, prefix: str = "") -> list[str]:
        """Make every table a temporary view of a Spark session, and return the views' names."""
        from divshift.jobs.parquet import release_tables

        frames = release_tables(spark, self.release)
        for name, frame in frames.items():
            frame.createOrReplaceTempView(prefix + name)
        return [prefix + name for name in frames]

    def dataset(
        self,
        partition: str,
        split: str = "train",
        transform: Callable[[Any], Any] | None = None,
        classes: Sequence[int] | None = None,
        overrides: Sequence[str] = (),
    ) -> PhotoDataset:
        """A PyTorch dataset of (image, target, photo_id). `transform` is given a PIL image."""
        from divshift.training.dataset import PhotoDataset

        return PhotoDataset(self, self.release.config(overrides), partition, split, transform, classes)
