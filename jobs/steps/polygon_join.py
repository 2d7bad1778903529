"""Gives each point the polygon that holds it, or the nearest one, in every polygon layer."""

from collections.abc import Sequence

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from divshift.udfs.layers.cover import MIN_METRES_PER_DEGREE
from divshift.udfs.layers.polygons.joining import by_file, plane_columns
from divshift.udfs.layers.polygons.layer import PolygonLayer
from divshift.udfs.writing import snapped_column

# Millimetres and a code share one long, so that its minimum is the nearest polygon, then the least value.
CODE_BITS = 32

# The length of a degree at the point's latitude, on the WGS84 ellipsoid.
METRES_EAST = "(111412.84 * cos(radians(latitude)) - 93.5 * cos(3 * radians(latitude)))"
METRES_NORTH = "(111132.92 - 559.82 * cos(2 * radians(latitude)) + 1.175 * cos(4 * radians(latitude)))"
# Sedona's own distances in metres are between centroids, so this measures in a local plane.
METRES = f"""ST_Distance(
    ST_Scale(_near, {METRES_EAST}, {METRES_NORTH}), ST_Point(longitude * {METRES_EAST}, latitude * {METRES_NORTH})
)"""


def join_polygons(points: DataFrame, pieces: DataFrame, edges: DataFrame, layers: Sequence[PolygonLayer]) -> DataFrame:
    """Add each layer's code and `snapped_column`, `region_distance_m`, and `_copy`: 1 for a UUID's one row.

    If the rows of a UUID disagree, none has 1. One shuffle settles both that and the choice among polygons.
    """
    own = [name for name in points.columns if not name.startswith("_")]
    content = F.xxhash64(*own, *(F.col(name).isNull() for name in own))
    candidates = points.withColumns({"_row": F.monotonically_increasing_id(), "_content": content})
    for columns in by_file(layers):
        candidates = _match(candidates, pieces, edges, columns, plane_columns(layers, columns[0].file.crs))

    ordered = Window.partitionBy("observation_uuid").orderBy("_row")
    whole = ordered.rowsBetween(Window.unboundedPreceding, Window.unboundedFollowing)
    disagree = F.min("_content").over(whole) != F.max("_content").over(whole)
    ranked = candidates.select(
        *own,
        *(F.min(layer.name).over(whole).alias(layer.name) for layer in layers),
        (F.dense_rank().over(ordered) + disagree.cast("int")).alias("_copy"),
        F.lag("_row").over(ordered).eqNullSafe(F.col("_row")).alias("_repeats"),
    )
    return ranked.where("NOT _repeats").select(
        *own,
        *((F.col(layer.name) % (1 << CODE_BITS)).alias(layer.name) for layer in layers),
        *((F.col(layer.name) >= 1 << CODE_BITS).alias(snapped_column(layer.name)) for layer in layers if layer.snap_m),
        (F.shiftright("region", CODE_BITS) / 1000).alias("region_distance_m"),
        "_copy",
    )


def _match(
    points: DataFrame, pieces: DataFrame, edges: DataFrame, columns: list[PolygonLayer], plane: tuple[str, str]
) -> DataFrame:
    """A row for each piece of one file that holds a point, or failing that for each edge within reach of it."""

    def side(shapes: DataFrame, name: str) -> DataFrame:
        codes = (F.col(column.name).alias(f"{name}_{column.name}") for column in columns)
        own = shapes.where(F.col(columns[0].name).isNotNull())
        return F.broadcast(own.select(F.expr("ST_GeomFromWKB(_wkb)").alias(name), *codes))

    def rank(column: PolygonLayer) -> Column:
        nearness = F.shiftleft(F.round(F.col("_metres") * 1000).cast("long"), CODE_BITS)
        snapped = F.when(F.col("_metres") <= column.snap_m, nearness + F.col(f"_near_{column.name}"))
        return F.coalesce(f"_holder_{column.name}", snapped).alias(column.name)

    # ST_Contains would drop a point on a border. ST_Intersects finds both sides.
    holds = F.expr("ST_Intersects(_holder, ST_Point({}, {}))".format(*plane))
    held = points.join(side(pieces, "_holder"), holds, "left").drop("_holder")
    if not (north := max(column.snap_m for column in columns) / MIN_METRES_PER_DEGREE):
        return held.select(*points.columns, *(F.col(f"_holder_{each.name}").alias(each.name) for each in columns))
    east = f"least({north}D / cos(radians(latitude)), 180D)"
    box = f"ST_PolygonFromEnvelope(longitude - {east}, latitude - {north}D, longitude + {east}, latitude + {north}D)"
    return (
        held.withColumn("_box", F.when(F.col(f"_holder_{columns[0].name}").isNull(), F.expr(box)))
        .join(side(edges, "_near"), F.expr("ST_Intersects(_near, _box)"), "left")
        .withColumn("_metres", F.when(F.col("_near").isNotNull(), F.expr(METRES)))
        .select(*points.columns, *map(rank, columns))
    )
