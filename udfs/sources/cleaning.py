"""The rules that keep or drop an observation on its own, in the order in which they are counted."""

from collections import Counter
from collections.abc import Mapping
from datetime import date

import polars as pl

from divshift.config import EVERY_TAXON, Filters

# Each reason for dropping an observation, with the config key that decides it.
REASONS = {
    "malformed": "source.max_malformed",
    "absent": None,
    "rejected": None,
    "not_wild": None,
    "wrong_place": None,
    "grade": "filters.grades and source.grade",
    "no_coordinates": None,
    "no_accuracy": "filters.keep_blank_accuracy",
    "inaccurate": "filters.max_accuracy_m",
    "no_date": None,
    "too_early": "filters.years",
    "too_recent": "filters.years",
    "unknown_taxon": None,
    "other_taxon": "filters.taxon",
    "outside_regions": "regions.keep",
    "duplicate": None,
    "rare_species": "filters.min_observations and filters.min_years",
}
# For the reasons that a config can do away with, how.
KEPT_BY = {
    "grade": "filters.grades = []",
    "no_accuracy": "filters.keep_blank_accuracy = true",
    "inaccurate": "filters.max_accuracy_m = inf",
    **dict.fromkeys(["no_date", "too_early", "too_recent"], "filters.years = []"),
    **dict.fromkeys(["unknown_taxon", "other_taxon"], f'filters.taxon = "{EVERY_TAXON}"'),
    "outside_regions": "regions = false",
    "rare_species": "filters.min_observations = 0 with filters.min_years = 0",
}
NOTABLE_SHARE = 0.1


def heavy_filters(funnel: Mapping[str, int]) -> list[str]:
    """If most rows were dropped, a sentence for each rule that took many."""
    rows = sum(funnel.values())
    return [
        f"{funnel[reason] / rows:.0%} of the rows were dropped as {reason}. {key} lifts that rule."
        for reason, key in KEPT_BY.items()
        if funnel.get("kept", 0) < rows / 2 and funnel.get(reason, 0) >= NOTABLE_SHARE * rows
    ]


def last_day(filters: Filters, today: date) -> date:
    """Years that stay open end today, since some observers' clocks are wrong."""
    return date(filters.years[1], 12, 31) if len(filters.years) == 2 else today


def row_rules(filters: Filters, today: date) -> dict[str, pl.Expr]:
    """What fails each of the rules that need no other table."""
    accuracy = pl.col("positional_accuracy")
    day = pl.col("observed_on")
    date_rules = {
        "no_date": day.is_null(),
        "too_early": day < date(min(filters.years, default=1), 1, 1),
        "too_recent": day > last_day(filters, today),
    }
    rules = {
        "grade": ~pl.col("quality_grade").is_in(filters.grades).fill_null(False) & bool(filters.grades),
        "no_coordinates": pl.col("latitude").is_null() | pl.col("longitude").is_null(),
        "no_accuracy": accuracy.is_null() & filters.needs_accuracy,
        "inaccurate": accuracy >= pl.lit(filters.max_accuracy_m, pl.Float64),
    }
    return rules | (date_rules if filters.years else {})


def taxon_rules(filters: Filters) -> dict[str, pl.Expr]:
    in_clade = pl.col("in_clade")
    return {} if filters.takes_every_taxon else {"unknown_taxon": in_clade.is_null(), "other_taxon": ~in_clade}


def apply_rules(rows: pl.DataFrame, rules: dict[str, pl.Expr]) -> tuple[pl.DataFrame, Counter[str]]:
    """The rows that fail no rule, and how many of the others failed each one first."""
    passing = pl.repeat(True, len(rows), eager=True)
    dropped = Counter[str]()
    for fails in rows.select(**rules):
        first_failure = passing & fails.fill_null(False)
        dropped[fails.name] = int(first_failure.sum())
        passing ^= first_failure
    return rows.filter(passing), dropped


def tidy(observations: pl.DataFrame) -> pl.DataFrame:
    """One spelling for each value. Done after the filters, since few rows are left by then."""
    longitude = pl.col("longitude")
    return observations.with_columns(
        pl.col("observation_uuid").str.to_lowercase(),
        pl.col("quality_grade").cast(pl.String),
        pl.when(longitude.abs() > 180).then(longitude - 360 * longitude.sign()).otherwise(longitude),
    )
