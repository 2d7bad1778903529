"""What a researcher does with a store: compares models, and hands it to a colleague."""

import json
import os
import shutil
import subprocess
import sys

import polars as pl
import pytest

import divshift
from divshift import InputError, commands
from tests.inputs import says
from tests.servers import from_folder, serve

WITHOUT_SPARK = """
import sys
class Absent:
    def find_spec(self, name, *_):
        if name in ("pyspark", "py4j", "rasterio", "shapely", "pyproj", "pyogrio", "torch", "numba"):
            raise ModuleNotFoundError(name, name=name)
sys.meta_path.insert(0, Absent())
from divshift.cli.main import run
run()
"""


def colleague(*arguments):
    """Runs `divshift` where Spark, GDAL and PyTorch cannot be imported, and Java cannot be found."""
    command = [sys.executable, "-c", WITHOUT_SPARK, *map(str, arguments)]
    environment = {"PYTHONPATH": os.environ.get("PYTHONPATH", "")}
    done = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert done.returncode == 0, done.stderr
    return done.stdout


def answers(store, right):
    """The truth where a condition holds, and otherwise the next species."""
    query = f"""
        SELECT photo_id, if({right}, p.species_id, s.next) AS prediction FROM photos AS p
        JOIN observations USING (observation_uuid)
        JOIN (SELECT species_id, coalesce(lead(species_id) OVER (ORDER BY species_id), 0) AS next FROM species) AS s
            ON s.species_id = p.species_id
    """
    return divshift.open(store).frame(query)


def test_a_perfect_file_and_a_wrong_one_are_told_apart(fresh, cli, tmp_path):
    benchmark = divshift.open(fresh)
    assert "no model to rank" in cli("compare", "--store", fresh, code=2).err
    with pytest.raises(InputError, match="which partition"):
        benchmark.evaluate({1: 2})
    benchmark.evaluate(answers(fresh, "true").to_pandas(), "XX-01", "perfect")
    benchmark.evaluate(dict(answers(fresh, "false").rows()), "XX-01", "wrong")
    benchmark.evaluate(answers(fresh, "region = 'XX-01'"), "XX-01", "homebound")
    board = commands.compare(fresh, "XX-01", "XX-02").rows
    assert board.select(
        "recipe", "in_domain", "shifted", "shifted_gap", "in_domain_significant", "shifted_significant"
    ).rows() == [
        ("perfect", 1, 1, 0, False, False),
        ("homebound", 1, 0, -1, False, True),
        ("wrong", 0, 0, -1, True, True),
    ]
    assert "-1.000*" in cli("compare", "--store", fresh, "--output", tmp_path / "board.csv").out
    assert len(pl.read_csv(tmp_path / "board.csv")) == 9

    page = commands.report(fresh, "homebound").read_text()
    for part in (
        "Leaderboard",
        "more robust",
        "See the shift",
        "data:image/jpeg",
        "taken for",
        "CC-BY",
        "Table A1",
        "Table A3",
    ):
        assert part in page
    tables = benchmark.release.report / "tables"
    assert pl.read_csv(tables / "diffs-paper.csv").columns[2:6] == ["top1_obs", "top1_spec", "top1_wgt", "top1_luc"]
    query = """
        SELECT count(*), avg(labelled::INT) FROM photos JOIN observations USING (observation_uuid)
        WHERE hfi >= 4 AND NOT contested
    """
    modified = pl.read_csv(tables / "characteristics.csv").filter(partition="modified")
    assert modified.select("images", "labelled").row(0) == pytest.approx(benchmark.frame(query).row(0), rel=0.01)


@pytest.mark.slow
def test_remedies_and_seeds_share_one_set_of_photos(embedded):
    settings = ['study.remedies=["joint", "mix_corrected"]', "study.seeds=2"]
    results = commands.study(embedded, ["spatial"], frozen=True, overrides=settings).results.filter(
        "headline", train="modified"
    )
    board = commands.compare(embedded, "modified").rows
    assert (set(board["remedy"]), set(board["seeds"])) == ({"none", "joint", "mix_corrected"}, {2})
    gains = results.filter(remedy="joint")["gain"].mean()
    assert board.filter(remedy="joint")["shifted"].item() - board.filter(remedy="none")[
        "shifted"
    ].item() == pytest.approx(gains)


@pytest.fixture
def shared_folder(fresh, cli, tmp_path):
    cli("share", tmp_path / "shared", "--store", fresh)
    return shutil.move(tmp_path / "shared", tmp_path / "elsewhere")


@pytest.mark.slow
def test_the_same_predictions_give_the_same_results_with_no_spark(redwoods, cli, tmp_path):
    """These photos have revisits, which need no coordinates once they are shared."""
    own, shared = shutil.copytree(redwoods, tmp_path / "own"), tmp_path / "shared"
    cli("share", shared, "--store", own)
    answers(own, "hash(photo_id) % 3 > 0").write_csv(tmp_path / "model.csv")
    cli("score", tmp_path / "model.csv", "--train=CA-BC", "--store", own)
    colleague("score", tmp_path / "model.csv", "--train=CA-BC", "--store", shared)
    for table in ("* EXCLUDE scored_at FROM results", "* FROM group_results"):
        ours, theirs = (
            divshift.open(each).frame(f"SELECT {table} WHERE recipe = 'model.csv' ORDER BY ALL")
            for each in (own, shared)
        )
        assert ours.equals(theirs)
        assert "revisits" not in ours.columns or ours["in_domain_revisits"].max() > 0
    assert "model.csv" in colleague("compare", "--store", shared)
    colleague("report", "--store", shared)


def test_a_shared_folder_holds_no_place_and_no_path(shared_folder, fresh, world, cli):
    for path in filter(lambda path: path.is_file() and "catalog" not in path.parts, shared_folder.rglob("*")):
        if path.suffix == ".parquet":
            rows = pl.read_parquet(path)
            assert not {"geometry", "hfi", "bio_1", "text"} & {column.name for column in rows if column.count()}
            assert not any(column.count() for column in rows if column.name in ("latitude", "longitude"))
        else:
            assert str(world.parent) not in path.read_text()
            assert str(fresh.parent) not in path.read_text()
    assert json.loads(next(shared_folder.glob("releases/*/manifest.json")).read_text())["shared"]
    assert not (shared_folder / "catalog").exists()
    cli("verify", "--store", shared_folder)
    cli("status", "--store", shared_folder)
    release = divshift.open(shared_folder).release
    assert release.store.find(key=release.manifest["key"]) is None  # A build must not take it for its own.
    assert "already is something" in cli("share", shared_folder, "--store", fresh, code=2).err
    assert "no coordinates" in cli("share", fresh / "new", "--store", fresh, "--group=latitude", code=2).err
    for command in (["train", "random", "--recipe=covariates"], ["audit"], ["patches"]):
        assert "no coordinates" in cli(*command, "--store", shared_folder, code=2).err


@pytest.mark.slow
def test_a_colleague_is_told_which_photos_have_gone_or_changed(shared_folder, fresh, world, cli, tmp_path):
    bucket = shutil.copytree(world.parent / "bucket", tmp_path / "bucket")
    query = "SELECT photo_id FROM partitions WHERE name = 'random' AND split = 'test' ORDER BY 1 LIMIT 3"
    gone, changed, other = (
        next(bucket.glob(f"photos/{each}/*")) for each in divshift.open(fresh).frame(query)["photo_id"]
    )
    gone.unlink()
    shutil.copy(other, changed)
    with serve(from_folder(bucket)) as server:
        printed = colleague("photos", "--store", shared_folder, f"--set=source.photos={server.url}")
    assert says(printed, f"1 photos have gone since this store was shared: {gone.parent.name}")
    assert says(printed, f"1 photos have changed since this store was shared: {changed.parent.name}")
    assert "Top1-Obs" in cli("train", "random", "--frozen", "--store", shared_folder).out
    scored = [
        divshift.open(each).evaluate(answers(fresh, "true"), "random").drop("scored_at")
        for each in (fresh, shared_folder)
    ]
    assert scored[0].equals(scored[1])


def test_a_copied_release_can_be_scored_or_says_why_not(fresh, cli, tmp_path):
    answers(fresh, "true").write_csv(tmp_path / "model.csv")
    score = ["score", tmp_path / "model.csv", "--train=random", "--store"]
    shutil.copytree(fresh / "releases", tmp_path / "copy/releases")
    shutil.copy(fresh / "current.json", tmp_path / "copy")
    assert "100.0% on random" in cli(*score, tmp_path / "copy").out
    assert "`divshift share` writes a store" in cli(*score, divshift.open(tmp_path / "copy").release.folder, code=2).err
