"""What `divshift.open` returns."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from divshift.query.database import Database

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

    from divshift.training.photos.dataset import PhotoDataset


class Benchmark(Database):
    """A release's tables, which it also hands to Spark and to PyTorch."""

    def register(self, spark: SparkSession, prefix: str = "") -> list[str]:
        """Make every table a temporary view of a Spark session, and return the views' names."""
        from divshift.jobs.spark.parquet import release_tables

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
        from divshift.training.photos.dataset import PhotoDataset

        return PhotoDataset(self, self.release.config(overrides), partition, split, transform, classes)
