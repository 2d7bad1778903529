import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import divshift
from divshift.synthetic.dump import write_archive
from tests.inputs import SMALL_RECIPE, assert_same_tables

RECIPE = [f"--set={override}" for override in SMALL_RECIPE]


@pytest.mark.parametrize("order", ["photos taxa observers observations", "taxa observations photos observers"])
def test_an_archive_gives_the_same_tables_in_any_order(order, world, store, cli, tmp_path):
    archive = tmp_path / "inaturalist-open-data-20261127.tar.gz"
    write_archive(world.parent / "dump", archive, order.split())
    cli("build", world, "--store", tmp_path / "store", "--set", f"source.dump={archive}")
    assert_same_tables(store, tmp_path / "store")


def test_spark_submit(world, store, tmp_path):
    programs, job = Path(sys.executable).parent, Path(__file__).parents[2] / "jobs/build.py"
    command = [programs / "spark-submit", "--master", "local[2]", job, world, "--store", tmp_path]
    subprocess.run(command, env=os.environ | {"PATH": f"{programs}:{os.environ['PATH']}"}, check=True, cwd=tmp_path)
    assert_same_tables(store, tmp_path)


def test_building_the_same_again_does_nothing(world, store, cli):
    before = divshift.open(store).release.name
    assert "Nothing has changed" in cli("build", world, "--store", store, *RECIPE).err
    assert divshift.open(store).release.store.release_names() == [before]


def test_a_new_partition_needs_no_scan(world, store, cli, tmp_path):
    copy = shutil.copytree(store, tmp_path / "store")
    assert "Scanning" not in cli("build", world, "--store", copy, "--set=partitions.weekend.where=weekday >= 6").err
    query = """
        SELECT DISTINCT dayname(observed_on) FROM partitions JOIN observations USING (observation_uuid)
        WHERE name = 'weekend'
    """
    assert sorted(divshift.open(copy).frame(query).to_series()) == ["Saturday", "Sunday"]
