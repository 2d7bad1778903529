"""The units in which an audit counts records."""

import polars as pl

# What it reads of `observations`, besides the layers.
COLUMNS = ["longitude", "latitude", "positional_accuracy", "observed_on", "observer_id", "outing", "species_id"]
FINEST_M = 120  # A place is never asked to be more accurate than the paper's filter asks.
LAYER_M = 1000

_DAY = pl.col("observed_on").cast(pl.Int64).hash().reinterpret(signed=True)
# A visit is an outing. With no observer named, the records of one day may well be one person's, and are taken to be.
VISIT = pl.when(pl.col("observer_id").is_null() & pl.col("observed_on").is_not_null()).then(_DAY).otherwise("outing")
# A party is an observer, or else a visit. Its records stand or fall together.
PARTY = pl.coalesce("observer_id", VISIT)


def placed_within(metres: float) -> pl.Expr:
    """Test whether a record is in the study area, and accurate enough for this grain. A blank accuracy passes."""
    return pl.col("cell").is_not_null() & (pl.col("positional_accuracy").fill_null(0) <= max(metres, FINEST_M))
