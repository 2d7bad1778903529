import numpy as np
import polars as pl
import pytest
import shapely

from divshift.udfs.layers.polygons.cutting import subdivide, with_bounds
from divshift.udfs.layers.polygons.interiors import Interiors


def blobs(chance):
    """Overlapping, ragged and holed, with a sliver far thinner than a cell and a square on round numbers."""
    angles = np.linspace(0, 2 * np.pi, 300, endpoint=False)
    shapes = [shapely.box(2, 2, 5, 5), shapely.Polygon([(-3, 1), (12, 9), (12, 9.0001)])]
    for centre in chance.uniform(0, 10, (12, 2)):
        radii = chance.uniform(0.5, 2) * chance.uniform(0.9, 1.1, len(angles))
        outer = shapely.Polygon(centre + radii[:, None] * np.c_[np.cos(angles), np.sin(angles)])
        shapes.append(outer - shapely.Point(centre).buffer(chance.choice([0.001, 0.2])))
    return np.array(shapes)


@pytest.mark.parametrize("seed", range(4))
def test_a_point_in_a_zone_has_the_zones_polygon(seed):
    chance = np.random.default_rng(seed)
    shapes = blobs(chance)
    pieces = with_bounds(*subdivide(shapes)).with_columns(code=pl.col("_feature"))
    outlines = with_bounds(*shapely.get_rings(shapes, return_index=True))
    interiors = Interiors.of(np.array([0.0, 0, 10, 10]), outlines, pieces, ["code"])

    corners = shapely.get_coordinates(shapes)
    x, y = np.vstack([chance.uniform(-1, 11, (100_000, 2)), corners + chance.normal(0, 0.01, corners.shape)]).T
    expected = np.full(len(x), -1)
    for code, shape in reversed(list(enumerate(shapes))):
        expected[shapely.intersects_xy(shape, x, y)] = code
    zones = interiors.zones(x, y)
    assert np.array_equal(interiors.codes["code"].fill_null(-1).to_numpy()[zones][zones > 0], expected[zones > 0])
    assert (zones[(x > 0) & (x < 10) & (y > 0) & (y < 10)] > 0).mean() > 0.85
    assert not interiors.zones(*corners.T).any()
    assert not interiors.zones(np.array([np.nan, 50]), np.array([5.0, 5])).any()
