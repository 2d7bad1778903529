"""Places as points in space."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

RADIUS_M = 6_371_007.2  # Of the sphere with the Earth's area.
COORDINATES = ["longitude", "latitude"]
# These two define the WGS84 ellipsoid.
EQUATOR_RADIUS_M = 6_378_137
ECCENTRICITY_SQUARED = 0.00669437999014

Floats = NDArray[np.float64]


def in_space(longitudes: ArrayLike, latitudes: ArrayLike) -> Floats:
    """Give each place's Earth-centred, Earth-fixed coordinates in metres, as a row of three."""
    east = np.radians(np.asarray(longitudes, float))
    north = np.radians(np.asarray(latitudes, float))
    sine = np.sin(north)
    normal = EQUATOR_RADIUS_M / np.sqrt(1 - ECCENTRICITY_SQUARED * sine**2)
    across = normal * np.cos(north)
    return np.column_stack([across * np.cos(east), across * np.sin(east), normal * (1 - ECCENTRICITY_SQUARED) * sine])


def over_the_surface(chords: Floats) -> Floats:
    """Give the great-circle distance between places that are this far apart in a straight line.

    It is good to 1% up to 15,000 km.
    """
    return 2 * RADIUS_M * np.arcsin(np.minimum(chords / (2 * RADIUS_M), 1))


def metres_per_degree(latitudes: Floats) -> tuple[Floats, Floats]:
    """Give the length of a degree going east, and of one going north, on the WGS84 ellipsoid."""
    north = np.radians(latitudes)
    flattened = 1 - ECCENTRICITY_SQUARED * np.sin(north) ** 2
    degree = np.radians(EQUATOR_RADIUS_M) / np.sqrt(flattened)
    return degree * np.cos(north), degree * (1 - ECCENTRICITY_SQUARED) / flattened
