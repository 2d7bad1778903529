"""Real observations and layers, against an answer that was computed with GeoPandas and rasterio."""

import json

import numpy as np
import polars as pl
import pyarrow.parquet as pq

import divshift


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
    assert json.loads(pq.read_metadata(file).metadata[b"geo"])["columns"]["geometry"]["crs"]["id"]["code"] == 4326
    points = geopandas.read_parquet(file)
    assert (points.geometry.x == points.longitude).all()


def test_spark_views_agree_with_duckdb(pacific, spark):
    benchmark = divshift.open(pacific)
    session = spark.newSession()
    assert sorted(benchmark.register(session)) == benchmark.tables
    for table in benchmark.tables:
        assert session.table(table).count() == benchmark.table(table).num_rows
