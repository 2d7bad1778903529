"""Leases, records, and the ways in which a job ends."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from divshift import commands
from divshift.jobs.spark.resources import affordable_cores
from divshift.store import Store
from divshift.store.jobs import job
from divshift.upkeep.leftovers import sweep
from tests.inputs import observation, write_inputs
from tests.servers import wait_for

DIVSHIFT = [sys.executable, "-m", "divshift.cli"]


@contextmanager
def another_job(store, alone=False):
    begun, finish = threading.Event(), threading.Event()

    def work():
        with job(Store(store), "other", alone):
            begun.set()
            finish.wait()

    (thread := threading.Thread(target=work)).start()
    begun.wait()
    try:
        yield finish
    finally:
        finish.set()
        thread.join()


@pytest.mark.slow
def test_nothing_is_removed_from_under_another_job(operator):
    (scan,) = operator.store.glob("cache/scans/*")
    operator.new_dump(20261127)
    with another_job(operator.store):
        assert "is using it" in operator.run("prune", "--keep=1", code=1).err
        operator.refresh()
        assert list(scan.glob("observations/*.parquet"))
    operator.run("prune", "--keep=1")
    assert not scan.exists()

    (stages,) = operator.rows("SELECT stages FROM jobs WHERE command = 'refresh' ORDER BY started_at")[-1]
    assert {"Scanning the dump", "Fetching photos"} <= {each["stage"] for each in stages if each["seconds"] > 0}
    assert "Scanning the dump" in max(operator.store.glob("logs/*refresh*")).read_text()


def test_a_schedule_with_a_broken_config_is_not_silent(operator):
    operator.refresh("--set=filters.yeers=1", code=2)
    assert operator.states(code=2)["refresh"] == "failed"


def test_releases_of_one_second_are_named_in_order(tmp_path):
    names = []
    for _ in range(20):
        with Store(tmp_path).draft() as draft:
            names.append(draft.name)
        time.sleep(0.002)
    assert names == sorted(names)


def test_a_current_release_that_lost_its_manifest_is_not_swept_away(operator):
    release, killed = (operator.store / "releases" / name for name in (operator.first, "20200101T000000-000abc"))
    (release / "manifest.json").unlink()
    (killed / "photos").mkdir(parents=True)
    (killed / "photos/part-0.parquet").touch()
    with job(store := Store(operator.store), "build"):
        sweep(store)
    assert (release.exists(), killed.exists()) == (True, False)


def test_a_job_waits_for_pruning(operator, monkeypatch):
    """The other job ends only once this one has waited three times, so no amount of slowness passes for waiting."""
    waits = []

    def wait(seconds):
        waits.append(seconds)
        if len(waits) == 3:
            finish.set()
        time.sleep(0.05)

    monkeypatch.setattr("divshift.store.jobs.time", SimpleNamespace(sleep=wait))
    with another_job(operator.store, alone=True) as finish:
        operator.refresh()
        assert finish.is_set()


@pytest.mark.parametrize(("seconds_left", "code"), [(60, 1), (-1, 0)])
def test_the_lease_of_another_machine_holds_until_it_lapses(operator, seconds_left, code):
    (operator.store / "leases/20260101T000000000000-build-0abc.json").write_text(
        json.dumps({"alone": False, "until": time.time() + seconds_left})
    )
    operator.run("prune", "--keep=1", code=code)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
@pytest.mark.slow
def test_a_signal_ends_it_in_one_line(number, operator, world, tmp_path):
    with (log := tmp_path / "log").open("w") as output:
        command = [*DIVSHIFT, "build", world, "--store", operator.store]
        process = subprocess.Popen(command, stdout=output, stderr=output, start_new_session=True)
    wait_for(lambda: len(list(operator.store.glob("cache/scans/*"))) > 1)
    os.killpg(process.pid, number)
    process.wait(10)
    outcome = "killed" if number == signal.SIGKILL else "stopped"
    if number != signal.SIGKILL:
        said = [line for line in log.read_text().splitlines() if not line.endswith(" s)")]
        assert (process.returncode, said) == (128 + number, [f"Stopped by {number.name}. Run this again to resume."])
    assert operator.states(code=2)["build"] == outcome
    operator.run("prune", "--keep=1")
    assert operator.rows("SELECT outcome FROM jobs WHERE command = 'build'") == [(outcome,)]
    assert [path.name for path in operator.store.glob("releases/*")] == [operator.first]


@pytest.mark.parametrize("name", ["a[1]", "a{b}", "a?", "a*"])
def test_a_path_that_is_a_pattern_is_refused_at_once(name, cli, world, tmp_path):
    refusal = cli("refresh", world, "--store", tmp_path / name, code=2).err
    assert (refusal.count("\n"), "cannot hold" in refusal, list(tmp_path.iterdir())) == (1, True, [])


def test_an_address_that_would_be_cut_short_is_refused(cli):
    assert "cannot hold #" in cli("status", "--store", "s3://bucket/a#b", code=2).err


@pytest.mark.slow
def test_other_marks_in_a_path_work(cli, spark, tmp_path):
    config, store = write_inputs(tmp_path, [observation(1), observation(2, -121)]), tmp_path / "a #1 50%25 é,'+=x"
    (tmp_path / "bucket").mkdir()
    cli("build", config, "--store", store)
    assert "not one photo" in cli("photos", "--store", store, f"--set=source.photos={tmp_path}/bucket", code=2).err
    cli("verify", "--store", store)
    cli("prune", "--keep=1", "--store", store)
    assert commands.sql("FROM partitions WHERE name = 'random'", store).num_rows == 2
    assert sorted(path.name for path in tmp_path.glob("a*")) == [store.name]


def test_a_home_that_cannot_be_written_to_is_named(world, tmp_path):
    (tmp_path / "home").touch()
    environment = {
        name: value for name, value in os.environ.items() if name not in ("XDG_CACHE_HOME", "DIVSHIFT_CACHE")
    }
    command = [*DIVSHIFT, "build", world, "--store", tmp_path / "store"]
    ended = subprocess.run(command, env=environment | {"HOME": str(tmp_path / "home")}, capture_output=True, text=True)
    assert (ended.returncode, ended.stderr.count("\n"), "Set DIVSHIFT_CACHE" in ended.stderr) == (2, 1, True)


def test_a_container_gets_no_more_cores_than_it_can_feed(tmp_path, monkeypatch):
    monkeypatch.setattr("divshift.jobs.spark.resources.usable_cores", lambda: 96)
    (tmp_path / "memory.max").write_text(f"{7 << 30}\n")
    (tmp_path / "cpu.max").write_text("max 100000\n")
    assert affordable_cores(tmp_path) == 3
    (tmp_path / "cpu.max").write_text("150000 100000\n")
    assert affordable_cores(tmp_path) == 2
