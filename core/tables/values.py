"""From the text of a field to its value, in every spelling that has only one meaning."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass

import polars as pl

from divshift.config import DateOrder

BLANKS = ["", "na", "n/a", "#n/a", "nan", "null", "none", "\\n"]
GRADES = pl.Enum(["research", "needs_id", "casual"])
SPLITS = pl.Enum(["train", "validation", "test", "not_eligible"])
MONTH_NAME_FORMATS = ["%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y"]


class AmbiguousValue(Exception):
    """A value that could be read in two ways."""

    def __init__(self, row: int, fix: str) -> None:
        self.row, self.fix = row, fix


@dataclass(frozen=True)
class Kind:
    """How to read a column. Both readers give null for text that they do not understand."""

    description: str
    # The dump's own spelling, as cheaply as possible.
    usual: Callable[[pl.Expr], pl.Expr]
    # Other spellings, tried only where `usual` fails. It is given stripped text.
    unusual: Callable[[pl.Series, DateOrder | None], pl.Series]
    # What the CSV parser may make of the text by itself, for `usual` to finish.
    parsed_as: type[pl.DataType] = pl.String
    # A pattern for text that is in order, but holds no value.
    no_value: str | None = None


def _usual_integer(text: pl.Expr) -> pl.Expr:
    return text.cast(pl.Int64, strict=False)


def _unusual_integer(text: pl.Series, _: DateOrder | None) -> pl.Series:
    # pandas writes 833536.0, and a spreadsheet 833,536 or 833.536.
    grouped = text.str.contains(r"^[1-9]\d{0,2}([,.' \u00a0\u202f]\d{3})+$")
    digits = text.str.replace_all(r"\D", "").zip_with(grouped, text.str.replace(r"[.,]0+$", ""))
    return digits.cast(pl.Int64, strict=False)


def _unusual_identifier(text: pl.Series, _: DateOrder | None) -> pl.Series:
    return _unusual_integer(text, None).cast(pl.String).fill_null(text)


def number(low: float, high: float, description: str) -> Kind:
    def usual(text: pl.Expr) -> pl.Expr:
        value = text.cast(pl.Float64, strict=False)
        return pl.when(value.is_between(low, high)).then(value)

    def unusual(text: pl.Series, _: DateOrder | None) -> pl.Series:
        thousands = text.str.contains(r"^-?[1-9]\d{0,2},\d{3}$") & (high >= 1000)
        if thousands.any():
            raise AmbiguousValue(thousands.arg_true()[0], "Save numbers without thousands separators.")
        plain = pl.first().str.replace(r"^([^.,]*),([^.,]*)$", "${1}.${2}").str.replace("\u2212", "-")
        plain = plain.str.replace_all(r"[' \u00a0\u202f](\d{3})", "${1}")
        return text.to_frame().select(usual(plain)).to_series()

    return Kind(description, usual, unusual, pl.Float64)


def _usual_date(text: pl.Expr) -> pl.Expr:
    # Polars would read 01-02-03 as the year 1.
    return pl.when(text.str.len_bytes() == 10).then(text).str.to_date("%Y-%m-%d", strict=False, cache=False)


def _unusual_date(text: pl.Series, order: DateOrder | None) -> pl.Series:
    day = pl.first().str.replace(r"[T ]\s*\d{1,2}:\d\d.*$", "")
    parts = text.to_frame().select(
        day.str.extract_groups(r"^(?<a>\d\d?)[-/.](?<b>\d\d?)(?:[-/.](?<long>\d{4})|[/.](?<short>\d\d))$")
    )
    first, second = pl.first().struct["a"], pl.first().struct["b"]
    order = order or _evident_order(parts.select(first.cast(pl.Int32), second.cast(pl.Int32)))
    month_day = pl.format("{}-{}", *((second, first) if order == "dmy" else (first, second)))
    numeric = parts.select(
        pl.coalesce(
            pl.format("{}-{}", pl.first().struct[year], month_day).str.to_date(f"{code}-%m-%d", strict=False)
            for year, code in (("long", "%Y"), ("short", "%y"))
        )
    )
    words = pl.when(day.str.contains(r"\d{4}")).then(day.str.replace_all(r"[-/., ]+", " "))
    readings = [
        pl.when(day.str.contains(r"^\d{4}\D")).then(words).str.to_date("%Y %m %d", strict=False),
        day.str.extract(r"^(\d{8})$").str.to_date("%Y%m%d", strict=False),
        *(words.str.to_date(spelling, strict=False) for spelling in MONTH_NAME_FORMATS),
    ]
    return text.to_frame().select(pl.coalesce(numeric.to_series(), *readings)).to_series()


def _evident_order(parts: pl.DataFrame) -> DateOrder | None:
    """Which comes first in dates like 4/26/2019, if a number over 12 settles it."""
    day_first, month_first = (parts["a"] > 12).any(), (parts["b"] > 12).any()
    if day_first != month_first:
        return "dmy" if day_first else "mdy"
    if parts["a"].is_not_null().any():
        raise AmbiguousValue(
            parts["a"].is_not_null().arg_true()[0],
            'Set source.date_order to "dmy" if the day comes first, or to "mdy" if the month does.',
        )
    return None


def _unusual_grade(text: pl.Series, _: DateOrder | None) -> pl.Series:
    words = text.str.to_lowercase().str.replace(r"[ -]", "_").str.strip_suffix("_grade")
    return words.cast(GRADES, strict=False)


def _unusual_split(text: pl.Series, _: DateOrder | None) -> pl.Series:
    words = text.str.to_lowercase().str.replace(r"[ -]", "_").str.replace(r"^val(id)?$", "validation")
    return words.cast(SPLITS, strict=False)


def _usual_flag(text: pl.Expr) -> pl.Expr:
    return pl.when(text.is_in(["true", "false", "True", "False"])).then(text.is_in(["true", "True"]))


def _unusual_flag(text: pl.Series, _: DateOrder | None) -> pl.Series:
    meanings = dict.fromkeys(["true", "t", "yes", "y", "1", "1.0"], True)
    meanings |= dict.fromkeys(["false", "f", "no", "n", "0", "0.0"], False)
    return text.str.to_lowercase().replace_strict(meanings, default=None, return_dtype=pl.Boolean)


def plain_names(names: pl.Expr) -> pl.Expr:
    """The spelling in which names are compared."""
    return names.str.normalize("NFKC").str.to_lowercase().str.replace_all(r"[\s_]+", " ").str.strip_chars()


def stable_ids(names: pl.Series) -> pl.Series:
    """Ids for things that have only a name. They lie above any of iNaturalist's, and a float holds them exactly."""
    distinct = names.drop_nulls().unique()
    ids = [(1 << 52) + int(hashlib.md5(name.encode()).hexdigest()[:13], 16) for name in distinct]
    return names.replace_strict(distinct, pl.Series(ids, dtype=pl.Int64), default=None, return_dtype=pl.Int64)


def _as_it_is(text: pl.Series, _: DateOrder | None) -> pl.Series:
    return text


TEXT = Kind("text", lambda text: text.str.strip_chars().replace("", None), _as_it_is)
UUID = Kind("an id", lambda text: pl.when(text.str.len_bytes() == 36).then(text), _as_it_is)
# As a spreadsheet may have saved it: 10782781.0 and 10,782,781 are both 10782781.
IDENTIFIER = Kind(
    "an id", lambda text: pl.when(text.str.contains(r"^[\w:-]+(\.jpg)?$")).then(text), _unusual_identifier
)
INTEGER = Kind("a whole number", _usual_integer, _unusual_integer, pl.Int64)
NUMBER = number(-1e300, 1e300, "a number")
LATITUDE = number(-90, 90, "a latitude")
LONGITUDE = number(-360, 360, "a longitude")
DATE = Kind("a date", _usual_date, _unusual_date)
# Darwin Core also allows a year, a month, or a range.
EVENT_DATE = Kind("a date", _usual_date, _unusual_date, no_value=r"^\d{4}(-\d\d)?$|^\d{4}[-\d]*/\d{4}|^\d{4}-[-\d]+/")
GRADE = Kind("research, needs_id or casual", lambda text: text.cast(GRADES, strict=False), _unusual_grade)
FLAG = Kind("true or false", _usual_flag, _unusual_flag)
SPLIT = Kind("train, validation, test or not_eligible", lambda text: text.cast(SPLITS, strict=False), _unusual_split)
