"""A build on one machine with DuckDB, Shapely and windowed rasterio, on every core."""

import os
import shutil
import tarfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import duckdb
import geopandas
import numpy as np
import pandas as pd
import rasterio
import shapely
from pyproj import Transformer
from rasterio.windows import Window

from benchmarks.peers.job import KEPT_COLUMNS, MERCATOR, Job, borders, mercator_scale

TYPES = {
    "observations": "observation_uuid VARCHAR, observer_id BIGINT, latitude DOUBLE, longitude DOUBLE, "
    "positional_accuracy INT, taxon_id BIGINT, quality_grade VARCHAR, observed_on DATE, anomaly_score VARCHAR",
    "photos": "photo_uuid VARCHAR, photo_id BIGINT, observation_uuid VARCHAR, observer_id BIGINT, extension VARCHAR, "
    "license VARCHAR, width VARCHAR, height VARCHAR, position VARCHAR",
    "taxa": "taxon_id BIGINT, ancestry VARCHAR, rank_level DOUBLE, rank VARCHAR, name VARCHAR, active VARCHAR",
    "observers": "observer_id BIGINT, login VARCHAR, name VARCHAR",
}
pool = ThreadPoolExecutor(os.cpu_count())


def tables(dump: Path) -> Iterator[tuple[str, str]]:
    """Each table and the path to read it at. An archive's members are piped in, and never touch the disk."""
    if dump.is_dir():
        yield from ((name, f"{dump}/{name}.csv.gz") for name in ("taxa", "observers", "observations", "photos"))
        return

    def feed(member: tarfile.TarInfo, pipe: int) -> None:
        with os.fdopen(pipe, "wb") as out:
            shutil.copyfileobj(archive.extractfile(member), out, 1 << 20)

    with tarfile.open(dump, "r:gz") as archive:
        for member in archive:
            read_end, write_end = os.pipe()
            feeding = pool.submit(feed, member, write_end)
            yield Path(member.name).stem, f"/dev/fd/{read_end}"
            feeding.result()


def polygon_values(points: pd.DataFrame, polygons: geopandas.GeoDataFrame, snap_m: float) -> pd.DataFrame:
    def placed(rows: pd.DataFrame, crs: object) -> np.ndarray:
        return shapely.points(*Transformer.from_crs(4326, crs, always_xy=True).transform(rows.longitude, rows.latitude))

    def least(source: geopandas.GeoDataFrame, found: np.ndarray, owners: pd.Index) -> pd.DataFrame:
        values = source.drop(columns="geometry").iloc[found].set_index(owners)
        return values.apply(lambda column: column.astype(pd.CategoricalDtype(ordered=True))).groupby(level=0).min()

    def chunk(rows: pd.DataFrame) -> pd.DataFrame:
        polygon, point = shapely.STRtree(placed(rows, polygons.crs)).query(polygons.geometry.values, "intersects")
        inside = least(polygons, polygon, rows.index[point])
        rest = rows.drop(inside.index)
        reach = snap_m * mercator_scale(rest.latitude.to_numpy())
        (point, line), distance = tree.query_nearest(placed(rest, MERCATOR), 3 * snap_m, return_distance=True)
        near = distance <= reach[point]
        return pd.concat([inside, least(lines, line[near], rest.index[point[near]])])

    lines = borders(polygons)
    tree = shapely.STRtree(lines.geometry.values)
    ordered = points.sort_values("latitude")
    parts = np.array_split(np.arange(len(points)), os.cpu_count())
    return points.join(pd.concat(pool.map(chunk, (ordered.iloc[part] for part in parts))).astype(object))


def sample(path: Path, points: pd.DataFrame) -> pd.Series:
    """Reads one window for each tile, or run of strips, that holds points."""
    with rasterio.open(path) as raster:
        x, y = Transformer.from_crs(4326, raster.crs, always_xy=True).transform(points.longitude, points.latitude)
        columns, rows = (np.floor(axis).astype(int) for axis in ~raster.transform * (x, y))
        height, width = raster.block_shapes[0]
        height, width = (16, width) if height == 1 else (512, 512)
        blocks = rows // height * raster.width + columns // width
        order = np.argsort(blocks)
        values = np.zeros(len(points), raster.dtypes[0])
        for group in np.split(order, np.flatnonzero(np.diff(blocks[order])) + 1):
            top = rows[group].min()
            left = columns[group].min()
            down = rows[group] - top
            across = columns[group] - left
            values[group] = raster.read(1, window=Window(left, top, across.max() + 1, down.max() + 1))[down, across]
        return pd.Series(values, points.index).mask(values == np.float32(raster.nodata))


def connect() -> duckdb.DuckDBPyConnection:
    """Left to itself, DuckDB takes most of the machine's memory whether it needs it or not."""
    return duckdb.connect(config={"preserve_insertion_order": False, "memory_limit": "3GB"})


def build(job: Job) -> None:
    filters = job.config.filters
    regions = job.regions()
    database = connect()
    in_clade = f"contains('/' || ancestry || '/' || taxon_id || '/', '/{filters.taxon}/')"
    plants = "AND taxon_id IN (SELECT taxon_id FROM taxa)" * job.dump.is_dir()
    queries = {
        "taxa": f"FROM {{}} WHERE {in_clade}",
        "observers": "FROM {}",
        "observations": f"SELECT * EXCLUDE anomaly_score FROM {{}} WHERE {job.row_filter(regions)} {plants}",
        "photos": "SELECT photo_id, observation_uuid, observer_id, extension, license "
        "FROM {} SEMI JOIN observations USING (observation_uuid)",
    }
    for table, path in tables(job.dump):
        columns = dict(column.split() for column in TYPES[table].split(", "))
        source = (
            f"read_csv('{path}', delim = '\t', quote = '', header = true, auto_detect = false, columns = {columns})"
        )
        database.execute(f"CREATE TABLE {table} AS {queries[table].format(source)}")
    finish(job, regions, database)


def finish(job: Job, regions: geopandas.GeoDataFrame, database: duckdb.DuckDBPyConnection) -> None:
    """From the scanned tables to the output."""
    filters = job.config.filters
    points = database.sql("""
        WITH lineage AS (
            SELECT taxon_id, unnest(split(ancestry || '/' || taxon_id, '/'))::BIGINT AS species_id FROM taxa
        )
        SELECT observations.*, species_id FROM observations SEMI JOIN taxa USING (taxon_id)
        LEFT JOIN (FROM lineage WHERE species_id IN (SELECT taxon_id FROM taxa WHERE rank_level = 10)) USING (taxon_id)
    """).df()
    located = polygon_values(points, regions, job.config.regions.snap_m)
    database.register("located", located[located.region.isin(job.config.regions.keep)])
    kept = database.sql(f"""
        SELECT {", ".join(KEPT_COLUMNS)}, count(*) OVER (PARTITION BY observer_id) AS observer_observations
        FROM located WHERE species_id IS NULL OR species_id IN (
            SELECT species_id FROM located WHERE quality_grade = 'research' GROUP BY 1
            HAVING count(*) >= {filters.min_observations} AND count(DISTINCT year(observed_on)) >= {filters.min_years}
        )
    """).df()
    for polygons in job.polygon_layers():
        kept = polygon_values(kept, polygons, job.config.regions.snap_m)
    rasters = job.rasters()
    kept = kept.assign(**dict(zip(rasters, pool.map(lambda path: sample(path, kept), rasters.values()), strict=True)))
    database.register("kept", kept)
    database.execute(f"COPY kept TO '{job.output}/observations/all.parquet'")
    database.execute(f"""
        COPY (
            SELECT photo_id, observation_uuid, extension, license, coalesce(name, login) AS attribution
            FROM photos SEMI JOIN kept USING (observation_uuid) LEFT JOIN observers USING (observer_id)
        ) TO '{job.output}/photos/all.parquet'
    """)


if __name__ == "__main__":
    build(Job.from_arguments())
