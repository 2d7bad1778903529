import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import polars as pl
import pytest

import divshift
from divshift.cli.main import main
from divshift.query.definitions import for_spark
from divshift.training.data.stream import PhotoStream
from tests.inputs import SMALL_RECIPE, streamed
from tests.months import changed, month_one, month_two, publish
from tests.servers import from_folder, serve

pytestmark = pytest.mark.slow


def photo_ids(benchmark, table="photos"):
    return set(benchmark.frame(f"SELECT photo_id FROM {table}").to_series())


@pytest.fixture(scope="module")
def year(world, spark, once, tmp_path_factory):
    """A store after two monthly refreshes, with a run on the first release."""
    folder, dump = tmp_path_factory.mktemp("year"), world.parent / "dump"

    def run(*arguments):
        with pytest.raises(SystemExit, match="0"):
            main([*map(str, arguments), f"--store={folder}/store"])

    with serve(from_folder(world.parent / "bucket")) as server:
        dumps = publish(month_one(dump, folder / "one"), folder / "dumps", 20261027)
        refresh = ["refresh", world, dumps, f"--set=source.photos={server.url}"]
        run(*refresh)
        run("train", "random", "--frozen", "--set", SMALL_RECIPE[0])
        first, views = divshift.open(folder / "store"), spark.newSession()
        views.sql(f"CREATE DATABASE year LOCATION '{folder}/warehouse'")
        views.sql("USE year")
        for statement in for_spark(first.release):
            views.sql(statement)
        assert views.table("photos").count() == first.manifest["rows"]["photos"]

        server.requests.clear()
        publish(month_two(dump, folder / "two"), folder / "dumps", 20261127)
        (folder / "dumps/inaturalist-open-data-latest.tar.gz").touch()
        run(*refresh)
        second, asked = (
            divshift.open(folder / "store"),
            [int(path.split("/")[2]) for path in server.requests.elements()],
        )
        once.watch("year", folder / "store")
        yield SimpleNamespace(
            world=world.parent, folder=folder, refresh=refresh, first=first, second=second, asked=asked, views=views
        )


@pytest.fixture
def copy(year, tmp_path):
    return shutil.copytree(year.folder / "store", tmp_path / "store")


def test_only_new_photos_are_asked_for(year):
    new = photo_ids(year.second) - photo_ids(year.first)
    assert sorted(year.asked) == sorted(new)
    assert 0.02 < len(new) / len(photo_ids(year.second)) < 0.05


def stored_in_shards(folder):
    return pl.read_parquet(list(folder.glob("**/shards/*.parquet")), include_file_paths="shard")


def test_a_month_packs_only_what_changed(year):
    first, second = (stored_in_shards(Path(each.release.shards.path, "small")) for each in (year.first, year.second))
    assert 0 < second["image"].bin.size().sum() < 0.1 * first["image"].bin.size().sum()
    fetched = dict(year.second.frame("SELECT photo_id, image FROM fetched").rows())
    assert streamed(year.second) == {photo: fetched[photo] for photo in photo_ids(year.second, "partitions")}
    assert streamed(year.first).keys() == photo_ids(year.first, "partitions") > set()


def test_a_photo_that_moves_to_another_partition_moves_to_another_shard(year, copy, cli):
    cli(*year.refresh, "--store", copy, '--set=partitions.modified.where="hfi > 20"')
    moved = divshift.open(copy)
    index = PhotoStream(moved.release, moved.release.config()).index
    assert (
        0 < len(photo_ids(moved, "partitions WHERE name = 'modified'")) < year.second.manifest["partitions"]["modified"]
    )
    for _, wanted in moved.frame("FROM partitions WHERE name IN ('modified', 'random')").group_by("name", "split"):
        assert len(index.join(index.join(wanted, on="photo_id"), on="shard", how="semi")) == len(wanted)


def test_with_nothing_new_it_needs_no_java(year, copy):
    command = [sys.executable, "-m", "divshift.cli", *year.refresh, "--store", copy]
    assert "no dump is newer" in subprocess.check_output(
        command, env=os.environ | {"PATH": "", "JAVA_HOME": ""}, text=True
    )


def test_diff_agrees_with_the_tables(year, cli):
    printed = cli("diff", "--store", year.folder / "store").out
    counts = {line.rsplit(maxsplit=1)[0]: int(line.split()[-1]) for line in printed.splitlines()[1:9]}
    query = "SELECT observation_uuid, species_id, labelled FROM observations"
    old, new = ({row[0]: row[1:] for row in each.frame(query).rows()} for each in (year.first, year.second))
    assert counts["observations added"] == len(new.keys() - old.keys()) > 0
    assert counts["observations removed"] == len(old.keys() - new.keys()) > 0
    assert counts["observations relabelled"] == sum(old[key] != new[key] for key in old.keys() & new.keys()) > 0
    assert counts["observations in another split"] == 0
    relicensed = photo_ids(year.second, "photos WHERE license = 'PD'") & photo_ids(year.first)
    assert counts["photos relicensed"] == len(relicensed) > 0


def test_sql_can_name_any_release(year):
    for schema in ("previous", f'"{year.first.release.name}"'):
        assert photo_ids(year.second, f"{schema}.photos") == photo_ids(year.first)


def test_definitions_follow_the_current_release(year, cli):
    for table in year.second.tables:
        assert year.views.table(table).count() == year.second.table(table).num_rows, table
    query = "SELECT name, count(*) FROM partitions GROUP BY 1 ORDER BY 1"
    assert [tuple(row) for row in year.views.sql(query).collect()] == year.second.frame(query).rows()

    hive = cli("sql", "--definitions", "athena", "--store", year.folder / "store").out
    assert f"LOCATION '{year.folder}/store/catalog/photos/'" in hive
    for statement in hive.split(";")[:-1]:
        if "EXTERNAL" in statement:  # Spark knows Hive's grammar.
            year.views._jsparkSession.sessionState().sqlParser().parsePlan(statement)
    listed = (year.folder / "store/catalog/photos/symlink.txt").read_text().split()
    assert set(pl.read_parquet(listed)["photo_id"]) == photo_ids(year.second)


def test_a_dump_that_shrank_is_held(year, copy, cli, tmp_path):
    short = changed(year.folder / "two", tmp_path / "short", photos=lambda rows: rows.head(len(rows) // 2))
    refused = cli(*year.refresh, publish(short, tmp_path / "dumps", 20261227), "--store", copy, code=2)
    assert "It may be incomplete" in refused.err
    assert divshift.open(copy).release.name == year.second.release.name
    assert "It may be incomplete" in cli("status", "--store", copy).out


def test_it_never_goes_back_a_month(year, copy, cli, tmp_path):
    older = publish(year.folder / "two", tmp_path / "dumps", 20260927)
    assert "the newest dump is older" in cli(*year.refresh, older, "--store", copy, code=2).err


def test_a_dump_that_changes_while_it_is_read_is_refused(year, copy, cli, tmp_path, monkeypatch):
    from divshift.jobs.building import scanning as scan

    dumps, run_tasks = publish(year.folder / "two", tmp_path / "dumps", 20261227), scan.run_tasks

    def replace_it_meanwhile(*arguments):
        counts = run_tasks(*arguments)
        publish(year.folder / "one", tmp_path / "dumps", 20261227)
        return counts

    monkeypatch.setattr(scan, "run_tasks", replace_it_meanwhile)
    assert "changed while it was being read" in cli(*year.refresh, dumps, "--store", copy, code=2).err
    assert divshift.open(copy).release.store.release_names()[-1] == year.second.release.name


def test_status_tells_what_is_stale(year, cli):
    newer = year.folder / "dumps/inaturalist-open-data-20261227.tar.gz"
    newer.touch()
    try:
        lines = [line.split() for line in cli("status", "--store", year.folder / "store").out.splitlines()]
    finally:
        newer.unlink()
    states = {line[0]: line for line in lines}
    assert (states["inputs"][1], states["photos"][1], states["release"][2]) == ("stale", "done", "current")
    assert "stale" in states["study"]


def test_a_withdrawn_photo_leaves_the_disk_though_a_run_pins_its_release(year, copy, cli):
    withdrawn = photo_ids(year.first) - photo_ids(year.second)
    images = year.first.frame("SELECT image FROM fetched WHERE photo_id IN ?", [list(withdrawn)])["image"]
    assert len(images) == len(withdrawn) > 20
    assert f"Removing {len(withdrawn)} photos" in cli("prune", "--keep=1", "--store", copy).out
    assert "Removing 0 photos" in cli("prune", "--keep=1", "--store", copy).out
    on_disk = b"".join(path.read_bytes() for path in copy.rglob("*") if path.is_file())
    assert [image for image in images if image in on_disk] == []
    assert withdrawn.isdisjoint(pl.read_parquet(copy / "embeddings")["photo_id"])

    pinned = divshift.open(copy, year.first.release.name)
    assert streamed(pinned) == {photo: image for photo, image in streamed(year.first).items() if photo not in withdrawn}
    assert streamed(divshift.open(copy)) == streamed(year.second)
    cli("verify", "--store", copy)
    assert "small." in cli("predict", next(year.world.glob("bucket/photos/*")), "--run=random", "--store", copy).out
    cli("photos", "--release", pinned.release.name, "--store", copy)
    assert streamed(pinned) == streamed(year.first), "the source still has them, so they can be fetched again"


def test_pruning_spares_what_is_needed(year, copy, cli):
    store, prune = divshift.open(copy).release.store, ["prune", "--keep=1", "--store", copy]
    pack = copy / "cache/shards" / store.release().name / "small/0123456789ab"
    killed = [copy / "releases/20200101T000000-000abc/photos/part-0.parquet", pack / "shards/0-0-0.parquet"]
    for path in killed:
        path.parent.mkdir(parents=True)
        path.touch()
    assert "a run needs it" in cli(*prune).out
    assert not any(path.parents[1].exists() for path in killed)
    assert "Would remove" in cli(*prune, "--with-runs", "--dry-run").out
    assert len(store.release_names()) == 2
    assert photo_ids(divshift.open(copy), "downloads") == photo_ids(year.first) | photo_ids(year.second)

    cli(*prune, "--with-runs")
    assert store.release_names() == [year.second.release.name]
    assert photo_ids(divshift.open(copy), "downloads") == photo_ids(year.second)
    assert not list(copy.glob("runs/*"))
    embedded = set(pl.read_parquet(year.folder / "store/embeddings")["photo_id"])
    assert set(pl.read_parquet(copy / "embeddings")["photo_id"]) == embedded & photo_ids(year.second) != embedded
    assert photo_ids(year.first, "partitions") - photo_ids(year.second), "some photos were withdrawn"
    for _ in ("once", "again"):
        assert sorted(stored_in_shards(copy / "cache/shards")["photo_id"]) == sorted(streamed(year.second))
        assert streamed(divshift.open(copy)) == streamed(year.second)
        cli(*prune)
    shutil.rmtree(copy / "cache")
    cli("photos", "--store", copy, "--set=source.photos=" + str(copy))
    assert "Top1-Obs" in cli("train", "XX-03", "--frozen", "--set", SMALL_RECIPE[0], "--store", copy).out
