"""From located rows to the tables `species` and `observations`."""

from collections import Counter
from datetime import date

import polars as pl

from divshift.config import Filters, Split
from divshift.udfs.building.splits import OUTING, split_key, split_of
from divshift.udfs.building.writing import PartitionedTable, write_by_region
from divshift.udfs.hashes import xxhash64
from divshift.udfs.layers.layers import Layers, with_values
from divshift.udfs.layers.polygons.locating import snapped_column
from divshift.udfs.sources.carried import GBIF_KEYS, PREFIX

# With their types in Spark SQL.
BASE_COLUMNS = {
    "observation_uuid": "string",
    "observer_id": "long",
    "latitude": "double",
    "longitude": "double",
    "positional_accuracy": "double",
    "observed_on": "date",
    "year": "int",
    "weekday": "int",
    "quality_grade": "string",
    "taxon_id": "long",
    "species_id": "long",
    "species": "string",
    "labelled": "boolean",
    "region": "string",
    "region_distance_m": "double",
    "observer_observations": "long",
    "outing": "long",
    "split": "string",
}
SPECIES_COLUMNS = ["species_id", "species", "genus_id", "genus", "family_id", "family", "observations", "labelled"]

Events = dict[str, list[tuple[date, date]]]


def distinct_in_regions(
    rows: pl.DataFrame, kept_codes: list[int], keeps_one_of_rivals: bool
) -> tuple[pl.DataFrame, Counter[str]]:
    """Keep one row for each UUID, or perhaps none if its rows disagree. `rows` has all the rows of its UUIDs."""
    repeated = pl.col("observation_uuid").is_duplicated()
    inside = pl.col("region").is_in(kept_codes)
    is_repeated = rows.select(repeated).to_series()
    versions = rows.filter(is_repeated).unique(maintain_order=True)
    if keeps_one_of_rivals:
        versions = versions.filter(inside).sort(pl.all(), nulls_last=True)
        versions = versions.unique("observation_uuid", keep="first", maintain_order=True)
    agreeing = versions.filter(~repeated)
    kept = pl.concat([rows.filter(~is_repeated), agreeing]).filter(inside)
    within = rows.select(inside.sum()).item()
    return kept, Counter(outside_regions=len(rows) - within, duplicate=within - len(kept))


def with_roles(rows: pl.DataFrame, split: Split) -> pl.DataFrame:
    """Add `labelled` and `split`."""
    return rows.with_columns(
        split_of(rows, split_key(split), split),
        labelled=(pl.col("quality_grade") == "research") & pl.col("species_id").is_not_null(),
    )


def tally_species(located: pl.DataFrame) -> pl.DataFrame:
    return located.group_by("species_id", "labelled", pl.col("observed_on").dt.year().alias("year")).len()


def common_species(tallies: pl.DataFrame, names: pl.DataFrame, filters: Filters) -> pl.DataFrame:
    """The species with enough labelled observations in enough years."""
    number = pl.col("len").cast(pl.Int64)
    counts = tallies.group_by("species_id").agg(
        observations=number.sum(),
        labelled=number.filter("labelled").sum(),
        years=pl.col("year").filter("labelled").drop_nulls().n_unique(),
    )
    enough = (pl.col("labelled") >= filters.min_observations) & (pl.col("years") >= filters.min_years)
    return counts.filter(enough).join(names, on="species_id", how="inner").select(SPECIES_COLUMNS).sort("species_id")


def without_rare_species(located: pl.DataFrame, species: pl.DataFrame) -> pl.DataFrame:
    return located.filter(pl.col("species_id").is_in(species["species_id"].implode()).fill_null(True))


def tally_observers(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.select("observer_id").drop_nulls().group_by("observer_id").len()


def observer_totals(tallies: pl.DataFrame) -> pl.DataFrame:
    return tallies.group_by("observer_id").agg(observer_observations=pl.col("len").cast(pl.Int64).sum())


def write_observations(
    table: PartitionedTable, rows: pl.DataFrame, task: int, events: Events, names: list[str], layers: Layers | None
) -> Counter[str]:
    """Add what is derived, and the layers, whose columns are `names`. Counts each column's values, and the snapped."""
    if not len(rows):
        return Counter()
    # From north to south, as rasters are stored.
    rows = rows.sort("latitude", descending=True, nulls_last=True, maintain_order=True)
    rows = with_values(rows.with_columns(year=pl.col("observed_on").dt.year()), layers or ())
    carried = [
        pl.col([key for key in GBIF_KEYS if key in rows.columns]),
        pl.col(f"^{PREFIX}.*$").name.replace(PREFIX, ""),
    ]
    whole = rows.with_columns(
        pl.col("split").cast(pl.String),
        weekday=pl.col("observed_on").dt.weekday().cast(pl.Int32),
        outing=xxhash64(rows.select(OUTING).to_series()),
        **{name: during(spans) for name, spans in events.items()},
    ).select(*BASE_COLUMNS, *carried, *events, *names)
    write_by_region(table, whole, task)
    snapped = {column.name: int(column.sum()) for column in rows if column.name.startswith(snapped_column(""))}
    return Counter(whole.count().row(0, named=True) | snapped)


def during(spans: list[tuple[date, date]]) -> pl.Expr:
    """Null in a year with no dates, which then is neither in the event nor out of it."""
    day = pl.col("observed_on")
    years = {year for first, last in spans for year in range(first.year, last.year + 1)}
    inside = pl.any_horizontal(False, *(day.is_between(*span) for span in spans))
    return pl.when(day.dt.year().is_in(sorted(years))).then(inside)
