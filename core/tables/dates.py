"""Dates in every spelling that has one meaning, given the rest of their file."""

from dataclasses import replace
from datetime import UTC, date, datetime

import polars as pl

from divshift.tables.kind import AmbiguousValue, Kind, Spelling
from divshift.tables.numbers import INTEGER

# What a year, a month or a range of days is read as. It is in order, and yet no date.
NO_ONE_DAY = date.min
TIME = r"[T ]\s*\d{1,2}:\d\d.*$"
NUMERIC = r"^(?<first>\d\d?)[-/.](?<second>\d\d?)(?:[-/.](?<long>\d{4})|[/.](?<short>\d\d))$"
# ISO 8601 lets the end of a range leave out what it shares with the start.
RANGE = r"^(?<start>\d{4}-\d\d-\d\d)(?<time>[T ]\d[^/ ]*)?(?:\s*/\s*| - | to )(?<end>[\d-]*?)(?:[T ]?\d\d:\d\d.*)?$"
# A spreadsheet's count of days, from 1968 on. R's own count, from 1970, has yet to come so far.
SERIAL = r"^(2[5-9][0-9]{3}|[34][0-9]{4})(?:[.,]\d+)?$"
SERIAL_OF_1970 = 25_569
WITH_A_MONTHS_NAME = ("%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%Y %b %d", "%Y %B %d")
MONTH_OR_YEAR = r"^\d{4}(-\d\d)?(/[\d-]{2,10})?$|^\d{4}(-\d\d)?-00$|^\d{4}-00-00$|^[A-Za-z]{3,9}[ -]\d{4}$"


def _usual(text: pl.Expr) -> pl.Expr:
    # Polars would read 01-02-03 as the year 1.
    return pl.when(text.str.len_bytes() == 10).then(text).str.to_date("%Y-%m-%d", strict=False, cache=False)


def _usual_or_timed(text: pl.Expr) -> pl.Expr:
    is_one_day = text.str.contains(r"^.{10}([T ]\d\d:[\d:.+Z-]*)?$")
    return pl.when(is_one_day).then(text.str.head(10)).str.to_date("%Y-%m-%d", strict=False, cache=False)


def _parts(text: pl.Series) -> pl.DataFrame:
    return text.str.replace(TIME, "").str.extract_groups(NUMERIC).struct.unnest()


def _signs(text: pl.Series) -> set[str]:
    """A number over 12 is a day."""
    parts = _parts(text)
    first = parts["first"].cast(pl.Int32, strict=False)
    second = parts["second"].cast(pl.Int32, strict=False)
    proofs = {"dmy": (first > 12) & (second <= 12), "mdy": (second > 12) & (first <= 12)}
    return {order for order, rows in proofs.items() if rows.any()}


def _unusual(text: pl.Series, spelling: Spelling) -> pl.Series:
    parts = _parts(text)
    numeric = parts["first"].is_not_null()
    order = spelling.choose("dmy", "mdy") if numeric.any() else None
    if numeric.any() and not order:
        fix = 'Set source.date_order to "dmy" if the day comes first, or to "mdy" if the month does.'
        raise AmbiguousValue(numeric, fix)
    month_day = ("second", "first") if order == "dmy" else ("first", "second")
    day = pl.col("text").str.replace(TIME, "")
    words = day.str.replace_all(r"[-/., ]+", " ")
    with_year = pl.when(day.str.contains(r"\d{4}")).then(words)
    readings = [
        pl.format("{}-{}-{}", "long", *month_day).str.to_date("%Y-%m-%d", strict=False),
        _in_the_past(pl.format("20{}-{}-{}", "short", *month_day).str.to_date("%Y-%m-%d", strict=False)),
        pl.when(day.str.contains(r"^\d{4}\D")).then(words).str.to_date("%Y %m %d", strict=False),
        (day.str.extract(SERIAL).cast(pl.Int32) - SERIAL_OF_1970).cast(pl.Date),
        day.str.extract(r"^(\d{8})$").str.to_date("%Y%m%d", strict=False),
        *(with_year.str.to_date(each, strict=False) for each in WITH_A_MONTHS_NAME),
        _in_the_past(
            words.str.extract(r"^(\d\d? \pL{3} \d\d)$")
            .str.replace(r"(\d\d)$", "20${1}")
            .str.to_date("%d %b %Y", strict=False)
        ),
    ]
    one_day = pl.when(~pl.col("text").str.contains(RANGE)).then(pl.coalesce(readings))
    return parts.with_columns(text=text).select(one_day).to_series()


def _unusual_or_range(text: pl.Series, spelling: Spelling) -> pl.Series:
    """Darwin Core also allows a year, a month or a range. A range within one day is that day."""
    spans = text.str.extract_groups(RANGE).struct.unnest().with_columns(text=text, day=_unusual(text, spelling))
    start = pl.col("start")
    return spans.select(
        pl.when(start.str.ends_with(pl.col("end")))
        .then(start.str.to_date("%Y-%m-%d", strict=False))
        .when(start.is_not_null() | pl.col("text").str.contains(MONTH_OR_YEAR))
        .then(NO_ONE_DAY)
        .otherwise("day")
    ).to_series()


def _unusual_month(text: pl.Series, spelling: Spelling) -> pl.Series:
    named = ("1 " + text.str.head(3) + " 2000").str.to_date("%d %b %Y", strict=False).dt.month()
    return INTEGER.unusual(text, spelling).fill_null(named)


def _in_the_past(day: pl.Expr) -> pl.Expr:
    """Move a date whose year had two digits back a century, if it would be in the future."""
    return pl.when(day > datetime.now(UTC).date()).then(day.dt.offset_by("-100y")).otherwise(day)


DATE = Kind("a date", _usual, _unusual, signs=_signs)
EVENT_DATE = Kind("a date", _usual_or_timed, _unusual_or_range, signs=_signs)
MONTH = replace(INTEGER, description="a month", unusual=_unusual_month)
