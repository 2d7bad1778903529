"""A build with Spark's CSV reader, `ST_Intersects` on subdivided polygons, and `RS_Value` on tiles."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import geopandas
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import rasterio
from pyproj import Transformer
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from rasterio.windows import Window

from benchmarks.peers.job import KEPT_COLUMNS, MERCATOR, Job
from benchmarks.peers.with_duckdb import TYPES
from divshift.jobs.spark.launch import start_session
from divshift.jobs.spark.session import enable_sedona

TILE = 128
SCALE = "sqrt(1 - 0.00669438 * pow(sin(radians(latitude)), 2)) / cos(radians(latitude))"


def session() -> SparkSession:
    spark = start_session({"spark.driver.memory": "8g", "spark.sql.shuffle.partitions": "8"})
    enable_sedona(spark)
    return spark


def subdivided(spark: SparkSession, polygons: geopandas.GeoDataFrame) -> DataFrame:
    rows = spark.createDataFrame(pd.DataFrame(polygons.to_crs(MERCATOR).to_wkb()))
    names = polygons.columns.drop("geometry")
    pieces = rows.selectExpr(*names, "ST_SubDivideExplode(ST_Buffer(ST_GeomFromWKB(geometry), 0), 256) AS piece")
    return pieces.localCheckpoint()


def projected(points: DataFrame, crs: object, *others: str) -> DataFrame:
    @F.pandas_udf("x double, y double")
    def project(longitude: pd.Series, latitude: pd.Series) -> pd.DataFrame:
        x, y = Transformer.from_crs(4326, crs, always_xy=True).transform(longitude, latitude)
        return pd.DataFrame({"x": x, "y": y})

    return points.select("observation_uuid", *others, project("longitude", "latitude").alias("at"))


def polygon_values(points: DataFrame, pieces: DataFrame, snap_m: float) -> DataFrame:
    names = [name for name in pieces.columns if name != "piece"]
    pieces = F.broadcast(pieces)
    places = (
        projected(points, MERCATOR, "latitude").withColumn("point", F.expr("ST_Point(at.x, at.y)")).localCheckpoint()
    )
    hits = places.join(pieces, F.expr("ST_Intersects(piece, point)"))
    inside = hits.groupBy("observation_uuid").agg(*(F.min(name).alias(name) for name in names)).localCheckpoint()
    near = (
        places.join(inside, "observation_uuid", "left_anti")
        .withColumn("reach", F.expr(f"{snap_m} * {SCALE}"))
        .join(pieces, F.expr("ST_DWithin(point, piece, reach)"))
        .withColumn("metres", F.expr("round(ST_Distance(point, piece), 3)"))
        .groupBy("observation_uuid")
        .agg(*(F.min(F.struct("metres", name))[name].alias(name) for name in names))
    )
    return points.join(inside.union(near), "observation_uuid", "left").localCheckpoint()


def write_tiles(points: DataFrame, rasters: dict[str, Path], folder: Path) -> None:
    """A raster is too large for a Spark row, so the tiles that hold points are cut out first."""
    places = points.select("longitude", "latitude").toPandas()

    def tiles(path: Path) -> Iterator[dict[str, object]]:
        with rasterio.open(path) as raster:
            x, y = Transformer.from_crs(4326, raster.crs, always_xy=True).transform(places.longitude, places.latitude)
            for row, column in np.unique(np.column_stack(~raster.transform * (x, y))[:, ::-1] // TILE, axis=0):
                window = Window(column * TILE, row * TILE, TILE, TILE)
                profile = {"dtype": raster.dtypes[0], "nodata": raster.nodata, "crs": "EPSG:3857"}
                with rasterio.MemoryFile() as file:
                    with file.open(
                        "GTiff", TILE, TILE, 1, transform=raster.window_transform(window), **profile
                    ) as tile:
                        tile.write(raster.read(window=window))
                    yield {"row": int(row), "column": int(column), "tiff": file.read()}

    def write(name: str) -> None:
        pq.write_table(pa.Table.from_pylist(list(tiles(rasters[name]))), folder / f"{name}.parquet", row_group_size=200)

    folder.mkdir(parents=True)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(write, rasters))


def raster_values(points: DataFrame, rasters: dict[str, Path], folder: Path) -> DataFrame:
    values = []
    placed = {}
    for name, path in rasters.items():
        with rasterio.open(path) as raster:
            crs = raster.crs.to_wkt()
            grid = raster.transform
        if (crs, grid) not in placed:
            row = (F.col("at.y") - grid.f) / grid.e / TILE
            column = (F.col("at.x") - grid.c) / grid.a / TILE
            cells = projected(points, crs).withColumns({"row": F.floor(row), "column": F.floor(column)})
            placed[crs, grid] = cells.localCheckpoint()
        tiles = points.sparkSession.read.parquet(str(folder / f"{name}.parquet"))
        # The points are broadcast, so each tile is decoded once and none is shuffled.
        pairs = tiles.selectExpr("row", "column", "RS_FromGeoTiff(tiff) AS tile").join(
            F.broadcast(placed[crs, grid]), ["row", "column"]
        )
        value = "nanvl(RS_Value(tile, ST_SetSRID(ST_Point(at.x, at.y), 3857)), NULL) AS value"
        values.append(pairs.selectExpr("observation_uuid", f"'{name}' AS layer", value).localCheckpoint())
    for more in values[1:]:
        values[0] = values[0].union(more)
    return points.join(
        values[0].groupBy("observation_uuid").pivot("layer", list(rasters)).max("value"), "observation_uuid"
    )


def build(job: Job) -> None:
    spark = session()
    filters = job.config.filters
    regions = job.regions()
    snap_m = job.config.regions.snap_m
    for table, types in TYPES.items():
        rows = spark.read.csv(
            f"{job.dump}/{table}.csv.gz", types.replace("VARCHAR", "STRING"), "\t", quote="", header=True
        )
        rows.createTempView(table)
    plants = spark.table("taxa").withColumn("lineage", F.expr("split(ancestry || '/' || taxon_id, '/')"))
    plants.where(f"array_contains(lineage, '{filters.taxon}')").localCheckpoint().createTempView("plants")
    points = spark.sql(f"""
        WITH lineage AS (SELECT taxon_id, explode(CAST(lineage AS ARRAY<BIGINT>)) AS species_id FROM plants),
        species AS (SELECT * FROM lineage WHERE species_id IN (SELECT taxon_id FROM plants WHERE rank_level = 10))
        SELECT /*+ BROADCAST(plants, species) */ observations.*, species_id
        FROM observations SEMI JOIN plants USING (taxon_id) LEFT JOIN species USING (taxon_id)
        WHERE {job.row_filter(regions)}
    """)
    located = polygon_values(points.repartition(8).localCheckpoint(), subdivided(spark, regions), snap_m)
    located.where(F.col("region").isin(job.config.regions.keep)).createTempView("located")
    kept = spark.sql(f"""
        SELECT {", ".join(KEPT_COLUMNS)}, count(*) OVER (PARTITION BY observer_id) AS observer_observations
        FROM located WHERE species_id IS NULL OR species_id IN (
            SELECT species_id FROM located WHERE quality_grade = 'research' GROUP BY 1
            HAVING count(*) >= {filters.min_observations} AND count(DISTINCT year(observed_on)) >= {filters.min_years}
        )
    """).localCheckpoint()
    for polygons in job.polygon_layers():
        kept = polygon_values(kept, subdivided(spark, polygons), snap_m)
    write_tiles(kept, job.rasters(), job.output / "tiles")
    raster_values(kept, job.rasters(), job.output / "tiles").write.parquet(f"{job.output}/observations", "overwrite")
    (
        spark.table("photos")
        .join(F.broadcast(kept.select("observation_uuid")), "observation_uuid", "left_semi")
        .join(spark.table("observers"), "observer_id", "left")
        .selectExpr("photo_id", "observation_uuid", "extension", "license", "coalesce(name, login) AS attribution")
        .write.parquet(f"{job.output}/photos", "overwrite")
    )


if __name__ == "__main__":
    build(Job.from_arguments())
