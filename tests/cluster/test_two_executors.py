"""`spark-submit` with two executors, each in a process of its own."""

import os
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest

import divshift
from divshift.jobs.spark import jvm
from divshift.jobs.spark.launch import BRIEF
from tests.inputs import assert_same_tables, observation, streamed, write_inputs
from tests.servers import from_folder, serve

PROGRAMS = Path(sys.executable).parent
JOBS = Path(divshift.__file__).parent / "jobs"
WORKERS = Path(__file__).parents[1] / "workers"


def submit(job, *arguments, settings, jars=True):
    settings = {"driver.host": "127.0.0.1", "ui.enabled": "false", "driver.extraJavaOptions": BRIEF} | settings
    options = [f"--conf=spark.{key}={value}" for key, value in settings.items()]
    options += ["--jars", ",".join(map(str, jvm.sedona_jars()))] if jars else []
    command = [PROGRAMS / "spark-submit", *options, JOBS / job, *arguments]
    environment = os.environ | {"PATH": f"{PROGRAMS}:{os.environ['PATH']}"}
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def on_two_executors(folder):
    return {
        "master": "local-cluster[2,1,1024]",
        "executor.extraJavaOptions": BRIEF,
        "executorEnv.PYTHONPATH": WORKERS,
        "worker.ui.port": 0,
        "local.dir": folder / "local",
    }


def test_a_build_and_a_fetch_survive_a_failing_task(world, store, tmp_path):
    failing = {"python.daemon.module": "failing_daemon", "executorEnv.FAILED_IN": tmp_path, "speculation": "true"}
    settings = on_two_executors(tmp_path) | failing | {"divshift.rowsPerTask": 1000}
    with serve(from_folder(world.parent / "bucket")) as server:
        source = f"--set=source.photos={server.url}"
        finished = submit("refresh.py", world, "--store", tmp_path / "store", source, settings=settings)
    assert finished.returncode == 0, finished.stderr[-4000:]
    assert (tmp_path / "build").exists()
    assert (tmp_path / "fetch").exists()
    assert_same_tables(store, tmp_path / "store")

    benchmark = divshift.open(tmp_path / "store")
    assert streamed(benchmark) == streamed(divshift.open(store))
    fetched = benchmark.frame("SELECT photo_id, file, tried_at FROM fetched")
    first_file = fetched.filter(pl.col("tried_at").max().over("file").rank("min") == 1)
    asked_twice = {int(path.split("/")[2]) for path, times in server.requests.items() if times > 1}
    assert len(first_file) > 100
    assert asked_twice.isdisjoint(first_file["photo_id"]), "a second attempt asks only for what was not stored"


@pytest.mark.slow
def test_a_folder_that_executors_cannot_see_is_refused(tmp_path):
    """Each process has its own `/proc/self/cwd`, as each machine has its own disk."""
    if not Path("/proc/self/cwd").exists():
        pytest.skip("it needs Linux")
    config = write_inputs(tmp_path, [observation(1)])
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path)
        finished = submit("build.py", config, "--store=/proc/self/cwd/store", settings=on_two_executors(tmp_path))
    assert "on the driver's own disk" in finished.stderr
    assert "Scanning" not in finished.stderr
    assert finished.returncode == 2


@pytest.mark.slow
def test_missing_jars_are_named(tmp_path):
    config = write_inputs(tmp_path, [observation(1)])
    finished = submit("build.py", config, "--store", tmp_path / "store", settings={"master": "local"}, jars=False)
    assert "--packages org.apache.sedona:" in finished.stderr
    assert finished.returncode == 2


def test_hdfs_is_refused_before_any_work(cli, tmp_path):
    config = write_inputs(tmp_path, [observation(1)])
    assert "only on a disk or on S3" in cli("build", config, "--store=hdfs://127.0.0.1:1/store", code=2).err
