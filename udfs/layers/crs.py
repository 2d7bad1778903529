"""Coordinate reference systems of layers."""

import numpy as np
from pyproj import CRS, Transformer
from pyproj.exceptions import CRSError

from divshift.earth.space import RADIUS_M
from divshift.errors import InputError
from divshift.udfs.layers.cover import Floats

WGS84 = "EPSG:4326"


def choose_crs(declared: str | None, configured: str | None, path: str, key: str) -> CRS:
    """Return the config's CRS if it names one, and otherwise the file's. No CRS is ever assumed."""
    named = configured or declared
    try:
        crs = CRS.from_user_input(named) if named else None
    except CRSError:
        raise InputError(f'{path}: {key}.crs is not a known CRS. Write it like "{WGS84}".') from None
    if crs is None or crs.is_engineering or crs.name.lower().startswith("undefined"):
        raise InputError(
            f"{path}: the file does not say its CRS. "
            f'Set {key}.crs, for example to "{WGS84}" if it is in degrees of longitude and latitude.'
        )
    return crs


def metres_per_unit(crs: CRS) -> float:
    """Return the length of the CRS's unit. A degree is measured along a meridian."""
    return crs.axis_info[0].unit_conversion_factor * (RADIUS_M if crs.is_geographic else 1)


def project(crs: CRS, longitudes: Floats, latitudes: Floats) -> tuple[Floats, Floats]:
    """Project degrees into a CRS. The result is NaN where the projection has no such place."""
    return _transform(CRS(WGS84), crs, longitudes, latitudes)


def to_degrees(crs: CRS, x: Floats, y: Floats) -> tuple[Floats, Floats]:
    """Return longitudes and latitudes. Longitudes that run on past 180 in a geographic CRS still do."""
    return _transform(crs, CRS(WGS84), x, y, force_over=crs.is_geographic)


def _transform(source: CRS, target: CRS, x: Floats, y: Floats, force_over: bool = False) -> tuple[Floats, Floats]:
    transformer = Transformer.from_crs(source, target, always_xy=True, force_over=force_over)
    x, y = np.atleast_1d(*transformer.transform(x, y))
    off_the_map = ~(np.isfinite(x) & np.isfinite(y))
    return np.where(off_the_map, np.nan, x), np.where(off_the_map, np.nan, y)
