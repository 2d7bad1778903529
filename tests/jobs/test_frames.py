import numpy as np
import polars as pl
import pytest
from pyspark.sql import functions as F

from divshift.jobs.spark.frames import Shuffle, one_task_each
from divshift.udfs.hashes import xxhash64


@pytest.mark.parametrize("seed", [None, 0, -7, 1 << 40])
def test_hashes_are_sparks(spark, seed):
    numbers = [None, 0, -1, *np.random.default_rng(0).integers(-(1 << 62), 1 << 62, 50).tolist()]
    texts = [None, "", "Ñandú", *("x" * length + "é" for length in range(50))]
    rows = spark.createDataFrame(zip(numbers, texts, strict=True), "number long, text string")
    before = [] if seed is None else [F.lit(seed)]
    expected = rows.select(F.xxhash64(*before, "number"), F.xxhash64(*before, "text")).collect()
    ours = (xxhash64(pl.Series(values), seed) for values in (numbers, texts))
    assert list(zip(*ours, strict=True)) == list(map(tuple, expected))


def test_regrouping_keeps_every_row_and_each_key_together(spark):
    parts = [pl.DataFrame({"key": keys}, {"key": pl.Int64}) for keys in ([1, 2, None, 3], [], [3, 3, None, 9])]
    both = one_task_each(spark, lambda part: part, [(table, part) for table in (1, 0) for part in parts])
    ranges = (Shuffle.by_range(parts[0]["key"].cast(pl.Float64), 3), Shuffle.by_range(parts[1]["key"], 3))
    for grouping in (Shuffle.by_key("key", 7), *ranges):
        tasks = grouping.regroup_tables(lambda task, *sides: [side["key"].to_list() for side in sides], both).collect()
        assert len(tasks) == grouping.tasks
        assert all(sorted(left, key=str) == sorted(right, key=str) for left, right in tasks)
        assert sorted((key for left, _ in tasks for key in left), key=str) == [1, 2, 3, 3, 3, 9, None, None]
        assert sum(len(set(left)) for left, _ in tasks) == 5
