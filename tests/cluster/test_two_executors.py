"""`spark-submit` with two executors, each in a process of its own."""

import os
import shutil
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
WITH_ITS_OWN_DISK = """#!/bin/sh
exec unshare -rm sh -c 'mount -t tmpfs none {disk} && exec {python} "$@"' python "$@"
"""


@pytest.fixture
def submit(tmp_path):
    # Executors keep their files below Spark's home.
    (home := tmp_path / "spark").mkdir()
    for name in ("bin", "jars", "python"):
        (home / name).symlink_to(jvm.spark_home() / name)
    environment = os.environ | {"PATH": f"{PROGRAMS}:{os.environ['PATH']}", "SPARK_HOME": str(home)}

    def run(job, *arguments, settings, jars=True):
        settings = {"driver.host": "127.0.0.1", "ui.enabled": "false", "driver.extraJavaOptions": BRIEF} | settings
        options = [f"--conf=spark.{key}={value}" for key, value in settings.items()]
        options += ["--jars", ",".join(map(str, jvm.sedona_jars()))] if jars else []
        command = [PROGRAMS / "spark-submit", *options, JOBS / job, *arguments]
        return subprocess.run(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)

    return run


def on_two_executors(folder):
    return {
        "master": "local-cluster[2,1,1024]",
        "executor.extraJavaOptions": BRIEF,
        "executorEnv.PYTHONPATH": WORKERS,
        "worker.ui.port": 0,
        "local.dir": folder / "local",
    }


def test_a_build_and_a_fetch_survive_a_failing_task(world, store, submit, tmp_path):
    failing = {"python.daemon.module": "failing_daemon", "executorEnv.FAILED_IN": tmp_path, "speculation": "true"}
    settings = on_two_executors(tmp_path) | failing | {"divshift.rowsPerTask": 1000}
    with serve(from_folder(world.parent / "bucket")) as server:
        source = f"--set=source.photos={server.url}"
        finished = submit("refresh.py", world, "--store", tmp_path / "store", source, settings=settings)
    assert finished.returncode == 0, finished.stdout[-4000:]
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
def test_a_folder_that_executors_cannot_see_is_refused(submit, tmp_path):
    if not shutil.which("unshare") or subprocess.run(["unshare", "-rm", "true"]).returncode:
        pytest.skip("it needs Linux's namespaces")
    (disk := tmp_path / "disk").mkdir()
    (python := tmp_path / "python").write_text(WITH_ITS_OWN_DISK.format(disk=disk, python=sys.executable))
    python.chmod(0o755)
    settings = on_two_executors(tmp_path) | {"pyspark.python": python, "pyspark.driver.python": sys.executable}
    finished = submit(
        "build.py", write_inputs(tmp_path, [observation(1)]), "--store", disk / "store", settings=settings
    )
    assert "on the driver's own disk" in finished.stdout
    assert "Scanning" not in finished.stdout
    assert finished.returncode == 2


@pytest.mark.slow
def test_missing_jars_are_named(submit, tmp_path):
    config = write_inputs(tmp_path, [observation(1)])
    finished = submit("build.py", config, "--store", tmp_path / "store", settings={"master": "local"}, jars=False)
    assert "--packages org.apache.sedona:" in finished.stdout
    assert finished.returncode == 2


def test_hdfs_is_refused_before_any_work(cli, tmp_path):
    config = write_inputs(tmp_path, [observation(1)])
    assert "only on a disk or on S3" in cli("build", config, "--store=hdfs://127.0.0.1:1/store", code=2).err
