"""DivShift removes and replaces only what it made."""

import shutil

import polars as pl
import pytest

import divshift
from divshift.store import Store
from tests.inputs import SMALL_RECIPE
from tests.operating.test_verify import flip_a_bit

# Each looks like something of ours.
IN_EVERY_FOLDER = ["notes.txt", "notes.json", "results.parquet", "epoch-best.safetensors", ".draft.partial", "a.tif"]
LOOKALIKES = [
    *("releases/v1/thesis.pdf", "releases/v2/manifest.json", "releases/20200101T000000-backup/photos/part-0.parquet"),
    *("cache/scans/notes/a.txt", "cache/scans/old/counts.json", "cache/unsettled/a.txt", "cache/shards/a/b/c/d.txt"),
    *("damaged/scan.png", "damaged/old/current.json", "reports/2026-OCT-survey.docx", "audits/2026/OCT-1/a.txt"),
    *("predictions/my-model/part-0.parquet", "results/2026-OCT-1/a.parquet", "runs/first/run.json", "leases/car.json"),
    *("jobs/ToDo-list-1.parquet", "photos/holiday/a.jpg", "embeddings/mine/part-0.parquet", "logs/field.log"),
]


def plant(paths):
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.suffix == ".parquet":
            pl.DataFrame({"photo_id": [-1], "mine": [True]}).write_parquet(path)
        else:
            path.write_text("The user's own.")
    return {path: path.read_bytes() for path in paths}


def changed(planted):
    return [path for path, content in planted.items() if not path.is_file() or path.read_bytes() != content]


def in_every_folder(root):
    return [folder / name for folder in (root, *root.rglob("*/")) for name in IN_EVERY_FOLDER]


@pytest.mark.slow
def test_no_command_touches_a_strangers_file_in_a_store(operator, world, tmp_path):
    store, small = operator.store, [f"--set={each}" for each in SMALL_RECIPE]
    score = ["score", tmp_path / "model.csv", "--train=random", "--replace"]
    pl.DataFrame(
        operator.rows("SELECT photo_id, species_id FROM photos"), ["photo_id", "prediction"], orient="row"
    ).drop_nulls().write_csv(score[1])
    work = [
        ["audit"],
        ["train", "XX-01", "--frozen", *small],
        ["train", "random", "--recipe=frequency"],
        ["range", "1000000", "--run=random"],
        ["predict", next(world.parent.glob("bucket/photos/*")), "--run=XX-01"],
        score,
        ["report"],
    ]
    for command in work:
        operator.run(*command)
    ours = {path.path for path in Store(store).files()}
    assert {str(path) for path in store.rglob("*") if path.is_file()} - ours == {str(store / ".current.lock")}
    benchmark = divshift.open(store)
    sizes = {table: benchmark.table(table).num_rows for table in benchmark.tables}

    planted = plant([*in_every_folder(store), *(store / name for name in LOOKALIKES)])
    assert {table: divshift.open(store).table(table).num_rows for table in sizes} == sizes
    for command in (*work, ["audit", "--set=audit.gaps=3"], ["photos"], ["verify"], ["share", tmp_path / "shared"]):
        operator.run(*command)
    assert not list((tmp_path / "shared").rglob("results.parquet"))
    operator.new_dump(20261127)
    operator.refresh()
    operator.run("rollback")
    operator.run("promote", operator.newest())
    planted |= plant(in_every_folder(store))
    for damaged in ("runs/*/epoch-0*", f"releases/{operator.first}/manifest.json", "audits/*/*/cells.tif"):
        flip_a_bit(next(store.glob(damaged)), share=0)
    operator.run("verify", "--repair", code=1)
    planted |= plant(in_every_folder(store / "damaged"))
    operator.run("prune", "--keep=1", "--with-runs")
    operator.run("verify")

    assert changed(planted) == []
    assert set(operator.states(code=0).values()) == {"done", "current"}
    left = [path for path in store.rglob("*") if path.is_file() and path not in planted]
    pruned = [store / "releases" / operator.first, store / "damaged", store / "runs"]
    assert [path for path in left if any(map(path.is_relative_to, pruned))] == []


@pytest.mark.parametrize(
    "command", [["build", "{world}"], ["refresh", "{world}"], ["audit", "{world}"], ["prune", "--keep=1"]]
)
def test_only_a_new_or_empty_folder_becomes_a_store(command, world, cli, tmp_path):
    planted = plant([tmp_path / name for name in LOOKALIKES])
    said = cli(*(word.format(world=world) for word in command), "--store", tmp_path, code=2).err
    assert "holds other files, and no store" in said
    assert changed(planted) == []
    assert {path for path in tmp_path.rglob("*") if path.is_file()} == planted.keys()


def test_a_fresh_volume_counts_as_empty(tmp_path):
    plant([tmp_path / ".DS_Store", tmp_path / "lost+found/1"])
    Store(tmp_path).check_writable()
    assert not Store(tmp_path).exists()


@pytest.mark.slow
def test_no_command_touches_a_strangers_file_beside_its_output(embedded, cli, tmp_path):
    out = tmp_path / "out"
    planted = plant([out / name for name in ("tmp_rows.csv", "rows.csv.tmp", "run.csv.truth.csv", "synthetic/dump/a")])
    for _ in ("new", "again"):
        cli("sql", 'SELECT 1 AS "=cmd()"', "--output", out / "rows.csv", "--store", embedded)
    assert (out / "rows.csv").read_text() == "'=cmd()\n1\n"
    for command in (["sql", "FROM funnel", "--format=csv"], ["report"]):
        assert "this is a folder" in cli(*command, "--output", out, "--store", embedded, code=2).err
        assert "a file stands" in cli(*command, "--output", out / "rows.csv/a.csv", "--store", embedded, code=2).err
    assert "neither empty nor an earlier demo" in cli("demo", out, code=2).err
    assert "already is something" in cli("share", out, "--store", embedded, code=2).err

    open_set = ["open-set", "random", "--frozen", "--store", embedded, "--run-file"]
    assert "may be your own" in cli(*open_set, out / "run.csv", "--rarest=1", code=2).err
    cli(*open_set, out / "other.csv", "--rarest=1")
    first = shutil.copy(out / "other.csv.truth.csv", tmp_path / "first.csv")
    cli(*open_set, out / "other.csv", "--rarest=2")
    assert (out / "other.csv.truth.csv").read_bytes() != first.read_bytes()
    assert changed(planted) == []
