"""Each mistake exits 2 with its cause, and leaves the store as it was."""

import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

from tests.inputs import observation, says, snapshot, write_inputs, write_raster, write_table

ROWS = [observation(number) for number in range(300)]


def drop_column(folder):
    write_table(folder / "dump/observations.csv.gz", [{k: v for k, v in ROWS[0].items() if k != "taxon_id"}])


def truncate(folder):
    path = folder / "dump/photos.csv.gz"
    path.write_bytes(path.read_bytes()[:-200])


def garble(folder):
    write_table(folder / "dump/observations.csv.gz", [*ROWS, *(observation(n, observed_on="soon") for n in "abcdefg")])


MISTAKES = {
    "column": (drop_column, [], "observations.csv.gz: the header has no column taxon_id"),
    "truncated": (truncate, [], "photos.csv.gz: the file is cut short"),
    "malformed": (garble, [], "7 of 307 rows are malformed"),
    "no crs": (lambda folder: write_raster(folder / "hfi.tif", np.ones((3, 3)), crs=None), [], "Set layers.hfi.crs"),
    "elsewhere": (lambda folder: write_raster(folder / "hfi.tif", np.ones((3, 3)), west=20), [], "covers none"),
    "all nodata": (None, ["layers.hfi.nodata=[5]"], "has a value at none of the 300 kept points"),
    "key": (None, ["filters.min_year=1"], "Did you mean min_years?"),
    "syntax": (None, ["partitions.odd.where=hfi >"], "partitions.odd: Spark cannot use 'hfi >'"),
    "name": (None, ["partitions.odd.where=hif > 1"], "`hif`"),
    "chance": (None, ["partitions.odd.where=rand() < 0.5"], "differs from run to run"),
    "long name": (None, [f"partitions.{'x' * 300}.where=year > 0"], "has too long a name"),
    "region": (None, ["regions.keep=['AX']"], "no polygon is named AX"),
    "nothing kept": (None, ["filters.years=[1990, 1991]"], "too_recent: 300 (see filters.years)"),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_refused(mistake, cli, store, tmp_path):
    spoil, overrides, message = MISTAKES[mistake]
    config, copy = write_inputs(tmp_path, ROWS), shutil.copytree(store, tmp_path / "store")
    if spoil:
        spoil(tmp_path)
    before = snapshot(copy)
    refusal = cli("build", config, "--store", copy, *(f"--set={override}" for override in overrides), code=2)
    assert says(refusal.err, message)
    assert "Traceback" not in refusal.err
    assert snapshot(copy) == before


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ("odd.where=assert_true(hfi < 0) IS NULL", "partitions.odd: it fails on some observations"),
        ('"z*".each=repeat(region, 300)', "has too long a name"),
    ],
)
@pytest.mark.slow
def test_a_rule_that_fails_on_the_rows_is_named(rule, message, cli, spark, tmp_path):
    refusal = cli("build", write_inputs(tmp_path, ROWS), "--store", tmp_path / "s", f"--set=partitions.{rule}", code=2)
    assert message in refusal.err.splitlines()[-1]
    assert not list(tmp_path.glob("s/releases/*"))


def test_no_java(tmp_path):
    start = "import sys; sys.prefix = '/nowhere'; from divshift.cli.main import main; main()"
    command = [sys.executable, "-c", start, "build", write_inputs(tmp_path, ROWS), "--store", tmp_path / "store"]
    refusal = subprocess.run(command, env=os.environ | {"PATH": "", "JAVA_HOME": ""}, capture_output=True, text=True)
    assert refusal.returncode == 2
    assert "Spark needs Java" in refusal.stderr
    assert not (tmp_path / "store").exists()


def test_check_reports_every_problem_at_once(cli, spark, tmp_path, monkeypatch):
    config = write_inputs(tmp_path, [observation(1)])
    assert cli("check", config).out.count("ok  ") == 7
    assert "hfl" in cli("check", config, "--set=partitions.mine.where=hfl > 1", code=2).err
    write_raster(tmp_path / "hfi.tif", [[1.0]], west=20)
    (tmp_path / "dump/taxa.csv.gz").unlink()
    monkeypatch.setenv("DIVSHIFT_SEDONA_JARS", "lost.jar")
    problems = cli("check", config, code=2).err
    assert all(part in problems for part in ("no such jar", "no taxa.csv", "covers none of the kept regions"))


@pytest.mark.slow
def test_a_callers_session_without_sedona_is_told_what_to_add(tmp_path):
    script = """if True:
        import sys, divshift.config_file, divshift.jobs.build, divshift.store, pyspark.sql
        spark = pyspark.sql.SparkSession.builder.master("local[1]").config("spark.ui.enabled", False).getOrCreate()
        divshift.jobs.build.build(divshift.config_file.load_config(sys.argv[1]), divshift.store.Store("store"), spark)
    """
    config = write_inputs(tmp_path, [observation(1)])
    finished = subprocess.run([sys.executable, "-c", script, config], cwd=tmp_path, capture_output=True, text=True)
    assert "Sedona's jar is not on this Spark session's class path. Start Spark with --packages" in finished.stderr


def test_a_jar_for_another_spark_is_named(cli, spark, tmp_path, monkeypatch):
    (jar := tmp_path / "sedona-spark-shaded-3.4_2.12-1.8.0.jar").touch()
    monkeypatch.setenv("DIVSHIFT_SEDONA_JARS", str(jar))
    assert "is for Spark 3.4, and this is" in cli("check", write_inputs(tmp_path, [observation(1)]), code=2).err


@pytest.mark.slow
def test_a_mistake_gets_its_message_and_nothing_else(tmp_path):
    config, here = write_inputs(tmp_path, ROWS), tmp_path / "here"
    here.mkdir()
    command = [
        sys.executable,
        "-m",
        "divshift.cli",
        "build",
        config,
        "--store=store",
        "--set=partitions.a.where=hif > 1",
    ]
    refusal = subprocess.run(command, cwd=here, capture_output=True, text=True)
    assert [line.split()[0] for line in (refusal.stdout + refusal.stderr).splitlines()] == ["Starting", "error:"]
    assert list(here.iterdir()) == []
