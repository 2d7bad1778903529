"""Gives each point the polygon that holds it, or the nearest one, for every polygon layer at once."""

from collections.abc import Sequence

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from divshift.udfs.cover import MIN_METRES_PER_DEGREE
from divshift.udfs.layers import PolygonColumn

# Millimetres and a code share one long, so that its minimum is the nearest polygon, then the least value.
CODE_BITS = 32

# The length of a degree at the point's latitude, on the WGS84 ellipsoid.
METRES_EAST = "(111412.84 * cos(radians(latitude)) - 93.5 * cos(3 * radians(latitude)))"
METRES_NORTH = "(111132.92 - 559.82 * cos(2 * radians(latitude)) + 1.175 * cos(4 * radians(latitude)))"


def join_polygons(points: DataFrame, pieces: DataFrame, columns: Sequence[PolygonColumn]) -> DataFrame:
    """Add each column's code, and `region_distance_m`. No two points may be equal in every column."""
    coded = [F.col(column.name).alias(_code(column)) for column in columns]
    pieces = F.broadcast(pieces.select(F.expr("ST_GeomFromWKB(_wkb)").alias("_piece"), *coded))
    located = _snap(_contain(points, pieces, columns), pieces, columns)

    def code(column: PolygonColumn) -> Column:
        return F.coalesce(column.name, F.col(_nearest(column)) % (1 << CODE_BITS)).alias(column.name)

    snapped_m = F.shiftright(_nearest(columns[0]), CODE_BITS) / 1000
    distance = F.when(F.col("region").isNotNull(), 0.0).otherwise(snapped_m)
    return located.select(*points.columns, *map(code, columns), distance.alias("region_distance_m"))


def _contain(points: DataFrame, pieces: DataFrame, columns: Sequence[PolygonColumn]) -> DataFrame:
    # ST_Contains would drop a point on a border. ST_Intersects finds both sides, and the least is taken.
    hits = points.join(pieces, F.expr("ST_Intersects(_piece, ST_Point(longitude, latitude))"), "left")
    return hits.groupBy(points.columns).agg(*(F.min(_code(column)).alias(column.name) for column in columns))


def _snap(points: DataFrame, pieces: DataFrame, columns: Sequence[PolygonColumn]) -> DataFrame:
    """For each column that a point lacks, find the nearest piece within reach."""
    north = max(column.snap_m for column in columns) / MIN_METRES_PER_DEGREE
    east = f"least({north}D / cos(radians(latitude)), 180D)"
    box = f"ST_PolygonFromEnvelope(longitude - {east}, latitude - {north}D, longitude + {east}, latitude + {north}D)"
    lacks_any = " OR ".join(f"{column.name} IS NULL" for column in columns)
    supplies = " OR ".join(f"({column.name} IS NULL AND {_code(column)} IS NOT NULL)" for column in columns)
    # Sedona's own distances in metres are between centroids, so this measures in a local plane.
    metres = f"""ST_Distance(
        ST_Scale(_piece, {METRES_EAST}, {METRES_NORTH}),
        ST_Point(longitude * {METRES_EAST}, latitude * {METRES_NORTH})
    )"""
    candidates = (
        points.withColumn("_box", F.expr(f"CASE WHEN {lacks_any} THEN {box} END"))
        .join(pieces, F.expr(f"ST_Intersects(_piece, _box) AND ({supplies})"), "left")
        .withColumn("_metres", F.expr(f"CASE WHEN _piece IS NOT NULL THEN {metres} END"))
    )

    def nearest(column: PolygonColumn) -> Column:
        rank = F.shiftleft(F.round(F.col("_metres") * 1000).cast("long"), CODE_BITS) + F.col(_code(column))
        return F.min(F.when(F.col("_metres") <= column.snap_m, rank)).alias(_nearest(column))

    return candidates.groupBy(points.columns).agg(*map(nearest, columns))


def _code(column: PolygonColumn) -> str:
    return f"_code_{column.name}"


def _nearest(column: PolygonColumn) -> str:
    return f"_nearest_{column.name}"
