"""Coordinate reference systems of layers."""

from pyproj import CRS
from pyproj.exceptions import CRSError

from divshift.errors import InputError

WGS84 = "EPSG:4326"


def choose_crs(declared: str | None, configured: str | None, path: str, key: str) -> CRS:
    """The config's CRS if it names one, else the file's. None is ever assumed."""
    try:
        crs = CRS.from_user_input(configured or declared) if configured or declared else None
    except CRSError:
        raise InputError(f'{path}: {key}.crs is not a known CRS. Write it like "{WGS84}".') from None
    if crs is None or crs.is_engineering or crs.name.lower().startswith("undefined"):
        raise InputError(
            f"{path}: the file does not say its CRS. "
            f'Set {key}.crs, for example to "{WGS84}" if it is in degrees of longitude and latitude.'
        )
    return crs
