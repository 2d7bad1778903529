"""Finds the tables in an export, and checks that they hold what the config needs."""

import re
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass

from upath import UPath

from divshift.config import Config, Inat2021Sampler
from divshift.config_file import read_preset
from divshift.errors import InputError, first_line, some
from divshift.tables.delimited import column_names
from divshift.tables.lines import MissingColumns
from divshift.udfs.sources.exports.layouts import LAYOUTS, MEDIA_COLUMNS, Layout

TABLE = re.compile(r"[^.].*\.(csv|tsv|txt)(\.gz)?", re.IGNORECASE)
CHALLENGE_TABLE = re.compile(r"(occurrences|observations)_(fr|us)\w*\.csv(\.gz)?", re.IGNORECASE)
NOT_DATA = re.compile(r"readme|citations|rights|species_", re.IGNORECASE)
EVERYTHING = "Life"


@dataclass(frozen=True)
class ExportFiles:
    tables: tuple[UPath, ...]
    media: UPath | None  # A Darwin Core archive's photos.
    species_names: UPath | None  # GeoLifeCLEF's.
    files: tuple[UPath, ...]


def find_export(source: UPath) -> ExportFiles | None:
    """None if the source is no export, and so may be a dump."""
    if source.is_dir():
        listing = sorted((*source.iterdir(), *source.glob("observations/*"), *source.glob("metadata/*")), key=str)
    elif source.is_file() and source.suffix.lower() == ".zip":
        listing = _members(source)
    else:
        return (
            ExportFiles((source,), None, None, (source,)) if source.is_file() and TABLE.fullmatch(source.name) else None
        )
    named = {path.name.lower(): path for path in listing}
    tables = (
        [named["occurrence.txt"]]
        if "occurrence.txt" in named
        else [p for p in listing if CHALLENGE_TABLE.fullmatch(p.name)]
    )
    if not tables and source.is_file():
        tables = [path for path in listing if TABLE.fullmatch(path.name) and not NOT_DATA.match(path.name)]
        if len(tables) != 1:
            raise InputError(
                f"{source}: it holds {len(tables)} tables ({some(named)}). Unzip it, and name the one to read."
            )
    media, names = named.get("multimedia.txt"), named.get("species_metadata.csv") or named.get("species_details.csv")
    parts = (source,) if source.is_file() else tuple(filter(None, [*tables, media, names]))
    return ExportFiles(tuple(tables), media, names, parts) if tables else None


def layout_of(table: UPath) -> tuple[Layout, tuple[str, ...]]:
    """The layout, and the header's columns."""
    complaints = []
    for layout in LAYOUTS:
        try:
            return layout, column_names(
                table, [name for name, column in layout.columns.items() if not column.may_be_absent]
            )
        except MissingColumns as error:
            complaints.append(f"\n  As {layout.name}: {str(error).removeprefix(f'{table}: ')}")
    raise InputError(f"{table}: this is no table of observations that DivShift knows.{''.join(complaints)}")


def clade_name(config_taxon: int | str) -> tuple[str, str | None]:
    """The clade's name, and its rank if that is known."""
    clades = read_preset("clades.named")
    for number, (name, rank) in clades.items():
        if str(config_taxon).lower() in (number, name.lower()):
            return name, rank
    if isinstance(config_taxon, int):
        raise InputError(
            f"filters.taxon: without source.taxa, the id {config_taxon} means nothing. Write its name instead."
        )
    return config_taxon, None


def check_export(export: ExportFiles, config: Config) -> list[str]:
    """Refuses what a filter cannot do without. Returns remarks on the partitions that will be empty."""
    remarks = []
    for table in export.tables:
        layout, header = layout_of(table)
        lacks = {need for need, columns in layout.sources.items() if not set(columns) & set(header)}
        if faults := [f"{table}: {fault}" for fault in _filter_faults(export, layout, header, lacks, config)]:
            raise InputError("\n".join(faults))
        remarks += [f"{table.name} {remark}" for remark in _empty_partitions(lacks, config)]
    if export.media:
        column_names(export.media, list(MEDIA_COLUMNS)[:2])
    return remarks


def _filter_faults(
    export: ExportFiles, layout: Layout, header: tuple[str, ...], lacks: set[str], config: Config
) -> Iterator[str]:
    filters, source = config.filters, config.source
    needs = {
        "grade": (not source.grade, 'Set source.grade = "research" to trust every record.'),
        "accuracy": (not filters.keep_blank_accuracy, "Set filters.keep_blank_accuracy = true."),
        "date": (filters.years or filters.min_years, "Set filters.years = [] and filters.min_years = 0."),
        "species": (True, "Download it again with its ranks."),
    }
    for need, (needed, fix) in needs.items():
        if needed and need in lacks:
            columns = " or ".join(layout.sources[need]) or need
            yield f"it has no column {columns}, which a filter needs. {fix}"
    if filters.licenses is not None and not export.media:
        yield "it does not give its photos' licences. Leave filters.licenses out."
    if not source.taxa:
        name, rank = clade_name(filters.taxon)
        # The iconic taxon of every plant and fungus is its kingdom.
        iconic = "iconic_taxon_name" in header and rank in ("kingdom", "class") and name != "Animalia"
        if rank and layout.rank_column(rank) not in header and not iconic:
            yield (
                f"it has no {layout.rank_column(rank)}, so it cannot say what is in {name}. Set source.taxa to "
                f'iNaturalist\'s taxa.csv, or filters.taxon to a wider clade, such as "Plantae" or "{EVERYTHING}".'
            )


def _empty_partitions(lacks: set[str], config: Config) -> Iterator[str]:
    words = {
        "observer": ["observer_id", "observer_observations"],
        "date": ["observed_on", "year", "weekday", *config.events],
    }
    for need in sorted(lacks & words.keys()):
        needing = [
            name
            for name, rule in config.partitions.items()
            if isinstance(rule.sampler, Inat2021Sampler) or set(re.findall(r"\w+", rule.where)) & set(words[need])
        ]
        if needing:
            yield (
                f"has no {need}, so {', '.join(needing)} will be empty, and each observation is an outing of its own. "
                f"Export it with that column, or set partitions.{needing[0]} = false and so on."
            )


def _members(archive: UPath) -> list[UPath]:
    try:
        with archive.open("rb") as file, zipfile.ZipFile(file) as packed:
            return [archive / name for name in sorted(packed.namelist()) if not name.startswith(("__MACOSX", "/"))]
    except zipfile.BadZipFile as error:
        raise InputError(
            f"{archive}: the file is cut short or damaged ({first_line(error)}). Download it again."
        ) from None
