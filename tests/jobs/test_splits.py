"""Splits and row order, on the synthetic world."""

import pytest

import divshift
from divshift.synthetic.dump import write_archive
from tests.inputs import assert_same_tables
from tests.months import changed

DRAW = "('0x' || md5('0/' || coalesce({}, observation_uuid))[:8])::BIGINT / 2 ** 32"


def follows_the_hash(store, key):
    draw = DRAW.format(key)
    expected = f"CASE WHEN {draw} < 0.2 THEN 'test' WHEN {draw} < 0.28 THEN 'validation' ELSE 'train' END"
    query = f"SELECT bool_and(split = {expected}), count(DISTINCT split) FROM observations"
    return divshift.open(store).frame(query).row(0) == (True, 3)


def most_splits_of_one(store, unit):
    query = f"""
        SELECT count(DISTINCT p.split) FROM partitions AS p JOIN observations USING (observation_uuid)
        WHERE name IN ('random', 'wilderness', 'modified', 'casual', 'XX-01') AND observer_id IS NOT NULL
        GROUP BY {unit}
    """
    return divshift.open(store).frame(query).to_series().max()


def test_the_split_follows_the_documented_hash(store):
    assert follows_the_hash(store, "observer_id || '/' || observed_on")


@pytest.mark.parametrize(("unit", "splits"), [("observer_id, observed_on", 1), ("photo_id", 1), ("observer_id", 3)])
def test_an_outing_stays_together_and_an_observer_need_not(store, unit, splits):
    assert most_splits_of_one(store, unit) == splits


@pytest.mark.slow
def test_splitting_by_observer_keeps_each_one_together(world, fresh, cli):
    cli("build", world, "--store", fresh, "--set=split.by=observer")
    assert follows_the_hash(fresh, "observer_id::VARCHAR")
    assert most_splits_of_one(fresh, "observer_id") == 1


def test_neither_the_order_of_rows_and_members_nor_the_task_count_matters(world, store, cli, tmp_path):
    def shuffled(rows):
        return rows.sample(fraction=1, shuffle=True, seed=0)

    tables = dict.fromkeys(["observations", "photos", "taxa", "observers"], shuffled)
    dump = changed(world.parent / "dump", tmp_path / "dump", **tables)
    archive = tmp_path / "inaturalist-open-data-20261127.tar.gz"
    write_archive(dump, archive, ["taxa", "observations", "photos", "observers"])
    changes = [f"--set=source.dump={archive}", "--set=spark.divshift.rowsPerTask=200"]
    cli("build", world, "--store", tmp_path / "store", *changes)
    assert_same_tables(store, tmp_path / "store")
