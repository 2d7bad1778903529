"""Judges by its values whether a column can hold a field. Each judge is given some distinct values, none blank."""

import re
from collections.abc import Callable

import polars as pl

from divshift.tables.conversion import read_leniently
from divshift.udfs.sources.exports import places, presence
from divshift.udfs.sources.exports.fields import FIELDS, RANKS
from divshift.udfs.sources.exports.names import parse_name

Judge = Callable[[pl.Series], bool]

MOST = 0.5
LATIN_WORD = re.compile(r"(?!.*(w|ck|sh|ee|oo|gh))[a-z-]{2,}([aeiosx]|[auo]m|[aeou]n|[aeou]r)")
# Degrees to a hundred metres. The metres across a plot are seldom given so finely.
FINE_DECIMALS = r"[.,]\d{3}"


def fits(field: str, values: pl.Series) -> bool:
    return len(values) > 0 and JUDGES.get(field, lambda values: share_read(field, values) > MOST)(values)


def share_read(field: str, values: pl.Series) -> float:
    return read_leniently(FIELDS[field], values).count() / max(len(values), 1)


def share_scientific(values: pl.Series) -> float:
    """Of the names of two words or more, give the share that are a Latin genus and epithet."""
    names = [name for name in values if re.search(r"\S[\s_.]+\S", name)]
    species = (parse_name(name, has_authors=False).species or "" for name in names)
    latin = sum(all(map(LATIN_WORD.fullmatch, each.lower().split()[:2])) for each in species if each)
    # A few doubtful names among many single words make no column of names.
    return latin / max(len(names), len(values) / 5, 1)


def share_latin_words(values: pl.Series) -> float:
    words = [word.lower() for word in values if word.isalpha()]
    return sum(bool(LATIN_WORD.fullmatch(word)) for word in words) / max(len(words), 1)


def are_degrees(field: str, values: pl.Series) -> bool:
    """Tell degrees from other small numbers, in a column that is called only x or y."""
    is_telling = values.str.contains(f"{FINE_DECIMALS}|^-|\u00b0")
    return share_read(field, values) > 0.9 and _most(is_telling)


def _most(passes: pl.Series) -> bool:
    return passes.sum() > MOST * len(passes)


def _are_days(values: pl.Series) -> bool:
    return share_read("observed_on", values.filter(~values.str.contains(r"^\d{1,4}(\.0)?$"))) > MOST


def _are_within(field: str, least: int, most: int) -> Judge:
    return lambda values: _most(read_leniently(FIELDS[field], values).is_between(least, most))


def _match(pattern: str) -> Judge:
    return lambda values: _most(values.str.contains(pattern))


def _are_words_of_presence(values: pl.Series) -> bool:
    is_present = values.str.contains(presence.PRESENT)
    return bool(is_present.any() and (is_present | values.str.contains(presence.ABSENT)).all())


def _are_counts(values: pl.Series) -> bool:
    return _most(values.str.contains(r"^[\dXx<>~]")) and not values.str.contains(presence.ZERO).all()


JUDGES: dict[str, Judge] = {
    "point": lambda values: _most(places.from_points(values)["latitude"].is_not_null()),
    "latitude_hemisphere": _match(f"{places.NORTH}|{places.SOUTH}"),
    "longitude_hemisphere": _match(f"{places.EAST}|{places.WEST}"),
    "scientific_name": lambda values: share_scientific(values) > MOST,
    **dict.fromkeys(RANKS, _match(r"^\W*\pL")),
    "observed_on": _are_days,
    "last_day": _are_days,
    "year": _are_within("year", 1600, 2200),
    "month": _are_within("month", 1, 12),
    "day": lambda values: read_leniently(FIELDS["day"], values).is_between(0, 31).sum() >= 0.9 * len(values),
    "occurrence_status": _are_words_of_presence,
    "count": _are_counts,
}
