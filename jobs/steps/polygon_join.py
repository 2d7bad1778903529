"""Sedona's exact join: the polygons that hold a point, or else those near enough to snap to."""

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from divshift.udfs.layers.cover import MIN_METRES_PER_DEGREE
from divshift.udfs.layers.polygons.layer import PolygonLayer
from divshift.udfs.layers.polygons.locating import CODE_BITS, Locator

POINTS = "longitude double, latitude double, _x double, _y double, _row long, _part long"

# The length of a degree at the point's latitude, on the WGS84 ellipsoid.
METRES_EAST = "(111412.84 * cos(radians(latitude)) - 93.5 * cos(3 * radians(latitude)))"
METRES_NORTH = "(111132.92 - 559.82 * cos(2 * radians(latitude)) + 1.175 * cos(4 * radians(latitude)))"
# Sedona's own distances in metres are between centroids, so this measures in a local plane.
METRES = f"""ST_Distance(
    ST_Scale(_near, {METRES_EAST}, {METRES_NORTH}), ST_Point(longitude * {METRES_EAST}, latitude * {METRES_NORTH})
)"""


def match_polygons(points: DataFrame, pieces: DataFrame, edges: DataFrame, locator: Locator) -> DataFrame:
    """A row for each piece of one file that holds a point, or failing that for each edge within reach of it.

    It has the point's `_part` and `_row`, and each layer's rank, of which the least wins.
    """
    layers = locator.layers

    def side(shapes: DataFrame, name: str) -> DataFrame:
        codes = (F.col(layer.name).alias(f"{name}_{layer.name}") for layer in layers)
        return F.broadcast(shapes.select(F.expr("ST_GeomFromWKB(_wkb)").alias(name), *codes))

    def rank(layer: PolygonLayer) -> Column:
        nearness = F.shiftleft(F.round(F.col("_metres") * 1000).cast("long"), CODE_BITS)
        snapped = F.when(F.col("_metres") <= layer.snap_m, nearness + F.col(f"_near_{layer.name}"))
        return F.coalesce(f"_holder_{layer.name}", snapped).alias(layer.name)

    # ST_Contains would drop a point on a border. ST_Intersects finds both sides.
    held = points.join(side(pieces, "_holder"), F.expr("ST_Intersects(_holder, ST_Point(_x, _y))"), "left")
    if not (north := locator.reach_m / MIN_METRES_PER_DEGREE):
        return held.select("_part", "_row", *(F.col(f"_holder_{layer.name}").alias(layer.name) for layer in layers))
    east = f"least({north}D / cos(radians(latitude)), 180D)"
    box = f"ST_PolygonFromEnvelope(longitude - {east}, latitude - {north}D, longitude + {east}, latitude + {north}D)"
    return (
        held.drop("_holder")
        .withColumn("_box", F.when(F.col(f"_holder_{layers[0].name}").isNull(), F.expr(box)))
        .join(side(edges, "_near"), F.expr("ST_Intersects(_near, _box)"), "left")
        .withColumn("_metres", F.when(F.col("_near").isNotNull(), F.expr(METRES)))
        .select("_part", "_row", *map(rank, layers))
    )
