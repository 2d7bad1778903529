"""The things that are read from a table of records, each with its kind of value."""

from divshift.tables import values
from divshift.tables.dates import MONTH
from divshift.tables.degrees import LATITUDE, LONGITUDE, METRES
from divshift.tables.kind import Kind

RANKS = (
    *("kingdom", "phylum", "subphylum", "superclass", "class", "subclass", "superorder", "order", "suborder"),
    *("superfamily", "family", "subfamily", "tribe", "genus"),
)
# In a portal's columns or in `source.columns`, this keeps a column from being taken for anything.
UNUSED = "unused"

PLACE: dict[str, Kind] = {
    "latitude": LATITUDE,
    "longitude": LONGITUDE,
    **dict.fromkeys(["northing", "easting"], values.NUMBER),
    "point": values.TEXT,
    **dict.fromkeys(["latitude_minutes", "latitude_seconds"], values.number(0, 60, "under 60")),
    **dict.fromkeys(["longitude_minutes", "longitude_seconds"], values.number(0, 60, "under 60")),
    **dict.fromkeys(["latitude_hemisphere", "longitude_hemisphere"], values.TEXT),
}
# A record's taxon follows from these alone.
NAMING: dict[str, Kind] = {
    **dict.fromkeys(["scientific_name", "accepted_name", "verbatim_name", "qualifier", "hybrid"], values.TEXT),
    "ranked_species": values.TEXT,  # Filled in by a taxonomy, so that a blank means no species.
    "species": values.TEXT,  # An epithet, or a whole name.
    "label": values.TEXT,  # A common name or a code, where there is no scientific name.
    **dict.fromkeys(["taxon_rank", "verbatim_rank", *RANKS, "iconic_taxon_name"], values.TEXT),
    **dict.fromkeys(["taxon_id", "species_id"], values.INTEGER),
    **dict.fromkeys(["gbif_taxon_key", "gbif_species_key"], values.IDENTIFIER),
}
FIELDS: dict[str, Kind] = {
    **PLACE,
    **NAMING,
    **dict.fromkeys(["observed_on", "last_day"], values.EVENT_DATE),
    "year": values.INTEGER,
    "month": MONTH,
    "day": values.INTEGER,
    **dict.fromkeys(["observer", "user_name"], values.TEXT),
    "user_id": values.INTEGER,
    **dict.fromkeys(["positional_accuracy", "public_positional_accuracy"], METRES),
    "coordinates_obscured": values.FLAG,
    **dict.fromkeys(["geoprivacy", "taxon_geoprivacy"], values.TEXT),
    **dict.fromkeys(["occurrence_status", "count"], values.TEXT),
    "quality_grade": values.GRADE,
    "image_url": values.TEXT,
    **dict.fromkeys(["id", "global_id"], values.IDENTIFIER),
    **dict.fromkeys(["uuid", "occurrence_id", "provider", "institution_code", "gbif_dataset_key"], values.TEXT),
    "gbif_id": values.INTEGER,
}
