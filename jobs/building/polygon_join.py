"""The polygon join. Tasks pair the doubtful points with the shapes near them, and Sedona tests each pair exactly.

A join of Sedona's own would index every shape on the driver, which takes longer than all the tests.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import polars as pl
from pyspark.sql import DataFrame, SparkSession
from upath import UPath

from divshift.io import files
from divshift.jobs.spark import parquet
from divshift.jobs.spark.tasks import run_tasks
from divshift.store import own_files
from divshift.udfs.building.writing import part_file, write_task
from divshift.udfs.layers.polygons.joining import Joinable
from divshift.udfs.layers.polygons.locating import Locator

PLACE = ["longitude", "latitude"]
QUESTIONS = "_part int, _file int, _shape long, _wkb binary, _points array<struct<_row: long, _x: double, _y: double>>"
ANSWERS = {"_file": pl.Int32, "_shape": pl.Int64, "_row": pl.Int64, "_metres": pl.Float64}

# The length of a degree at the point's latitude, on the WGS84 ellipsoid.
METRES_EAST = "(111412.84 * cos(radians(_y)) - 93.5 * cos(3 * radians(_y)))"
METRES_NORTH = "(111132.92 - 559.82 * cos(2 * radians(_y)) + 1.175 * cos(4 * radians(_y)))"


def _holders(pairs: DataFrame) -> DataFrame:
    # A point on a border is in both sides. ST_Intersects says the same, in several times the time.
    return pairs.where("ST_Distance(_geometry, ST_Point(_x, _y)) = 0").selectExpr("*", "0D AS _metres")


def _distances(pairs: DataFrame) -> DataFrame:
    """Sedona's own distances in metres are between centroids, so this measures in a local plane."""
    metres = "ST_Distance(ST_Scale(_geometry, _east, _north), ST_Point(_x * _east, _y * _north)) AS _metres"
    return pairs.selectExpr("*", f"{METRES_EAST} AS _east", f"{METRES_NORTH} AS _north").selectExpr("*", metres)


@dataclass(frozen=True)
class PolygonJoin:
    """Of the points in some files, its parts. What passes between Python and Sedona is kept in `folder`."""

    parts: list[UPath]
    locators: list[Locator]
    folder: UPath

    @classmethod
    def of(cls, parts: list[UPath], joinables: list[Joinable], folder: UPath) -> "PolygonJoin":
        return cls(parts, [each.saved(folder / f"file-{number}") for number, each in enumerate(joinables)], folder)

    def run(self, spark: SparkSession) -> None:
        self._ask(spark, self._ask_for_holders, "holders", _holders)
        self._ask(spark, self._ask_for_distances, "distances", _distances)

    def located(self, part: int) -> pl.DataFrame:
        """Once it has run: a part's rows, with each layer's code."""
        codes, distances = files.read_parquet(part_file(self.folder / "held", part)), self._answers("distances", part)
        found = (locator.located(codes, answers) for locator, answers in zip(self.locators, distances, strict=True))
        return files.read_parquet(self.parts[part]).hstack([column for each in found for column in each])

    def _ask_for_holders(self, part: int) -> Counter[str]:
        points = files.read_parquet(self.parts[part], PLACE)
        codes, questions = zip(*(locator.by_zone(points) for locator in self.locators), strict=True)
        write_task(self.folder / "zoned", pl.concat(codes, how="horizontal"), part, **files.FOR_NEXT_STAGE)
        return self._save_questions("holders", part, list(questions))

    def _ask_for_distances(self, part: int) -> Counter[str]:
        points = files.read_parquet(self.parts[part], PLACE)
        codes = files.read_parquet(part_file(self.folder / "zoned", part))
        for locator, holders in zip(self.locators, self._answers("holders", part), strict=True):
            codes = locator.with_holders(codes, holders)
        write_task(self.folder / "held", codes, part, **files.FOR_NEXT_STAGE)
        return self._save_questions("distances", part, [locator.snapping(points, codes) for locator in self.locators])

    def _save_questions(self, name: str, part: int, of_each_file: list[Iterator[pl.DataFrame]]) -> Counter[str]:
        counts = Counter[str]()
        for file, batches in enumerate(of_each_file):
            for number, questions in enumerate(batches):
                whose = questions.with_columns(_part=pl.lit(part, pl.Int32), _file=pl.lit(file, pl.Int32))
                write_task(self.folder / "questions" / name, whose, f"{part}-{file}-{number}", **files.FOR_NEXT_STAGE)
                counts["questions"] += len(questions)
        return counts

    def _ask(
        self, spark: SparkSession, ask: Callable[[int], Counter[str]], name: str, test: Callable[[DataFrame], DataFrame]
    ) -> None:
        if run_tasks(spark, ask, range(len(self.parts)))["questions"]:
            questions = spark.read.schema(QUESTIONS).parquet(files.spark_url(self.folder / "questions" / name))
            pairs = questions.selectExpr("*", "ST_GeomFromWKB(_wkb) AS _geometry").selectExpr("*", "inline(_points)")
            parquet.write(test(pairs).select("_part", *ANSWERS), self.folder / name, "_part")

    def _answers(self, name: str, part: int) -> list[pl.DataFrame]:
        """For each locator."""
        paths = own_files.parquet_files(self.folder / name / f"_part={part}")
        answers = pl.concat([pl.DataFrame(schema=ANSWERS), *map(files.read_parquet, paths)])
        return [answers.filter(_file=file) for file in range(len(self.locators))]
