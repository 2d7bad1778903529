"""Turns the text of a field into its value, in every spelling that has only one meaning."""

import hashlib

import polars as pl

from divshift.tables.dates import DATE, EVENT_DATE
from divshift.tables.kind import Kind, Spelling
from divshift.tables.numbers import INTEGER, number

__all__ = ["DATE", "EVENT_DATE", "INTEGER", "Kind", "number"]

GRADES = pl.Enum(["research", "needs_id", "casual"])
SPLITS = pl.Enum(["train", "validation", "test", "not_eligible"])
# What R, spreadsheets and databases write for nothing. "None" and "nan" could be someone's login.
BLANK_TEXT = ["", "NA", "N/A", "#N/A", "NULL", "\\N"]


def _usual_text(text: pl.Expr) -> pl.Expr:
    stripped = text.str.strip_chars()
    return pl.when(~stripped.is_in(BLANK_TEXT)).then(stripped)


def _usual_identifier(text: pl.Expr) -> pl.Expr:
    return pl.when(text.str.contains(r"^[\w:-]+(\.jpg)?$") & ~text.is_in(BLANK_TEXT)).then(text)


def _unusual_identifier(text: pl.Series, spelling: Spelling) -> pl.Series:
    """Read an id as a spreadsheet may have saved it.

    So 10782781.0 and 10,782,781 are both 10782781, and 1.07828E+07 is lost.
    """
    other = text.set(text.str.contains(r"^\d[.,]\d+E\+\d+$").fill_null(False), None)
    return INTEGER.unusual(text, spelling).cast(pl.String).fill_null(other)


def _unusual_grade(text: pl.Series, _: Spelling) -> pl.Series:
    words = text.str.to_lowercase().str.replace(r"[ -]", "_").str.strip_suffix("_grade")
    return words.cast(GRADES, strict=False)


def _unusual_split(text: pl.Series, _: Spelling) -> pl.Series:
    words = text.str.to_lowercase().str.replace(r"[ -]", "_").str.replace(r"^val(id)?$", "validation")
    return words.cast(SPLITS, strict=False)


def _usual_flag(text: pl.Expr) -> pl.Expr:
    return pl.when(text.is_in(["true", "false", "True", "False"])).then(text.is_in(["true", "True"]))


def _unusual_flag(text: pl.Series, _: Spelling) -> pl.Series:
    meanings = dict.fromkeys(["true", "t", "yes", "y", "1", "1.0"], True)
    meanings |= dict.fromkeys(["false", "f", "no", "n", "0", "0.0"], False)
    return text.str.to_lowercase().replace_strict(meanings, default=None, return_dtype=pl.Boolean)


def plain_names(names: pl.Expr) -> pl.Expr:
    """Give the spelling in which names are compared."""
    return names.str.normalize("NFKC").str.to_lowercase().str.replace_all(r"[\s_]+", " ").str.strip_chars()


def stable_ids(names: pl.Series) -> pl.Series:
    """Make ids for things that have only a name.

    They lie above any of iNaturalist's, and a float holds them exactly.
    """
    distinct = names.drop_nulls().unique()
    # Thirteen hex digits are 52 bits, so each id lies between 2 ** 52 and 2 ** 53.
    hashes = [int(hashlib.md5(name.encode()).hexdigest()[:13], 16) for name in distinct]
    ids = [(1 << 52) + each for each in hashes]
    return names.replace_strict(distinct, pl.Series(ids, dtype=pl.Int64), default=None, return_dtype=pl.Int64)


TEXT = Kind("text", _usual_text)
UUID = Kind("an id", lambda text: pl.when(text.str.len_bytes() == 36).then(text))
IDENTIFIER = Kind("an id", _usual_identifier, _unusual_identifier, signs=INTEGER.signs)
NUMBER = number(-1e300, 1e300, "a number")
LATITUDE = number(-90, 90, "a latitude")
LONGITUDE = number(-360, 360, "a longitude")
GRADE = Kind("research, needs_id or casual", lambda text: text.cast(GRADES, strict=False), _unusual_grade)
FLAG = Kind("true or false", _usual_flag, _unusual_flag)
SPLIT = Kind("train, validation, test or not_eligible", lambda text: text.cast(SPLITS, strict=False), _unusual_split)
