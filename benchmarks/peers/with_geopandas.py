"""Distances and thinning, as scripts with GeoPandas, Shapely, SciPy and Sedona do them."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import geopandas
import numpy as np
import polars as pl
import shapely
from pyproj import Transformer
from scipy.spatial import KDTree

from divshift.earth.space import in_space
from divshift.io.threads import usable_cores

VERTEX_M = 50


def nearest_line(path: Path, points: pl.DataFrame) -> np.ndarray:
    """What `sjoin_nearest` does, in the file's projection, without its frames and on every core."""
    roads = geopandas.read_file(path, use_arrow=True)
    tree = shapely.STRtree(roads.geometry.array)
    places = _projected(points, roads.crs)

    def nearest(some: np.ndarray) -> np.ndarray:
        return tree.query_nearest(shapely.points(some), return_distance=True, all_matches=False)[1]

    with ThreadPoolExecutor(usable_cores()) as pool:
        return np.concatenate(list(pool.map(nearest, np.array_split(places, 16))))


def nearest_vertex(path: Path, points: pl.DataFrame) -> np.ndarray:
    """The usual short cut: lines as close-set points. It is up to 25 m too long."""
    roads = geopandas.read_file(path, use_arrow=True)
    tree = KDTree(shapely.get_coordinates(roads.segmentize(VERTEX_M).array), balanced_tree=False)
    return tree.query(_projected(points, roads.crs), workers=-1)[0]


def nearest_by_sedona(path: Path, points: pl.DataFrame) -> np.ndarray:
    from divshift.jobs.spark.launch import start_session
    from divshift.jobs.spark.session import enable_sedona

    enable_sedona(spark := start_session({"spark.driver.memory": "8g"}))
    roads = geopandas.read_file(path, use_arrow=True)
    pl.DataFrame({"wkb": roads.geometry.to_wkb().tolist()}).write_parquet(lines := path.with_name("lines.parquet"))
    places = pl.DataFrame(_projected(points, roads.crs), ["x", "y"]).with_row_index("row").cast({"row": pl.Int64})
    places.write_parquet(asked := path.with_name("points.parquet"))
    spark.sql(f"""
        SELECT row, ST_Distance(place, line) AS metres
        FROM (SELECT row, ST_Point(x, y) AS place FROM parquet.`{asked}`)
        JOIN (SELECT ST_GeomFromWKB(wkb) AS line FROM parquet.`{lines}`) ON ST_KNN(place, line, 1, false)
    """).write.parquet(str(found := path.with_name("found")))
    return pl.read_parquet(found / "*.parquet").group_by("row").min().sort("row")["metres"].to_numpy()


def thin(points: pl.DataFrame, metres: float) -> pl.DataFrame:
    """Each species has a tree. A point with no neighbour is kept at once, and each other that is kept drops its own."""
    kept = []
    for rows in points.sort("draw").partition_by("species_id"):
        tree = KDTree(places := in_space(rows["longitude"], rows["latitude"]), balanced_tree=False)
        is_kept = np.ones(len(rows), bool)
        for row in np.flatnonzero(tree.query(places, [2], distance_upper_bound=metres)[0] < np.inf):
            if is_kept[row]:
                is_kept[tree.query_ball_point(places[row], metres)] = False
                is_kept[row] = True
        kept.append(rows.filter(is_kept))
    return pl.concat(kept)


def _projected(points: pl.DataFrame, crs: object) -> np.ndarray:
    to_plane = Transformer.from_crs(4326, crs, always_xy=True)
    return np.column_stack(to_plane.transform(points["longitude"].to_numpy(), points["latitude"].to_numpy()))
