"""Splits by a seeded hash, which no cluster size, row order or later dump can change."""

from hashlib import md5

import numpy as np
import polars as pl

from divshift.config import BlocksSampler, Split
from divshift.earth.space import RADIUS_M

EARTH_RADIUS_KM = RADIUS_M / 1000
EQUATOR_RADIUS_KM = 6378.137
EQUATOR_KM = 40_075.017
# Helmert's series for the length of a meridian, which is good to a millimetre.
MERIDIAN_KM = (6367.4491458, -16.0385087, 0.0168326, -0.0000220)

SPLITS = pl.Enum(["test", "validation", "train"])
# One observer's day. An observation with no observer is an outing of its own.
OUTING = pl.coalesce(pl.concat_str("observer_id", "observed_on", separator="/"), "observation_uuid")


def grid_cell(rule: Split | BlocksSampler) -> pl.Expr:
    cell_of = {"equal_area": _equal_area_cell, "geolifeclef": _challenge_cell}[rule.grid]
    return cell_of(rule.cell_km)


def _challenge_cell(side_km: float) -> pl.Expr:
    """Find GeoLifeCLEF's cell, by WGS84 distances along the equator from 30 degrees west, and north from there."""
    latitude = pl.col("latitude").radians()
    east = (pl.col("longitude") + 30).radians() * EQUATOR_RADIUS_KM
    east = pl.when(east < 0).then(east + EQUATOR_KM).otherwise(east)
    north = latitude * MERIDIAN_KM[0]
    for order, coefficient in enumerate(MERIDIAN_KM[1:], start=1):
        north += (latitude * 2 * order).sin() * coefficient
    return _cell((north / side_km).floor(), (east / side_km).floor())


def _equal_area_cell(side_km: float) -> pl.Expr:
    """Find the cell on a grid of equal, nearly square cells. Each row is cut at its own latitude's scale."""
    side = side_km / EARTH_RADIUS_KM
    row = (pl.col("latitude").radians() / side).floor()
    middle_latitude = (row + 0.5) * side
    column = (pl.col("longitude").radians() * middle_latitude.cos() / side).floor()
    return _cell(row, column)


def _cell(row: pl.Expr, column: pl.Expr) -> pl.Expr:
    return pl.concat_str(row.cast(pl.Int64), column.cast(pl.Int64), separator="/")


def split_key(rule: Split) -> pl.Expr:
    keys = {
        "outing": OUTING,
        "observation": pl.col("observation_uuid"),
        "observer": pl.coalesce(pl.col("observer_id").cast(pl.String), "observation_uuid"),
        "cell": grid_cell(rule),
    }
    return keys[rule.by]


def split_of(rows: pl.DataFrame, key: pl.Expr, rule: Split) -> pl.Series:
    """Split rows by the MD5 of their keys. A row with no key is in train.

    MD5 is in every language and SQL engine, so anyone can work a split out again.
    """
    keys = rows.select(pl.lit(f"{rule.seed}/") + key).to_series()
    distinct = keys.drop_nulls().unique()
    digests = b"".join([md5(text).digest() for text in distinct.cast(pl.Binary).to_list()])
    held_out = rule.test + (1 - rule.test) * rule.validation
    # A key's draw is the first of its digest's four 32-bit words, which is its first eight hexadecimal digits.
    draws = np.frombuffer(digests, ">u4")[::4]
    limits = [int(share * 2**32) for share in (rule.test, held_out)]
    splits = SPLITS.categories.cast(SPLITS).gather(np.digitize(draws, limits))
    return keys.replace_strict(distinct, splits, default="train", return_dtype=SPLITS).alias("split")
