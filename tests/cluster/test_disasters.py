"""Kills, full disks and races. The current release must stay whole, and a rerun must end as if nothing had happened."""

import random
import shlex
import shutil
import subprocess
import sys
import time

import pytest

import divshift
from divshift.store import Store
from divshift.upkeep.photo_counts import PhotoCounts
from tests.inputs import SMALL_RECIPE, assert_same_tables, tables_of
from tests.months import month_one, publish

pytestmark = pytest.mark.drill
DIVSHIFT = [sys.executable, "-m", "divshift.cli"]
RECIPE = [f"--set={each}" for each in SMALL_RECIPE]
TRAIN = ["train", "XX-02", "--set=training.epochs=6"]


@pytest.fixture(scope="module")
def last_month(world, tmp_path_factory):
    folder = tmp_path_factory.mktemp("last-month")
    dumps = publish(month_one(world.parent / "dump", folder / "one"), folder / "dumps", 20261027)
    subprocess.run([*DIVSHIFT, "refresh", world, dumps, *RECIPE, "--store", folder / "store"], check=True)
    publish(world.parent / "dump", folder / "dumps", 20261127)
    return folder / "store", [world, dumps, *RECIPE]


def assert_whole(store):
    rows = divshift.open(store).manifest["rows"]
    assert all(len(table) == rows[name] for name, table in tables_of(store).items() if name in rows)


def predictions(store, printed):
    return divshift.open(store).frame("FROM predictions WHERE run = ? ORDER BY 2", [printed.partition("(run ")[2][:16]])


@pytest.mark.parametrize("job", ["build", "photos", "refresh", "train"])
def test_kill_9_at_five_random_moments(job, last_month, store, cli, start, tmp_path):
    victim = shutil.copytree(last_month[0] if job in ("build", "refresh") else store, tmp_path / "victim")
    if job == "photos":
        for folder in ("cache", "photos/small"):
            shutil.rmtree(victim / folder)
    arguments = {"photos": ["photos"], "train": TRAIN}.get(job) or [job, *last_month[1]]
    calm, began = shutil.copytree(victim, tmp_path / "calm"), time.monotonic()
    undisturbed = subprocess.check_output([*DIVSHIFT, *arguments, "--store", calm], text=True)
    seconds, chance, kills = time.monotonic() - began, random.Random(job), 0
    before = shutil.copytree(victim, tmp_path / "before")
    while kills < 5:
        with start([*DIVSHIFT, *arguments, "--store", victim], tmp_path / "log") as process:
            try:
                assert process.wait(chance.uniform(0.25, 0.95) * seconds) == 0, (tmp_path / "log").read_text()
            except subprocess.TimeoutExpired:
                kills += 1
        assert_whole(victim)
        if process.returncode == 0:  # It got through on what the killed runs left.
            assert_same_tables(calm, victim)
            shutil.rmtree(victim)
            shutil.copytree(before, victim)
    printed = cli(*arguments, "--store", victim).out
    assert_same_tables(calm, victim)
    assert predictions(victim, printed).equals(predictions(calm, undisturbed))
    assert PhotoCounts.of(divshift.open(victim).release, "small").complete == (job != "build")


@pytest.mark.parametrize("spare_kilobytes", [300, 900])
def test_a_full_disk(spare_kilobytes, last_month, store, cli, tmp_path):
    if subprocess.run(["unshare", "--mount", "--map-root-user", "true"]).returncode:
        pytest.skip("a small disk cannot be mounted here")
    (tmp_path / "disk").mkdir()
    script = f"""
        mount -t tmpfs tmpfs disk && cp -r {last_month[0]} disk/store
        mount -o remount,size=$(($(du -sk disk | cut -f1) + {spare_kilobytes}))k disk
        {shlex.join(map(str, [*DIVSHIFT, "refresh", *last_month[1]]))} --store disk/store
        cp -r disk/store store
    """
    command = ["unshare", "--mount", "--map-root-user", "sh", "-c", script]
    assert "The disk is full" in subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stderr
    assert_same_tables(last_month[0], tmp_path / "store")
    cli("refresh", *last_month[1], "--store", tmp_path / "store")
    assert_same_tables(store, tmp_path / "store")


def test_two_refreshes_at_once(last_month, store, start, tmp_path):
    shared = shutil.copytree(last_month[0], tmp_path / "store")
    command = [*DIVSHIFT, "refresh", *last_month[1], "--store", shared]
    with start(command, tmp_path / "first") as first, start(command, tmp_path / "second") as second:
        assert (first.wait(), second.wait()) == (0, 0)
    assert_same_tables(store, shared)
    assert PhotoCounts.of(Store(shared).release(), "small").complete
