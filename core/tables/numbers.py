"""Numbers as R, pandas and spreadsheets in any language write them."""

from functools import partial

import polars as pl

from divshift.tables.kind import AmbiguousValue, Kind, Spelling

MARKS = (".", ",")
# With one mark and three digits after it, that may be a decimal mark or a thousands separator.
EITHER = r"^-?[1-9]\d{0,2}[.,]\d{3}$"
PLAIN = "Save numbers without thousands separators."


def _signs(text: pl.Series, whole: bool = False, small: bool = False) -> set[str]:
    """Find the decimal marks that some numbers prove. A `small` one has no thousands."""
    either = text.str.contains(EITHER)
    found = set()
    for mark, other in (MARKS, MARKS[::-1]):
        proofs = text.str.contains(rf"^-?[\d{other}' ]*[{mark}]\d+$") & (~either | small)
        proofs |= text.str.contains(rf"^-?[1-9]\d{{0,2}}([{other}]\d{{3}}){{2,}}$")
        if whole:
            proofs |= either & text.str.contains(other, literal=True) & ~text.str.ends_with("000")
        if proofs.any():
            found.add(mark)
    return found


def _with_a_point(text: pl.Series, spelling: Spelling, whole: bool = False, small: bool = False) -> pl.Series:
    """Rewrite numbers with a decimal point, and no separators."""
    text = text.str.normalize("NFKC").str.replace("\u2212", "-").str.replace_all(r"[' \u00a0\u202f](\d{3})", "${1}")
    either = text.str.contains(EITHER).fill_null(False) & (not small)
    grouped = either & ~text.str.ends_with("000") & whole
    doubtful = either & ~grouped
    if doubtful.any():
        mark = spelling.choose(*MARKS)
        if mark is None:
            raise AmbiguousValue(doubtful, PLAIN)
        grouped |= doubtful & ~text.str.contains(mark, literal=True)
    grouped |= text.str.contains(r"^-?[1-9]\d{0,2}((\.\d{3}){2,}|(,\d{3}){2,})$")
    for mark, other in (MARKS, MARKS[::-1]):
        with_both = text.str.contains(rf"^-?[1-9]\d{{0,2}}([{other}]\d{{3}})+[{mark}]\d+$")
        text = text.str.replace_all(other, "", literal=True).zip_with(with_both, text)
    without_groups = text.str.replace_all("[.,]", "")
    with_point = text.str.replace(",", ".")
    return without_groups.zip_with(grouped.fill_null(False), with_point)


def _unusual_integer(text: pl.Series, spelling: Spelling) -> pl.Series:
    plain = _with_a_point(text, spelling, whole=True)
    # R writes 100000 as 1e+05. A spreadsheet's 5.18808E+09 has lost digits, and stays unread.
    round_numbers = plain.str.extract(r"^(\d(?:\.\d+)?e\+(?:0\d|1[0-4]))$").cast(pl.Float64).round().cast(pl.Int64)
    return plain.str.replace(r"\.0+$", "").cast(pl.Int64, strict=False).fill_null(round_numbers)


def number(low: float, high: float, description: str) -> Kind:
    small = high < 1000

    def usual(text: pl.Expr) -> pl.Expr:
        value = text.cast(pl.Float64, strict=False)
        return pl.when(value.is_between(low, high)).then(value)

    def unusual(text: pl.Series, spelling: Spelling) -> pl.Series:
        return _with_a_point(text, spelling, small=small).to_frame().select(usual(pl.first())).to_series()

    return Kind(description, usual, unusual, pl.Float64, partial(_signs, small=small), None if small else EITHER)


INTEGER = Kind(
    "a whole number",
    lambda text: text.cast(pl.Int64, strict=False),
    _unusual_integer,
    pl.Int64,
    partial(_signs, whole=True),
)
