"""Streams the pieces of a dump.

An archive's tables come in any order, so reading observations does not wait for the taxa.
`sift_file` later applies what could not be known while streaming.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any, Self

import polars as pl
from upath import UPath

from divshift.config import Config, SourceConfig
from divshift.io import files
from divshift.io.streams import faults_explained
from divshift.io.threads import map_ahead, usable_cores
from divshift.tables.delimited import Parsed, TableReader
from divshift.tables.lines import Block, column_name
from divshift.udfs.sources.carried import PREFIX, carried_names
from divshift.udfs.sources.cleaning import row_rules
from divshift.udfs.sources.dump.pieces import OpenTable, Piece, find_pieces, is_archive, open_tables
from divshift.udfs.sources.scan import Output, ScanPlan, clean_observations, output_of, save_taxa, write_all
from divshift.udfs.sources.source import RunTasks, Source
from divshift.udfs.sources.taxa import roll_up

# Inflating takes one thread, and about this many parsers keep up with it.
MAX_PARSERS = 3


@dataclass(frozen=True)
class Dump(Source):
    pieces: list[Piece]
    source: SourceConfig

    @classmethod
    def find(cls, config: Config) -> Self | None:
        path = files.locate(config.source.dump)
        return (
            cls(find_pieces(path, config.source.encoding), config.source) if is_archive(path) or path.is_dir() else None
        )

    def check(self, thorough: bool = False) -> list[str]:
        """Finding a folder's pieces has checked their headers."""
        if self.pieces[0].table or not thorough:
            return []
        first = next(open_tables(self.pieces[0], self.source, []))
        return [f"In the archive, only the header of {first.name} was looked at. The others lie too deep"]

    def files(self) -> list[UPath]:
        return list(dict.fromkeys(piece.path for piece in self.pieces))

    def scan(self, plan: ScanPlan, run: RunTasks) -> Counter[str]:
        return run(partial(scan_piece, plan, False), [piece for piece in self.pieces if piece.table != "photos"])

    def scan_photos(self, plan: ScanPlan, run: RunTasks, so_far: Counter[str]) -> Counter[str]:
        if "photos.rows" in so_far:  # They followed the observations in an archive.
            return Counter()
        return run(partial(scan_piece, plan, True), [piece for piece in self.pieces if piece.table in ("photos", None)])


def scan_piece(plan: ScanPlan, photos_only: bool, piece: Piece) -> Counter[str]:
    """Read a piece, or only its photos."""
    counts = Counter[str]()
    position = list[Any]()
    for table in open_tables(piece, plan.source, position):
        is_photos = table.name == "photos"
        # Photos that come before their observations are left for a second pass.
        if (photos_only and not is_photos) or (is_photos and not (photos_only or "observations.rows" in counts)):
            continue
        taxa_known = photos_only or "taxa.rows" in counts
        process = _processor(plan, table, taxa_known)
        report = partial(_report, plan, piece, position[0])
        # The empty block gives every output its schema, even if the table has no rows.
        outputs = map_ahead(process, chain(table.blocks, [Block(b"", None)]), min(MAX_PARSERS, usable_cores()))
        with faults_explained(piece.path):
            counts.update(write_all(plan, table.name, outputs, piece.name, report))
        if table.name == "taxa":
            save_taxa(plan, *roll_up(plan.raw("taxa"), plan.filters))
        if photos_only:
            break
    return counts


def _processor(plan: ScanPlan, table: OpenTable, taxa_known: bool) -> Callable[[Block], Output]:
    reader = table.reader
    if table.name == "observations":
        return _observation_processor(plan, reader)
    if table.name == "photos":
        return _photo_processor(reader, _wanted_uuids(plan, taxa_known and not plan.filters.takes_every_taxon))
    return lambda block: output_of(table.name, reader.parse(block))


def _observation_processor(plan: ScanPlan, reader: TableReader) -> Callable[[Block], Output]:
    # Numba is slow to load, so only the tasks that need it wait for it.
    from divshift.udfs.sources.dump.place_filter import PlaceFilter

    rules = row_rules(plan.filters, plan.today)
    places = PlaceFilter(plan.cover, reader.header)

    def process(block: Block) -> Output:
        near, far = places.pick(block)
        parsed = replace(reader.parse(near), passed_over=far)
        frames, counts = clean_observations(_with_carried(parsed, plan.source), rules, plan.cover)
        counts["outside_regions"] += far
        return frames, counts

    return process


def _with_carried(parsed: Parsed, source: SourceConfig) -> Parsed:
    names = {column_name(title): PREFIX + name for title, name in carried_names(source).items()}
    return replace(parsed, rows=parsed.rows.rename(names))


def _photo_processor(reader: TableReader, wanted: Iterator[pl.Series]) -> Callable[[Block], Output]:
    from divshift.udfs.sources.dump.key_filter import KeyFilter

    def process(block: Block) -> Output:
        picked, passed_over = keys.pick(block)
        return output_of("photos", replace(reader.parse(picked), passed_over=passed_over))

    keys = KeyFilter(wanted, reader.header)
    return process


def _wanted_uuids(plan: ScanPlan, by_clade: bool) -> Iterator[pl.Series]:
    clade = files.read_parquet(plan.folder / "taxa.parquet").filter("in_clade") if by_clade else None
    for path in plan.raw_files("observations"):
        rows = files.read_parquet(path, ["observation_uuid", "taxon_id"])
        yield (rows if clade is None else rows.join(clade, on="taxon_id", how="semi"))["observation_uuid"]


def _report(plan: ScanPlan, piece: Piece, file: Any) -> None:
    files.write_json(plan.folder / "progress" / f"{piece.name}.json", file.tell() - piece.start)
