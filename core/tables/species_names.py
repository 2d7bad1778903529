"""Matches the species that a user writes, by id or by name, to a release's."""

import polars as pl

from divshift import progress
from divshift.errors import InputError, some
from divshift.io import files
from divshift.io.streams import open_stream
from divshift.tables import values
from divshift.tables.delimited import Column, column_names, read_whole
from divshift.tables.kind import AmbiguousValue, Spelling

NO_SUCH_SPECIES = -1
NAME_COLUMNS = ("species_id", "classid", "class_id", "scientific_name", "scientificname", "species", "name")
MAX_LIST_BYTES = 16 << 20


def match_species(written: pl.Series, names: dict[int, str]) -> pl.Series:
    def plain(text: pl.Series) -> pl.Series:
        return text.to_frame().select(values.plain_names(pl.first())).to_series()

    known = dict(zip(plain(pl.Series(names.values(), dtype=pl.String)), names, strict=True))
    known |= {str(label): label for label in names}
    distinct = written.drop_nulls().unique()
    ids = distinct.str.strip_chars()
    # With nothing to tell by, 52.000 has a thousands point, since no program gives an id three decimals.
    spelling = Spelling(lambda: values.INTEGER.signs(ids), lambda: ["." if ids.str.contains(",").any() else ","])
    try:
        numbered = values.INTEGER.unusual(ids, spelling)
    except AmbiguousValue as doubt:
        raise InputError(f"The species {ids[doubt.row]} can be read in two ways. {doubt.fix}") from None
    spelt = numbered.cast(pl.String).fill_null(plain(distinct))
    labels = spelt.replace_strict(known, default=NO_SUCH_SPECIES, return_dtype=pl.Int64)
    return written.replace_strict(distinct, labels, default=NO_SUCH_SPECIES, return_dtype=pl.Int64)


def listed_species(place: files.Place | None, names: dict[int, str]) -> list[int]:
    """Read the known species in a table with a column of them, or in a bare list. The others are named to the user."""
    if place is None:
        return []
    path = files.locate(place)
    for column in NAME_COLUMNS:
        try:
            column_names(path, [column])
        except InputError:
            continue
        written = read_whole(path, {column: Column(values.TEXT)})[column].drop_nulls()
        break
    else:
        with open_stream(path) as stream:
            text = stream.read(MAX_LIST_BYTES + 1)
            if len(text) > MAX_LIST_BYTES:
                raise InputError(f"{path}: a list of species is at most 16 MB. Check the path.")
        written = pl.Series(text.decode("utf-8-sig", "replace").splitlines(), dtype=pl.String).str.strip_chars(' \t",;')
        written = written.filter(written != "")
    labels = match_species(written, names)
    found = labels.filter(labels != NO_SUCH_SPECIES).unique().sort().to_list()
    if not found:
        raise InputError(f"{path}: it names no known species. Give one a line, or a table with a column `species`.")
    strange = written.filter(labels == NO_SUCH_SPECIES)
    if len(strange):
        progress.say(f"{len(strange):,} of the species in {path} are not known here: {some(strange)}")
    return found
