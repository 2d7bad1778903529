"""The spatial join of points to polygons."""

from collections.abc import Mapping

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from divshift.udfs.layers.cover import MIN_METRES_PER_DEGREE, MOST_LATITUDE

# The length of a degree at a point's latitude, on the WGS84 ellipsoid.
METRES_EAST = "111412.84 * cos(radians(latitude)) - 93.5 * cos(3 * radians(latitude))"
METRES_NORTH = "111132.92 - 559.82 * cos(2 * radians(latitude)) + 1.175 * cos(4 * radians(latitude))"
CODES = 1 << 25  # No layer has more distinct values, and a match then stays exact in a double.


def join_polygons(
    points: DataFrame, pieces: DataFrame, edges: DataFrame | None, snap_m: Mapping[str, float]
) -> DataFrame:
    """Give each point the least code of the polygons that hold it, or else that of the nearest within reach.

    `points` has a `part` and a `row`, a `longitude` and a `latitude`, and an `x` and a `y` in the polygons' plane.
    `pieces` has the polygons, cut small, as `piece`. `edges` has their outlines in degrees, as `edge`.
    Both have a column of codes for each key of `snap_m`. In the result, that column holds `millimetres` and a `code`.
    """
    held = points.withColumn("point", F.expr("ST_Point(x, y)")).join(
        F.broadcast(pieces), F.expr("ST_Intersects(piece, point)"), "left"
    )
    matches = {name: _match(pieces[name], F.lit(0)) for name in snap_m}
    if edges is not None:
        held = _with_edges_in_reach(held, edges, max(snap_m.values()))
        for name, reach_m in snap_m.items():
            snapped = F.when(F.col("metres") <= reach_m, _match(edges[name], F.col("metres")))
            matches[name] = F.coalesce(matches[name], snapped)
    best = held.groupBy("part", "row").agg(*(F.min(match).alias(name) for name, match in matches.items()))
    return best.withColumns({name: _unpacked(F.col(name)) for name in snap_m})


def _with_edges_in_reach(points: DataFrame, edges: DataFrame, reach_m: float) -> DataFrame:
    """Join each point that no piece holds to the edges around it, and measure the `metres` to them.

    Sedona's own distances in metres are between centroids, so this joins on a box and measures in a local plane.
    """
    north = reach_m / MIN_METRES_PER_DEGREE
    poleward = f"least(greatest(-ST_YMin(edge), ST_YMax(edge)) + {north}, {MOST_LATITUDE})"
    reach = f"ST_Expand(edge, {north} / cos(radians({poleward})), {north})"
    distance = "ST_Distance(ST_Scale(edge, east, north), ST_Point(longitude * east, latitude * north))"
    return (
        points.withColumn("place", F.when(F.col("piece").isNull(), F.expr("ST_Point(longitude, latitude)")))
        .drop("point", "piece")
        .join(F.broadcast(edges.withColumn("reach", F.expr(reach))), F.expr("ST_Intersects(reach, place)"), "left")
        .withColumns({"east": F.expr(METRES_EAST), "north": F.expr(METRES_NORTH)})
        .withColumn("metres", F.expr(distance))
    )


def _match(code: Column, metres: Column) -> Column:
    """The least of these is the nearest polygon, and among equals the least code. Spark is far slower with a pair."""
    millimetres = F.floor(metres * 1000 + 0.5).cast("long")
    return millimetres * CODES + code


def _unpacked(match: Column) -> Column:
    parts = F.struct(F.floor(match / CODES).alias("millimetres"), (match % CODES).alias("code"))
    return F.when(match.isNotNull(), parts)
