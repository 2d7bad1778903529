import numpy as np
import shapely
from hypothesis import given
from hypothesis import strategies as st

from divshift.udfs.layers.polygons.cutting import MAX_VERTICES, subdivide


@given(st.integers(0, 1000))
def test_pieces_hold_the_same_points_as_their_polygon(seed):
    random = np.random.default_rng(seed)
    angles, radii = np.linspace(0, 2 * np.pi, 1500, endpoint=False), random.uniform(0.5, 1, 1500)
    star = shapely.Polygon(np.column_stack([radii * np.cos(angles), radii * np.sin(angles)]))
    polygon = star.difference(shapely.Point(0, 0).buffer(0.2))
    pieces, _ = subdivide(np.array([polygon]))
    points = shapely.points(random.uniform(-1, 1, (500, 2)))
    assert shapely.get_num_coordinates(pieces).max() <= MAX_VERTICES
    inside = np.flatnonzero(shapely.intersects(polygon, points))
    assert set(shapely.STRtree(pieces).query(points, "intersects")[0]) == set(inside)
