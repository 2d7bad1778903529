"""Splits by a seeded hash, which no cluster size, row order or later dump can change."""

from pyspark.sql import Column
from pyspark.sql import functions as F

from divshift.config import Split

EARTH_RADIUS_KM = 6371.0072  # Of the sphere with the Earth's area.


def outing() -> Column:
    """One observer's day. An observation with no observer is an outing of its own."""
    return F.coalesce(F.concat(_text("observer_id"), F.lit("/"), _text("observed_on")), "observation_uuid")


def grid_cell(side_km: float) -> Column:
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
        "cell": grid_cell(rule.cell_km),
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
