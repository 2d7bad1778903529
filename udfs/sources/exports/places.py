"""Gives each record a longitude and a latitude, from whichever columns hold its place."""

from functools import cache

import numpy as np
import polars as pl
from pyproj import Transformer

from divshift.earth.space import COORDINATES
from divshift.udfs.layers.crs import WGS84

NORTH = r"(?i)^(n|north|norte|nord)$"
SOUTH = r"(?i)^(s|south|sur|sul|sud)$"
EAST = r"(?i)^(e|l|east|este|leste|est)$"
WEST = r"(?i)^(w|o|west|oeste|ouest)$"
_NUMBER = r"(-?[\d.]+(?:[eE][-+]?\d+)?)"
WKT_POINT = rf"(?i)^(?:srid=4326;)?point\s*z?\s*\(\s*{_NUMBER}\s+{_NUMBER}"


def located(rows: pl.DataFrame, crs: str | None, hemispheres: str) -> pl.DataFrame:
    """Give the `longitude` and `latitude` of rows of place fields. Both are null where there is no usable place.

    `hemispheres` has an S or a W if the degrees that have no sign are south or west.
    """
    if "point" in rows.columns:
        places = from_points(rows["point"])
    elif "easting" in rows.columns:
        places = rows.select(longitude="easting", latitude="northing")
    else:
        longitude = _whole_angle(rows, "longitude", WEST, "W" in hemispheres)
        places = rows.select(longitude, _whole_angle(rows, "latitude", SOUTH, "S" in hemispheres))
    if crs:
        x, y = (column.fill_null(np.nan).to_numpy() for column in places)
        places = pl.DataFrame(dict(zip(COORDINATES, _to_degrees(crs).transform(x, y), strict=True))).select(
            pl.when(pl.lit(pl.Series((x != 0) | (y != 0)))).then(name).alias(name) for name in COORDINATES
        )
    longitude = pl.col("longitude")
    latitude = pl.col("latitude")
    # Many tables write 0, 0 for "no place".
    is_usable = (latitude.abs() <= 90) & (longitude.abs() <= 360) & ((longitude != 0) | (latitude != 0))
    return places.select(pl.when(is_usable).then(name).alias(name) for name in COORDINATES)


def from_points(text: pl.Series) -> pl.DataFrame:
    """Read points in well-known text, or as iDigBio's JSON."""
    longitudes = text.str.extract(WKT_POINT, 1).fill_null(text.str.extract(rf'"lon":\s*{_NUMBER}'))
    latitudes = text.str.extract(WKT_POINT, 2).fill_null(text.str.extract(rf'"lat":\s*{_NUMBER}'))
    return pl.DataFrame({"longitude": longitudes, "latitude": latitudes}).cast(pl.Float64, strict=False)


def _whole_angle(rows: pl.DataFrame, axis: str, negative: str, is_all_negative: bool) -> pl.Expr:
    degrees = pl.col(axis)
    parts = {f"{axis}_minutes": 60, f"{axis}_seconds": 3600}
    fractions = [pl.col(name).fill_null(0) / in_a_degree for name, in_a_degree in parts.items() if name in rows.columns]
    hemisphere = f"{axis}_hemisphere"
    if not (fractions or is_all_negative or hemisphere in rows.columns):
        return degrees
    is_negative = (1 / degrees < 0) | is_all_negative  # So is -0.
    if hemisphere in rows.columns:
        is_negative |= pl.col(hemisphere).str.contains(negative).fill_null(False)
    size = sum(fractions, degrees.abs())
    return pl.when(is_negative).then(-size).otherwise(size).alias(axis)


@cache
def _to_degrees(crs: str) -> Transformer:
    return Transformer.from_crs(crs, WGS84, always_xy=True)
