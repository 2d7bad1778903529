"""Splits by a seeded hash, which no cluster size, row order or later dump can change."""

from pyspark.sql import Column
from pyspark.sql import functions as F

from divshift.config import BlocksSampler, Split

EARTH_RADIUS_KM = 6371.0072  # Of the sphere with the Earth's area.
EQUATOR_RADIUS_KM, EQUATOR_KM = 6378.137, 40_075.017
# Helmert's series for the length of a meridian, which is good to a millimetre.
MERIDIAN_KM = (6367.4491458, -16.0385087, 0.0168326, -0.0000220)


def outing() -> Column:
    """One observer's day. An observation with no observer is an outing of its own."""
    return F.coalesce(F.concat(_text("observer_id"), F.lit("/"), _text("observed_on")), "observation_uuid")


def grid_cell(rule: Split | BlocksSampler) -> Column:
    return {"equal_area": _equal_area_cell, "geolifeclef": _challenge_cell}[rule.grid](rule.cell_km)


def _challenge_cell(side_km: float) -> Column:
    """GeoLifeCLEF's: distances on WGS84, along the equator from 30 degrees west, and along a meridian from it."""
    latitude, east = F.radians("latitude"), F.radians(F.col("longitude") + 30) * EQUATOR_RADIUS_KM
    east = F.when(east < 0, east + EQUATOR_KM).otherwise(east)
    north = latitude * MERIDIAN_KM[0]
    for order, coefficient in enumerate(MERIDIAN_KM[1:], start=1):
        north += F.sin(latitude * 2 * order) * coefficient
    return F.concat_ws("/", F.floor(north / side_km).cast("string"), F.floor(east / side_km).cast("string"))


def _equal_area_cell(side_km: float) -> Column:
    """Cells of equal area that are nearly square everywhere: each row is cut at its own latitude's scale."""
    side = side_km / EARTH_RADIUS_KM
    row = F.floor(F.radians("latitude") / side)
    column = F.floor(F.radians("longitude") * F.cos((row + 0.5) * side) / side)
    return F.concat(row.cast("string"), F.lit("/"), column.cast("string"))


def split_key(rule: Split) -> Column:
    keys = {
        "outing": outing(),
        "observation": F.col("observation_uuid"),
        "observer": F.coalesce(_text("observer_id"), "observation_uuid"),
        "cell": grid_cell(rule),
    }
    return keys[rule.by]


def split_of(key: Column, rule: Split) -> Column:
    """MD5 is in every language and SQL engine, so anyone can work a split out again."""
    draw = F.substring(F.md5(F.concat(F.lit(f"{rule.seed}/"), key)), 1, 8)

    def below(share: float) -> Column:
        return F.lit(True) if share >= 1 else draw < f"{int(share * 16**8):08x}"

    held_out = rule.test + (1 - rule.test) * rule.validation
    return F.when(below(rule.test), "test").when(below(held_out), "validation").otherwise("train")


def _text(column: str) -> Column:
    return F.col(column).cast("string")
