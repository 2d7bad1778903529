"""Real observations and layers, against an answer that was computed with GeoPandas and rasterio."""

import gzip
import json
import random

import numpy as np
import polars as pl
import pyarrow.parquet as pq
import pytest

import divshift
from tests.inputs import assert_same_tables


def test_gives_the_expected_observations(pacific, shared):
    text = dict.fromkeys(["l2_ecoregion", "l3_ecoregion"], pl.String)
    expected = pl.read_csv(shared / "pacific/expected.csv.gz", schema_overrides=text, infer_schema_length=None)
    ours = divshift.open(pacific).frame(f"SELECT {', '.join(expected.columns)} FROM observations ORDER BY 1")
    assert len(ours) == len(expected) == 30_934
    for column in expected.sort("observation_uuid"):
        if column.dtype.is_numeric():
            tolerance = {"rtol": 0.015, "atol": 1} if column.name == "region_distance_m" else {"rtol": 1e-6}
            np.testing.assert_allclose(
                ours[column.name].to_numpy(), column.to_numpy(), err_msg=column.name, **tolerance
            )
        else:
            assert ours[column.name].to_list() == column.to_list(), column.name


def test_funnel_adds_up(pacific):
    assert divshift.open(pacific).frame("SELECT sum(observations)::INT FROM funnel").item() == 74_909


def test_neither_row_order_nor_task_count_matters(pacific, shared, cli, tmp_path):
    for table in (shared / "pacific/dump").iterdir():
        header, *rows = gzip.decompress(table.read_bytes()).splitlines(keepends=True)
        random.Random(0).shuffle(rows)
        (tmp_path / table.stem).write_bytes(b"".join([header, *rows]))
    changes = ["--set", f"source.dump={tmp_path}", "--set", "spark.sql.shuffle.partitions=7"]
    cli("build", shared / "pacific/build.toml", "--store", tmp_path / "store", *changes)
    assert_same_tables(pacific, tmp_path / "store")


@pytest.mark.parametrize(
    "unit", ["observer_id, observed_on, if(observer_id IS NULL, observation_uuid, '')", "photo_id"]
)
def test_nothing_is_in_two_splits(pacific, unit):
    query = f"""
        SELECT count(DISTINCT p.split) AS splits FROM partitions AS p JOIN observations USING (observation_uuid)
        WHERE name IN ('random', 'wilderness', 'modified', 'casual', 'US-CA', 'CA-BC') GROUP BY {unit}
    """
    assert divshift.open(pacific).frame(query)["splits"].max() == 1


def test_split_follows_the_documented_hash(pacific):
    query = """
        SELECT ('0x' || md5('0/' || coalesce(observer_id || '/' || observed_on, observation_uuid))[:8])::BIGINT
            / 2 ** 32 AS draw, split = if(draw < 0.2, 'test', if(draw < 0.28, 'validation', 'train')) AS agrees
        FROM observations
    """
    assert divshift.open(pacific).frame(query)["agrees"].all()


def test_partitions_hold_what_their_conditions_say(pacific):
    benchmark = divshift.open(pacific)
    challenge = " OR ".join(
        f"observed_on BETWEEN '{first}' AND '{last}'"
        for first, last in benchmark.manifest["config"]["events"]["city_nature_challenge"]
    )
    conditions = {
        "wilderness": "hfi <= 1",
        "modified": "hfi >= 4",
        "city_nature": challenge,
        "CA-BC": "region = 'CA-BC'",
    }
    conditions["casual"] = "observer_id IN (SELECT observer_id FROM observations GROUP BY 1 HAVING count(*) < 50)"
    for name, condition in conditions.items():
        query = (
            f"SELECT photo_id FROM photos JOIN observations USING (observation_uuid) WHERE labelled AND ({condition})"
        )
        members = benchmark.frame("SELECT photo_id FROM partitions WHERE name = ?", [name])
        assert set(members["photo_id"]) == set(benchmark.frame(query)["photo_id"]) != set()


def test_points_are_geoparquet_in_wgs84(pacific):
    import geopandas

    file = next(pacific.glob("releases/*/observations/region=US-CA/*.parquet"))
    assert "crs" not in json.loads(pq.read_metadata(file).metadata[b"geo"])["columns"]["geometry"]
    points = geopandas.read_parquet(file)
    assert (points.geometry.x == points.longitude).all()


def test_spark_views_agree_with_duckdb(pacific, spark):
    benchmark = divshift.open(pacific)
    assert sorted(benchmark.register(spark)) == benchmark.tables
    for table in benchmark.tables:
        assert spark.table(table).count() == benchmark.table(table).num_rows
