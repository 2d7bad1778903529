"""Tells the records that say a species was not there."""

import polars as pl

ABSENT = (
    r"(?i)^(absen(t|te|ce|cia)|ausen(te|cia)|assente|abwesend|afwezig|not.?(detected|present|found|observed|seen)"
    r"|non.?(detect\w*|observ\w*)|no.?(detect\w*|observ\w*)|undetected|negative|a|no|n|false|f|0([.,]0+)?)$"
)
PRESENT = r"(?i)^(presen(t|te|ce|cia)|présente?|anwesend|aanwezig|detected|positive|p|yes|y|true|t|1([.,]0+)?)$"
ZERO = r"^0+([.,]0+)?$"


def is_absent() -> pl.Expr:
    """A stated status comes before the count, since some publishers write 0 for "not counted"."""
    status = pl.col("occurrence_status")
    says_present = status.str.contains(PRESENT).fill_null(False)
    return status.str.contains(ABSENT).fill_null(False) | (pl.col("count").str.contains(ZERO) & ~says_present)
