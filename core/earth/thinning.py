"""Thins each species' observations to a least distance."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from divshift.earth.space import Floats, in_space
from divshift.kernels import compiled


def thinned(rows: pl.DataFrame, draw: str, metres: float) -> pl.DataFrame:
    """Observations are taken in the order of their `draw`, and kept unless a kept one of their species is nearer.

    Rows with one draw are of one observation. One with no place is near to none.
    """
    places = rows.select("species_id", draw, "longitude", "latitude").with_row_index("row").drop_nulls()
    places = places.sort("species_id", draw)
    is_first = (places[draw] != places[draw].shift()).fill_null(True)
    firsts = places.filter(is_first)
    per_species = firsts["species_id"].rle().struct.field("len")
    ends = per_species.cum_sum().cast(pl.Int64).to_numpy()
    spaced = _spaced(in_space(firsts["longitude"], firsts["latitude"]), ends, float(metres))
    kept = np.ones(len(rows), bool)
    kept[places["row"]] = spaced[is_first.cum_sum().to_numpy() - 1]
    return rows.filter(kept)


@compiled
def _spaced(points: Floats, ends: NDArray[np.int64], metres: float) -> NDArray[np.bool_]:
    """Kept points are chained in a hash table of cubes, twice as wide as the reach. So a point looks into eight."""
    kept = np.zeros(len(points), np.bool_)
    earlier = np.empty(len(points), np.int64)
    start = 0
    for end in ends:
        slots = 1 << int(np.log2(end - start) + 2)  # A power of two, and over twice the species' points.
        latest = np.full(slots, -1)
        for point in range(start, end):
            x = points[point, 0]
            y = points[point, 1]
            z = points[point, 2]
            crowded = False
            for corner in range(8):
                # The three bits of a corner's number give its direction along each axis, as -1 or 1.
                dx = 1 if corner & 1 else -1
                dy = 1 if corner & 2 else -1
                dz = 1 if corner & 4 else -1
                other = latest[_slot(x + dx * metres, y + dy * metres, z + dz * metres, metres, len(latest))]
                while other >= 0 and not crowded:
                    squared = (x - points[other, 0]) ** 2 + (y - points[other, 1]) ** 2 + (z - points[other, 2]) ** 2
                    crowded = squared < metres**2
                    other = earlier[other]
            if not crowded:
                slot = _slot(x, y, z, metres, len(latest))
                kept[point] = True
                earlier[point] = latest[slot]
                latest[slot] = point
        start = end
    return kept


@compiled
def _slot(x: float, y: float, z: float, metres: float, slots: int) -> int:
    """Hash the cube that holds a point, with the three primes of Teschner and others' spatial hashing."""
    side = 2 * metres
    i = int(np.floor(x / side))
    j = int(np.floor(y / side))
    k = int(np.floor(z / side))
    return ((i * 73_856_093) ^ (j * 19_349_663) ^ (k * 83_492_791)) & (slots - 1)
