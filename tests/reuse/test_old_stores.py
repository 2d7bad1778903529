"""A store of each earlier format, written by the commit that released it, opens whole."""

import io
import os
import shutil
import subprocess
import sys
import tarfile
from functools import partial
from pathlib import Path

import polars as pl
import pytest

import divshift
from divshift.query.definitions import for_spark
from divshift.store import Store
from tests.inputs import NO_REMEDIES, SMALL_RECIPE, says

pytestmark = pytest.mark.slow

# The commit that released each format, and what it is asked to do after building and fetching.
FORMATS = {
    1: ("ec63f20", ["study spatial --frozen"]),
    2: (
        "46be8a6",
        ["audit", "study spatial --frozen", "train random --recipe frequency", "range 1000000 --run random"],
    ),
}
PACKAGES = ("cli", "commands", "conf", "jobs", "report", "stats", "synthetic", "training", "udfs")
WRITE_A_STORE = """
import sys, divshift
from divshift.cli.main import main

world, store, tables, commands, *settings = sys.argv[1:]
for command in (["build", world, *settings], ["photos"], *map(str.split, commands.splitlines())):
    try:
        main([*command, "--store", store])
    except SystemExit as ended:
        assert not ended.code, command
benchmark = divshift.open(store)
for table in benchmark.tables:
    rows = benchmark.frame(f"SELECT COLUMNS(lambda c: c != 'geometry') FROM {table}")
    rows.write_parquet(f"{tables}/{table}", mkdir=True)
"""


@pytest.fixture(scope="module", params=FORMATS)
def written(request, world, once):
    return once.make("written", partial(write_a_store, request.param, world), name=f"format-{request.param}")


def write_a_store(number, world, folder):
    commit, commands = FORMATS[number]
    archive = subprocess.run(["git", "archive", commit], cwd=Path(__file__).parents[2], capture_output=True)
    if archive.returncode:
        pytest.skip(f"this checkout lacks the commit {commit}")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as source:
        source.extractall(folder / "source", filter="data")
    package = shutil.copytree(folder / "source/core", folder / "code/divshift")
    for name in filter(lambda name: (folder / "source" / name).exists(), PACKAGES):
        shutil.copytree(folder / "source" / name, package / name)
    arguments = [
        world,
        folder / "store",
        folder / "tables",
        "\n".join(commands),
        *(f"--set={each}" for each in SMALL_RECIPE),
    ]
    paths = filter(None, [str(package.parent), os.environ.get("PYTHONPATH")])
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths)}
    subprocess.run([sys.executable, "-c", WRITE_A_STORE, *arguments], env=environment, cwd=folder, check=True)
    assert divshift.open(folder / "store").manifest["format"] == number


@pytest.fixture
def old(written, tmp_path):
    return shutil.copytree(written / "store", tmp_path / "store")


def test_every_table_has_its_rows(written):
    benchmark = divshift.open(written / "store")
    assert len(pl.read_parquet(written / "tables/results")) > 0
    for path in (written / "tables").iterdir():
        before = pl.read_parquet(path)
        now = benchmark.frame(f"SELECT {', '.join(f'{path.name}.{name}' for name in before.columns)} FROM {path.name}")
        assert now.sort(pl.all()).equals(before.sort(pl.all())), path.name


def test_every_file_is_known_as_ours(written):
    store = written / "store"
    unknown = {str(path) for path in store.rglob("*") if path.is_file()} - {path.path for path in Store(store).files()}
    assert unknown == {str(store / ".current.lock")}


def test_spark_reads_old_and_new_results_together(old, spark, cli, tmp_path):
    def assert_spark_agrees():
        benchmark, registered, defined = divshift.open(old), spark.newSession(), spark.newSession()
        benchmark.register(registered)
        for statement in for_spark(benchmark.release):
            defined.sql(statement.replace("VIEW", "TEMPORARY VIEW", 1))
        for query in ("SELECT count(*), count(significant) FROM results", "SELECT count(species_id) FROM predictions"):
            expected = benchmark.frame(query).row(0)
            assert tuple(registered.sql(query).first()) == tuple(defined.sql(query).first()) == expected

    assert_spark_agrees()
    cli("study", "temporal", "--frozen", NO_REMEDIES, "--store", old)
    assert_spark_agrees()


def test_its_results_stay_when_the_study_is_run_again(old, cli):
    cli("report", "--store", old)
    page, is_format_1 = next(old.glob("reports/*/report.html")), divshift.open(old).manifest["format"] == 1
    assert ("nothing is concluded from them" in page.read_text()) == is_format_1
    assert ("How biased are the records?" in page.read_text()) != is_format_1
    before = divshift.open(old).frame("FROM results ORDER BY ALL")
    cli("study", "spatial", "--frozen", "--store", old)
    cli("report", "--store", old)
    assert "spatial bias" in page.read_text()
    assert (
        divshift.open(old)
        .frame("FROM results WHERE recipe IN ? ORDER BY ALL", [list({*before["recipe"]})])
        .equals(before)
    )


def test_its_runs_and_photos_are_used_and_it_goes_on_to_a_new_release(old, world, cli, spark):
    assert (
        f"DivShift {divshift.open(old).manifest['versions']['divshift']} built it" in cli("status", "--store", old).out
    )
    run = divshift.open(old).frame("SELECT any_value(run) FROM results WHERE train = 'modified' AND remedy = 'none'")
    assert (
        "small." in cli("predict", next(world.parent.glob("bucket/photos/*")), "--run", run.item(), "--store", old).out
    )
    assert len(next(iter(divshift.open(old).dataset("modified")))) == 3
    cli("build", world, "--store", old)
    said = cli("photos", "--store", old).err
    assert "Fetching photos: 0 tried" in said
    assert "Packing shards: 0 in 0 shards" in said
    assert len(next(iter(divshift.open(old).dataset("modified")))) == 3
    assert says(cli("diff", "--store", old).out, "0 species in")


def test_it_is_verified_refreshed_and_rolled_back_to(old, world, cli, spark):
    first = divshift.open(old).release.name
    assert ("have no checksum" in cli("verify", "--store", old).out) == (divshift.open(old).manifest["format"] == 1)
    assert "Region: XX-01 has" in cli("audit", "--store", old).out
    cli("refresh", world, "--store", old)
    assert divshift.open(old).release.name != first
    assert first in cli("rollback", "--store", old).out
    assert "was rolled back" in cli("refresh", world, "--store", old).out
    cli("prune", "--keep=1", "--store", old)
    cli("verify", "--store", old)
