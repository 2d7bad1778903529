"""Finds which of a table's columns holds each thing that is read. Any other is read only if `source.keep` names it.

`private_latitude` and `private_longitude` are not among them.
"""

import dataclasses
import json
import re
from dataclasses import dataclass

from upath import UPath

from divshift.config import SourceConfig
from divshift.errors import InputError, some, suggest
from divshift.tables import values
from divshift.tables.delimited import Column, possible_headers
from divshift.tables.kind import Kind
from divshift.tables.lines import Header, MissingColumns
from divshift.udfs.sources.carried import carried_names

RANKS = (
    "kingdom",
    "phylum",
    "subphylum",
    "superclass",
    "class",
    "subclass",
    "superorder",
    "order",
    "suborder",
    "superfamily",
    "family",
    "subfamily",
    "tribe",
    "genus",
)

# Our name for each field, its kind, and its other names from the most trusted down. Case and punctuation do not count.
FIELDS: dict[str, tuple[Kind, str]] = {
    "latitude": (values.LATITUDE, "decimalLatitude latitude lat"),
    "longitude": (values.LONGITUDE, "decimalLongitude longitude lon long lng"),
    "positional_accuracy": (values.NUMBER, "coordinateUncertaintyInMeters"),
    "public_positional_accuracy": (values.NUMBER, ""),
    "coordinates_obscured": (values.FLAG, ""),
    "geoprivacy": (values.TEXT, ""),
    "taxon_geoprivacy": (values.TEXT, ""),
    "observed_on": (values.EVENT_DATE, "observed_on eventDate date datetime"),
    **dict.fromkeys(["year", "month", "day"], (values.TEXT, "")),
    "observer": (values.TEXT, "user_login recordedBy"),
    "user_id": (values.INTEGER, ""),
    "user_name": (values.TEXT, ""),
    "quality_grade": (values.GRADE, ""),
    "image_url": (values.TEXT, ""),
    "scientific_name": (values.TEXT, "scientific_name taxon_name"),
    "verbatim_name": (values.TEXT, "verbatimScientificName"),
    "qualifier": (values.TEXT, "identificationQualifier"),
    "taxon_rank": (values.TEXT, ""),
    "verbatim_rank": (values.TEXT, "verbatimTaxonRank"),
    "species": (values.TEXT, "taxon_species_name species specificEpithet"),
    "hybrid": (values.TEXT, "taxon_hybrid_name"),
    **{rank: (values.TEXT, f"taxon_{rank}_name {rank}") for rank in RANKS},
    "iconic_taxon_name": (values.TEXT, ""),
    "taxon_id": (values.INTEGER, ""),
    "species_id": (values.INTEGER, ""),
    "id": (values.IDENTIFIER, "id observation_id"),
    "uuid": (values.TEXT, "uuid observation_uuid"),
    "occurrence_id": (values.TEXT, "occurrenceID url"),
    "gbif_id": (values.INTEGER, ""),
    "gbif_taxon_key": (values.IDENTIFIER, "taxonKey"),
    "gbif_species_key": (values.IDENTIFIER, "speciesKey"),
    "gbif_dataset_key": (values.TEXT, "datasetKey"),
    "institution_code": (values.TEXT, ""),
    "occurrence_status": (values.TEXT, ""),
    "basis_of_record": (values.TEXT, ""),
    "issue": (values.TEXT, "issue issues"),
    # R's spocc and rgbif.
    "prov": (values.TEXT, ""),
    "key": (values.IDENTIFIER, ""),
}
MEDIA_FIELDS: dict[str, tuple[Kind, str]] = {
    "record": (values.IDENTIFIER, "gbifID coreid id"),
    "url": (values.TEXT, "accessURI identifier"),
    "type": (values.TEXT, ""),
    "license": (values.TEXT, "license UsageTerms rights"),
    "creator": (values.TEXT, ""),
    "rights_holder": (values.TEXT, ""),
}
NEEDED = ("latitude", "longitude", "scientific_name")
# What the refusal offers to map, and words that such columns often have.
LIKELY = {
    "latitude": r"lat|^y$|north",
    "longitude": r"lon|lng|^x$|east",
    "scientific_name": r"scien|latin|species|tax|binom|^sp",
    "observed_on": r"date|day|when",
    "observer": r"observer|recorder|collector|user|who",
}


@dataclass(frozen=True)
class Layout:
    """A layout names the column of each field that a table has."""

    names: dict[str, str]
    kinds: dict[str, Kind]
    is_website: bool = False  # Its ids are iNaturalist's, and its names have no authors.
    carried: dict[str, str] = dataclasses.field(default_factory=dict)  # The column of each that `source.keep` names.

    def __contains__(self, field: str) -> bool:
        return field in self.names

    @property
    def columns(self) -> dict[str, Column]:
        as_text = dict.fromkeys(self.carried.values(), Column(values.TEXT))
        return as_text | {column: Column(self.kinds[field]) for field, column in self.names.items()}

    @property
    def is_challenge(self) -> bool:
        """GeoLifeCLEF's tables number their species, and its test tables have none."""
        return not self.names.keys() & {"scientific_name", "species", "taxon_id"}

    @property
    def has_ranked_species(self) -> bool:
        """Say whether a taxonomy filled in the table's `species`, so that a blank there means no species."""
        from_gbif = self.names.keys() & {"gbif_id", "gbif_species_key", "gbif_taxon_key", "prov"}
        return self.names.get("species") == ("species" if from_gbif else "taxon_species_name")


def layout_of(table: UPath, source: SourceConfig) -> Layout:
    """Return the layout of the first line that names a place and a taxon."""
    if unknown := [ours for ours in source.columns.values() if ours not in FIELDS]:
        raise InputError(f"source.columns: DivShift has no column {unknown[0]}. {suggest(unknown[0], FIELDS)}")
    headers = possible_headers(table, source)
    for header in headers:
        layout = _match(header, source)
        squashed = set(map(_squash, header.columns))
        is_bare = squashed <= {"id", "observationid", "lat", "lon", "latitude", "longitude", "subset"}
        names_taxa = "scientific_name" in layout or "species" in layout or ("taxon_id" in layout and source.taxa)
        is_challenge = "id" in layout and layout.is_challenge and (is_bare or "species_id" in layout)
        if "latitude" in layout and "longitude" in layout and (names_taxa or is_challenge):
            if lacking := [theirs for theirs in (*source.columns, *source.keep) if _squash(theirs) not in squashed]:
                raise InputError(f"{table}: it has no column {lacking[0]}. {suggest(lacking[0], header.titles)}")
            return layout
    raise MissingColumns(_refusal(table, headers, source))


def media_layout(table: UPath, source: SourceConfig) -> Layout:
    for header in possible_headers(table, source):
        names = _find(header, MEDIA_FIELDS)
        if "record" in names and "url" in names:
            return Layout(names, {field: MEDIA_FIELDS[field][0] for field in names})
    raise InputError(f"{table}: no header has gbifID or coreid, and identifier or accessURI. Download it again.")


def _match(header: Header, source: SourceConfig) -> Layout:
    columns = {_squash(column): column for column in header.columns}
    chosen = {ours: columns[_squash(theirs)] for theirs, ours in source.columns.items() if _squash(theirs) in columns}
    names = {field: column for field, column in _find(header, FIELDS).items() if column not in chosen.values()}
    is_darwin_core = bool(columns.keys() & {"decimallatitude", "gbifid", "prov"})
    if is_darwin_core:  # Its taxonID is its publisher's own.
        names.pop("taxon_id", None)
        if "name" in columns:
            names = {"scientific_name": columns["name"]} | names
    else:
        names.pop("key", None)
    if names.keys() & {"scientific_name", "species"}:
        names.pop("species_id", None)
    website_only = {"scientific_name", "taxon_species_name", "taxon_id", "quality_grade"}
    is_website = bool(website_only & set(header.columns)) and not (is_darwin_core or source.columns)
    carried = {
        name: columns[_squash(title)] for title, name in carried_names(source).items() if _squash(title) in columns
    }
    names |= chosen
    kinds = {field: FIELDS[field][0] for field in names}
    return Layout(names, kinds, is_website, carried)


def _find(header: Header, fields: dict[str, tuple[Kind, str]]) -> dict[str, str]:
    columns = {_squash(column): column for column in reversed(header.columns)}
    found = {}
    for field, (_, other_names) in fields.items():
        spellings = map(_squash, [*other_names.split(), field])
        column = next((columns[spelling] for spelling in spellings if spelling in columns), None)
        if column:
            found[field] = column
    return found


def _squash(name: str) -> str:
    """Drop a name's case and punctuation, and the prefix or address that a Darwin Core term may come with."""
    return re.sub(r"^(dwc|dc|dcterms|gbif|ac):|^https?://.*/|[\W_]", "", name.strip().lower())


def _refusal(table: UPath, headers: list[Header], source: SourceConfig) -> str:
    header = max(headers, key=lambda each: (len(_match(each, source).names), len(each.columns)), default=None)
    if header is None or not any(header.titles):
        return f"{table}: it is empty. Check that the file was written in full."
    if len(header.columns) < len(NEEDED) or "\0" in "".join(header.titles):
        encoding = source.encoding or "UTF-8"
        return f'{table}: no line is a header in {encoding}. For UTF-16, set source.encoding = "utf-16".'
    layout = _match(header, source)
    mapping = dict(source.columns)
    held = set(layout.names)
    if "species" in layout:
        held.add("scientific_name")
    titles = zip(header.titles, header.columns, strict=True)
    free = [title for title, column in titles if column not in layout.columns and not column.startswith("private")]
    for field in (field for field in LIKELY if field not in held):
        like = [title for title in free if re.search(LIKELY[field], title.lower()) and title not in mapping]
        if like or field in NEEDED:
            title = like[0] if like else f"your {field} column"
            mapping[title] = field
    line = ", ".join(f'{json.dumps(theirs, ensure_ascii=False)} = "{ours}"' for theirs, ours in mapping.items())
    return (
        f"{table}: no column is known as {' or '.join(field for field in NEEDED if field not in held)}, "
        f"among {some(header.titles, 20)}. Check this line, and add it to the config:\n  source.columns = {{ {line} }}"
    )
