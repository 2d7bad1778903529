"""Gives each record the day on which it was made, by the clock of its place."""

from datetime import date, timedelta

import polars as pl

from divshift.tables.dates import NO_ONE_DAY

EARLIEST_DAY = date(1600, 1, 1)
# Midnight is left out, since that is how programs write a day with no time.
IN_UTC = r"^\d{4}-\d\d-\d\d[T ](\d\d:\d\d)(?::[\d.]+)? ?(?:Z|UTC|\+00(?::?00)?)$"
ZONE_DECIMALS = 2


def day_of(rows: pl.DataFrame, has_day_column: bool) -> pl.Series:
    """`rows` has `observed_on`, `last_day`, `year`, `month`, `day` and `no_day`."""
    written = pl.col("observed_on")
    from_parts = pl.lit(_from_parts(rows))
    # Older downloads give a month or a year as its first day.
    begins_period = (written.dt.day() == 1) & (pl.col("month").is_not_null() | (written.dt.month() == 1))
    is_padded = begins_period & pl.col("year").is_not_null() & pl.col("day").is_null() & has_day_column
    is_range = (written == NO_ONE_DAY) | (pl.col("last_day") > written) | pl.col("no_day")
    # Where the date is in UTC, its parts are still the local ones.
    is_local = written.is_null() | ((written - from_parts).abs() <= timedelta(days=1))
    day = pl.when(is_range | is_padded).then(None).when(is_local).then(from_parts).otherwise(written)
    return rows.select(observed_on=day).to_series()


def is_possible(days: pl.Series, today: date) -> pl.Series:
    """It may already be tomorrow where a record was made."""
    return days.is_between(EARLIEST_DAY, today + timedelta(days=1))


def in_local_time(written: pl.Series, places: pl.DataFrame) -> pl.Series:
    """Rewrite each time in UTC as the day that it was at its place, by the IANA time zones."""
    is_in_utc = (written.str.extract(IN_UTC) != "00:00").fill_null(False)
    if not is_in_utc.any():
        return written
    from tzfpy import get_tz  # Its map takes a moment to load.

    instant = (
        written.str.head(16).str.replace(" ", "T").str.to_datetime("%Y-%m-%dT%H:%M", time_zone="UTC", strict=False)
    )
    rows = places.select(pl.all().round(ZONE_DECIMALS), instant=instant).with_row_index().filter(is_in_utc)
    spots = rows.select("longitude", "latitude").unique()
    zones = [get_tz((longitude + 180) % 360 - 180, latitude) or "UTC" for longitude, latitude in spots.iter_rows()]
    local = written.clone()
    for (zone,), same in rows.join(spots.with_columns(zone=pl.Series(zones)), on=spots.columns).group_by("zone"):
        local.scatter(same["index"], same["instant"].dt.convert_time_zone(zone).dt.date().cast(pl.String))
    return local


def _from_parts(rows: pl.DataFrame) -> pl.Series:
    year, month, day = (pl.col(name) for name in ("year", "month", "day"))
    is_plausible = year.is_between(1000, 9999) & month.is_between(1, 12) & day.is_between(1, 31)
    first_of_month = pl.date(pl.when(is_plausible).then(year), pl.when(is_plausible).then(month), 1)
    counted_on = (first_of_month.cast(pl.Int32) + day.cast(pl.Int32, strict=False) - 1).cast(pl.Date)
    return rows.select(pl.when(counted_on.dt.month() == month).then(counted_on)).to_series()
