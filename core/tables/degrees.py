"""Angles and distances as field workers write them."""

from dataclasses import replace

import polars as pl

from divshift.tables.kind import Kind, Spelling
from divshift.tables.numbers import number

_PART = r"[0-9]+(?:[.,][0-9]+)?"
_GAP = r"[^\d\pL.,-]"
SEXAGESIMAL = (
    rf"^(?<before>[NSEWO])?\s*(?<minus>[-\u2212])?(?<degrees>{_PART})(?:(?:{_GAP}|[d\u00ba])*?"
    rf"(?:{_GAP}|[d\u00ba])(?<minutes>{_PART})(?:(?:{_GAP}|m)+(?<seconds>{_PART}))?)?(?:{_GAP}|\u00ba)*(?<after>[NSEWO])?$"
)
METRES_IN = {"m": 1.0, "meter": 1.0, "metre": 1.0, "km": 1000.0, "ft": 0.3048, "feet": 0.3048, "mi": 1609.344}


def _angle(plain: Kind, most: float, positive: str, negative: list[str]) -> Kind:
    """Extend decimal degrees to minutes, seconds and the letter of a hemisphere."""

    def unusual(text: pl.Series, spelling: Spelling) -> pl.Series:
        parts = text.str.extract_groups(SEXAGESIMAL).struct.unnest()
        degrees, minutes, seconds = (
            pl.col(name).str.replace(",", ".").cast(pl.Float64) for name in ("degrees", "minutes", "seconds")
        )
        letter = pl.coalesce("before", "after", pl.lit(positive))
        size = degrees + minutes.fill_null(0) / 60 + seconds.fill_null(0) / 3600
        is_sound = (size <= most) & letter.is_in([positive, *negative])
        is_sound &= ((minutes < 60) & (degrees % 1 == 0)).fill_null(True) | minutes.is_null()
        is_sound &= (seconds <= 60).fill_null(True)
        sign = pl.when(pl.col("minus").is_not_null() | letter.is_in(negative)).then(-1).otherwise(1)
        return plain.unusual(text, spelling).fill_null(parts.select(pl.when(is_sound).then(sign * size)).to_series())

    return replace(plain, unusual=unusual)


def _with_units(plain: Kind) -> Kind:
    def unusual(text: pl.Series, spelling: Spelling) -> pl.Series:
        bare = text.str.to_lowercase().str.replace(r"^(\u00b1|\+/?-|<|~)\s*", "")
        unit = bare.str.extract(r"([a-z]+?)s?\.?$").fill_null("m")
        amount = plain.unusual(bare.str.replace(r"\s*[a-z]+\.?$", ""), spelling)
        return amount * unit.replace_strict(METRES_IN, default=None, return_dtype=pl.Float64)

    return replace(plain, unusual=unusual)


# O is the west of Spanish, Portuguese and French.
LATITUDE = _angle(number(-90, 90, "a latitude"), 90, "N", ["S"])
LONGITUDE = _angle(number(-360, 360, "a longitude"), 360, "E", ["W", "O"])
METRES = _with_units(number(0, 1e300, "a distance"))
