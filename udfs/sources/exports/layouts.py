"""The tables of observations that people have, and how each one's columns become ours.

`private_latitude` and `private_longitude` are in no layout, so they are never read.
"""

from collections.abc import Callable
from dataclasses import dataclass

import polars as pl

from divshift.tables import values
from divshift.tables.delimited import Column
from divshift.tables.values import Kind

RANKS = ("kingdom", "phylum", "subphylum", "superclass", "class", "subclass", "superorder", "order", "suborder")
RANKS += ("superfamily", "family", "subfamily", "tribe", "genus")  # type: ignore[assignment]
# iNaturalist moves an obscured record anywhere in a cell of 0.2 degrees.
OBSCURED_M = 30_000


@dataclass(frozen=True)
class Layout:
    name: str
    columns: dict[str, Column]
    # For each thing that a filter or partition may need, the columns of which one will do.
    sources: dict[str, tuple[str, ...]]
    rank_column: Callable[[str], str]
    # Our columns. `observer` is an id or a name, `record` joins photos, and `name` is the taxon's.
    fields: dict[str, pl.Expr]


def _optional(kind: Kind, *names: str) -> dict[str, Column]:
    return dict.fromkeys(names, Column(kind, may_be_absent=True))


def _website() -> Layout:
    columns = {"latitude": Column(values.LATITUDE), "longitude": Column(values.LONGITUDE)}
    columns |= {"id": Column(values.INTEGER, may_be_blank=False), "scientific_name": Column(values.TEXT)}
    columns |= _optional(values.TEXT, "uuid", "user_login", "user_name", "image_url", "geoprivacy", "taxon_geoprivacy")
    columns |= _optional(
        values.TEXT, "iconic_taxon_name", *(f"taxon_{rank}_name" for rank in (*RANKS, "species", "hybrid"))
    )
    columns |= _optional(values.INTEGER, "user_id", "taxon_id") | _optional(values.DATE, "observed_on")
    columns |= _optional(values.NUMBER, "positional_accuracy", "public_positional_accuracy")
    columns |= _optional(values.GRADE, "quality_grade") | _optional(values.FLAG, "coordinates_obscured")
    hidden = pl.col("geoprivacy", "taxon_geoprivacy").str.to_lowercase().is_in(["obscured", "private"])
    name = pl.col("scientific_name")
    fields = {
        "observation_uuid": pl.coalesce("uuid", pl.format("inaturalist:{}", "id")),
        "observer": pl.coalesce(pl.col("user_id").cast(pl.String), "user_login"),
        "attribution": pl.coalesce("user_name", "user_login"),
        "positional_accuracy": pl.coalesce(
            "public_positional_accuracy",
            pl.when(pl.any_horizontal("coordinates_obscured", hidden)).then(OBSCURED_M),
            "positional_accuracy",
        ),
        **{column: pl.col(column) for column in ("latitude", "longitude", "observed_on", "quality_grade", "taxon_id")},
        "name": name,
        "species": pl.coalesce(
            "taxon_species_name", "taxon_hybrid_name", name.str.extract(r"^(\S+ (?:\u00d7 )?[a-z]\S+)")
        ),
        "genus": pl.coalesce("taxon_genus_name", name.str.extract(r"^(\S+) ")),
        "family": pl.col("taxon_family_name"),
        "lineage": pl.concat_str(pl.col("^taxon_.*_name$"), "iconic_taxon_name", separator="/", ignore_nulls=True),
        "url": pl.col("image_url"),
    }
    sources: dict[str, tuple[str, ...]] = {"grade": ("quality_grade",), "date": ("observed_on",)}
    sources |= {
        "accuracy": ("positional_accuracy", "public_positional_accuracy"),
        "observer": ("user_id", "user_login"),
    }
    return Layout("an iNaturalist export", columns, sources, "taxon_{}_name".format, fields)


def _gbif() -> Layout:
    ranks = ("kingdom", "phylum", "class", "order", "family", "genus", "species")
    columns = {"gbifid": Column(values.INTEGER, may_be_blank=False), "scientificname": Column(values.TEXT)}
    columns |= {"decimallatitude": Column(values.LATITUDE), "decimallongitude": Column(values.LONGITUDE)}
    columns |= _optional(values.TEXT, "occurrenceid", "institutioncode", "recordedby", "occurrencestatus", *ranks)
    columns |= _optional(values.NUMBER, "coordinateuncertaintyinmeters") | _optional(values.EVENT_DATE, "eventdate")
    inaturalist_id = pl.col("occurrenceid").str.extract(r"inaturalist\.org/observations/(\d+)")
    from_inaturalist = inaturalist_id.is_not_null() | (pl.col("institutioncode").str.to_lowercase() == "inaturalist")
    fields = {
        "observation_uuid": pl.coalesce(pl.format("inaturalist:{}", inaturalist_id), pl.format("gbif:{}", "gbifid")),
        "record": pl.col("gbifid"),
        "observer": pl.col("recordedby"),
        "latitude": pl.col("decimallatitude"),
        "longitude": pl.col("decimallongitude"),
        "positional_accuracy": pl.col("coordinateuncertaintyinmeters"),
        "observed_on": pl.col("eventdate"),
        "quality_grade": pl.when(from_inaturalist).then(pl.lit("research")),
        "absent": pl.col("occurrencestatus").str.to_lowercase() == "absent",
        "name": pl.coalesce(*reversed(ranks), "scientificname"),
        **{rank: pl.col(rank) for rank in ("species", "genus", "family")},
        "lineage": pl.concat_str(*ranks, separator="/", ignore_nulls=True),
    }
    sources: dict[str, tuple[str, ...]] = {"grade": ("occurrenceid", "institutioncode"), "date": ("eventdate",)}
    sources |= {"accuracy": ("coordinateuncertaintyinmeters",), "observer": ("recordedby",), "species": ("species",)}
    return Layout("a GBIF download", columns, sources, str, fields)


def _geolifeclef(key: str, latitude: str, longitude: str) -> Layout:
    columns = {key: Column(values.INTEGER, may_be_blank=False), latitude: Column(values.LATITUDE)}
    columns |= {longitude: Column(values.LONGITUDE)} | _optional(values.INTEGER, "species_id")
    fields = {
        "observation_uuid": pl.col(key).cast(pl.String),
        "latitude": pl.col(latitude),
        "longitude": pl.col(longitude),
        "taxon_id": pl.col("species_id").fill_null(-1),  # A test point is of some species, which is not told.
        "species": pl.format("species {}", "species_id"),
        "name": pl.format("species {}", "species_id"),
    }
    return Layout(GEOLIFECLEF, columns, dict.fromkeys(["grade", "date", "accuracy", "observer"], ()), str, fields)


GEOLIFECLEF = "a GeoLifeCLEF table"
LAYOUTS = (
    _website(),
    _gbif(),
    _geolifeclef("id", "lat", "lon"),
    _geolifeclef("observation_id", "latitude", "longitude"),
)
MEDIA_COLUMNS = {"gbifid": Column(values.INTEGER, may_be_blank=False), "identifier": Column(values.TEXT)}
MEDIA_COLUMNS |= _optional(values.TEXT, "type", "license", "creator", "rightsholder")
