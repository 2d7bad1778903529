import pytest
from pyspark.sql import functions as F

from divshift.jobs.building.polygon_join import join_polygons
from divshift.jobs.spark.session import enable_sedona


def test_sedona_joins_points_to_polygons_and_snaps_them(spark):
    def shapes(name, rows):
        return spark.createDataFrame(rows, "wkt string, region int").select(
            F.expr("ST_GeomFromWKT(wkt)").alias(name), "region"
        )

    enable_sedona(spark)
    places = {"inside": 0.5, "on the border": 1.0, "just outside": 2.01, "far": 2.1}
    rows = [(0, name, longitude, 0.0, longitude, 0.0) for name, longitude in places.items()]
    points = spark.createDataFrame(rows, "part int, row string, longitude double, latitude double, x double, y double")
    squares = [("POLYGON ((0 -1, 1 -1, 1 1, 0 1, 0 -1))", 7), ("POLYGON ((1 -1, 2 -1, 2 1, 1 1, 1 -1))", 3)]
    edges = shapes("edge", [("LINESTRING (2 -1, 2 1)", 3)])

    joined = join_polygons(points, shapes("piece", squares), edges, {"region": 5000})

    assert joined._jdf.queryExecution().sparkPlan().toString().count("BroadcastIndexJoin") == 2
    assert {each.row: each.region and tuple(each.region) for each in joined.collect()} == {
        "inside": (0, 7),
        "on the border": (0, 3),
        "just outside": (pytest.approx(1_113_195, abs=10), 3),  # A hundredth of a degree of the equator.
        "far": None,
    }
