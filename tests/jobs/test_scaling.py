"""Tasks and files follow the data, and not the cluster."""

from datetime import date
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest

from divshift import commands
from divshift.config import CapSampler, ImagenetSampler, Inat2021Sampler
from divshift.jobs.spark.sizing import ROWS_PER_TASK, task_count
from divshift.udfs.building.quotas import draw_quotas, shortlist_quotas
from divshift.udfs.building.splits import SPLITS
from divshift.udfs.building.writing import FEW_TASKS
from tests.inputs import assert_same_tables

SAMPLERS = {
    "all": None,
    "cap": CapSampler(name="cap", train=20),
    "imagenet": ImagenetSampler(name="imagenet", min_observations=30, test=5, validation=3, train=25),
    "inat2021": Inat2021Sampler(
        name="inat2021",
        test_dates=(date(2020, 1, 1), date(2020, 3, 1)),
        test=10,
        min_test_observers=4,
        min_other=12,
        max_other=30,
        validation=5,
        train=15,
    ),
}


def with_cores(cores):
    return SimpleNamespace(conf={}, sparkContext=SimpleNamespace(defaultParallelism=cores))


@pytest.mark.parametrize("cores", [1, 2, 16, 400])
def test_the_number_of_tasks_follows_the_rows(cores):
    assert task_count(with_cores(cores), 30_000) == 1
    for full_tasks in (8, 100, 1000):
        assert full_tasks <= task_count(with_cores(cores), full_tasks * ROWS_PER_TASK) < 2 * full_tasks


@pytest.mark.parametrize("seed", range(8))
def test_a_draw_from_shortlists_is_the_draw_from_the_whole_species(seed):
    random = np.random.default_rng(seed)
    count = 600
    observations = pl.DataFrame(
        {
            "observation_uuid": [f"observation {number}" for number in range(count)],
            "species_id": random.zipf(1.5, count).clip(max=6),
            "observer_id": random.zipf(1.3, count).clip(max=40),
            "observed_on": np.datetime64("2020-01-01") + random.integers(0, 200, count),
            "split": pl.Series(random.choice(["train", "train", "validation", "test"], count), dtype=SPLITS),
            "task": random.integers(0, 5, count),
        }
    ).with_columns(pl.col("observer_id").replace(2, None))
    photos = observations[random.integers(0, count, 2 * count)].with_columns(
        photo_id=np.arange(2 * count), **dict.fromkeys(SAMPLERS, pl.col("split"))
    )

    def members(rows):
        return rows.unpivot(list(SAMPLERS), index="photo_id").drop_nulls().sort(pl.all())

    settled, listed = zip(
        *(shortlist_quotas(share, SAMPLERS, seed) for share in photos.partition_by("task")), strict=True
    )
    in_two_steps = pl.concat([*settled, draw_quotas(pl.concat(listed), SAMPLERS, seed)])
    expected = members(draw_quotas(photos, SAMPLERS, seed))
    assert members(in_two_steps).equals(expected)
    assert set(expected["variable"]) == set(SAMPLERS)


@pytest.mark.slow
def test_many_tasks_leave_few_files_and_the_same_tables(world, store, tmp_path):
    release = commands.build(world, tmp_path, ["spark.divshift.rowsPerTask=70"])
    assert len(list(tmp_path.glob("releases/*/photos/*.parquet"))) > FEW_TASKS, release
    assert_same_tables(store, tmp_path)
    for folder in (*tmp_path.glob("releases/*/observations/*/"), *tmp_path.glob("releases/*/partitions/*/")):
        assert len(list(folder.iterdir())) <= 3
