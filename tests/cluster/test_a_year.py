"""Twelve months on a bucket, with all that can go wrong in one."""

import json
import subprocess
import sys

import polars as pl
import pytest

import divshift
from divshift import commands
from tests.inputs import assert_same_tables, streamed
from tests.months import changed, publish
from tests.servers import from_folder, serve, wait_for

pytestmark = pytest.mark.drill
STORE, DUMPS = "s3://bucket/year/store", "s3://bucket/year/dumps"
DIVSHIFT = [sys.executable, "-m", "divshift.cli"]


def test_twelve_months(s3, world, cli, start, tmp_path):
    def arrives(month, collapsed=False):
        def grown(rows):
            # Each month adds some, and their owners withdraw a few old ones.
            rows = rows.head(len(rows) * (40 + 5 * month) // 100).filter(pl.col("n") % 200 >= month)
            return rows.with_columns(pl.when((pl.col("n") % 9 == 0) | (not collapsed)).then("positional_accuracy"))

        dump = changed(world.parent / "dump", tmp_path / str(month), observations=grown)
        publish(dump, tmp_path / "dumps", name_of(month))
        s3.client.put(str(max((tmp_path / "dumps").iterdir())), f"{DUMPS}/")

    def name_of(month):
        return f"2026{month:02}27"

    def refreshed(code=0):
        ended = subprocess.run(refresh, capture_output=True, text=True)
        assert ended.returncode == code, ended.stdout + ended.stderr

    def stands_at(month, health):
        """The current release is that month's, whole, with every photo, and the one that other engines are shown."""
        benchmark = divshift.open(STORE)
        assert name_of(month) in benchmark.release.dump
        assert commands.verify(STORE).whole
        assert set(streamed(benchmark)) == set(benchmark.frame("SELECT photo_id FROM partitions")["photo_id"])
        assert benchmark.release.name in s3.client.cat(f"{STORE}/catalog/photos/symlink.txt").decode()
        code = ["ok", "warning", "critical"].index(health)
        assert json.loads(cli("status", "--format=json", "--store", STORE, code=code).out)["health"] == health

    def passes(month):
        arrives(month)
        refreshed()
        stands_at(month, "ok")

    down, healthy = [False], from_folder(world.parent / "bucket")
    with serve(lambda request, nth: request.reply(403) if down[0] else healthy(request, nth)) as server:
        settings = [f"--set=source.dump={DUMPS}/inaturalist-open-data-*.tar.gz", f"--set=source.photos={server.url}"]
        refresh = [*DIVSHIFT, "refresh", world, *settings, "--store", STORE]
        passes(1)
        passes(2)

        arrives(3)
        down[0] = True
        refreshed(code=1)
        stands_at(2, "warning")
        down[0] = False
        refreshed()
        stands_at(3, "ok")
        passes(4)

        arrives(5, collapsed=True)
        refreshed(code=2)
        stands_at(4, "critical")
        passes(6)

        arrives(7)
        with start(refresh, tmp_path / "killed"):
            wait_for(lambda: "Joining polygons (" in (tmp_path / "killed").read_text())
        stands_at(6, "critical")
        refreshed()
        stands_at(7, "ok")

        arrives(8)
        with start(refresh, tmp_path / "first") as first, start(refresh, tmp_path / "second") as second:
            wait_for(lambda: "Starting Spark (" in (tmp_path / "first").read_text())
            cli("prune", "--keep=2", "--store", STORE, code=1)
            assert (first.wait(), second.wait()) == (0, 0)
        stands_at(8, "ok")

        passes(9)
        cli("prune", "--keep=2", "--store", STORE)
        stands_at(9, "ok")

        passes(10)
        cli("rollback", "--store", STORE)
        refreshed()
        stands_at(9, "ok")
        passes(11)
        passes(12)
        cli("prune", "--keep=1", "--store", STORE)
        stands_at(12, "ok")

        cli("refresh", world, *settings, "--store", tmp_path / "fresh")
    assert_same_tables(tmp_path / "fresh", STORE)
    year, fresh = divshift.open(STORE), divshift.open(tmp_path / "fresh")
    query = "SELECT DISTINCT photo_id, image FROM fetched WHERE status = 'ok' ORDER BY 1"
    assert year.frame(query).equals(fresh.frame(query))
    assert streamed(year) == streamed(fresh)
    outcomes = year.frame("SELECT outcome FROM jobs WHERE command = 'refresh' AND outcome != 'done' ORDER BY job")
    assert outcomes["outcome"].to_list() == ["unfinished", "held", "killed"]
