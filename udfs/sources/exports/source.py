"""Scans an export into the same files as a dump gives, so that the rest of a build cannot tell them apart."""

import operator
from collections import Counter
from dataclasses import dataclass
from functools import partial
from math import ceil
from typing import Any, Self

from upath import UPath

from divshift.config import Config
from divshift.errors import InputError
from divshift.io import files
from divshift.io.streams import open_stream
from divshift.tables.conversion import Signs
from divshift.tables.delimited import column_names
from divshift.udfs.sources.carried import GBIF_KEYS
from divshift.udfs.sources.dump.pieces import TABLES
from divshift.udfs.sources.exports import keys
from divshift.udfs.sources.exports.finding import ExportFiles, find_export
from divshift.udfs.sources.exports.media import Media
from divshift.udfs.sources.exports.needs import check_needs
from divshift.udfs.sources.exports.opening import Records
from divshift.udfs.sources.exports.records import RecordReader, Unsurveyed
from divshift.udfs.sources.exports.taxa import settle_taxa
from divshift.udfs.sources.scan import CANDIDATES, ScanPlan, save_repeating, write_all
from divshift.udfs.sources.source import RunTasks, Source

UNSURVEYED = "unsurveyed"
KEYS_PER_TASK = 20_000_000
MAX_CITATION_BYTES = 2000


@dataclass(frozen=True)
class Piece:
    """What one task reads."""

    name: str
    number: int
    records: Records
    part: Any
    with_gbif_keys: bool
    with_owners: bool

    def scan(self, plan: ScanPlan, signs: dict[int, Signs] | None) -> Counter[str]:
        try:
            outputs = self._reader(plan, signs[self.number] if signs else None).outputs(self.part)
            return write_all(plan, "observations", outputs, self.name)
        except Unsurveyed:
            return Counter({UNSURVEYED: 1})

    def survey(self, plan: ScanPlan) -> Counter[str]:
        return self._reader(plan, None).signs(self.part)

    def _reader(self, plan: ScanPlan, signs: Signs | None) -> RecordReader:
        return RecordReader(plan, self.records, self.number, signs, self.with_gbif_keys, self.with_owners)


@dataclass(frozen=True)
class Export(Source):
    found: ExportFiles
    config: Config

    keeps_one_of_rivals = True

    @classmethod
    def find(cls, config: Config) -> Self | None:
        return cls.at(files.locate(config.source.dump), config)

    @classmethod
    def at(cls, path: UPath, config: Config) -> Self | None:
        found = find_export(path, config.source)
        return cls(found, config) if found else None

    def check(self, thorough: bool = False) -> list[str]:
        if taxa := self.config.source.taxa:
            column_names(files.locate(taxa), list(TABLES["taxa"]))
        media = self.found.media
        has_licences = media is not None and "license" in media.columns
        remarks = []
        for records in self.found.tables:
            remarks += records.layout.account.splitlines()
            remarks += check_needs(records.table.path, records.layout, has_licences, self.config)
        return remarks

    def files(self) -> list[UPath]:
        source = self.config.source
        portal = source.portal if source.portal and source.portal.endswith(".toml") else None
        return [*self.found.files, *map(files.locate, filter(None, [source.taxa, portal]))]

    def citation(self) -> str | None:
        if not self.found.citation:
            return None
        with open_stream(self.found.citation) as stream:
            return " ".join(stream.read(MAX_CITATION_BYTES).decode(errors="replace").split())

    def scan(self, plan: ScanPlan, run: RunTasks) -> Counter[str]:
        counts = _scan_pieces(plan, run, self._pieces(run))
        if not counts["observations.rows"]:
            raise InputError(f"{self.found.tables[0].table.path}: there is a header but no rows. Export it again.")
        counts["photos.rows"] = counts.pop("observations.photos", 0)
        shares = ceil(counts.pop("observations.without_id", 0) / KEYS_PER_TASK)
        last_steps = [partial(keys.count_repeats, plan, shares, share) for share in range(shares)]
        last_steps += [partial(_scan_media, plan, self.found.media)] if self.found.media else []
        layouts = [records.layout for records in self.found.tables]
        last_steps += [partial(settle_taxa, plan, layouts, self.found.species_names)]
        counts.update(run(operator.call, last_steps))
        save_repeating(plan, [key for key in CANDIDATES if counts.pop(key, 0)])
        return counts

    def _pieces(self, run: RunTasks) -> list[Piece]:
        tables = self.found.tables
        with_gbif_keys = any(key in records.layout for records in tables for key in GBIF_KEYS)
        return [
            Piece(
                f"export-{number}-{place:05}", number, records.for_tasks(), part, with_gbif_keys, bool(self.found.media)
            )
            for number, records in enumerate(tables)
            for place, part in enumerate(records.table.pieces(run))
        ]


def _scan_pieces(plan: ScanPlan, run: RunTasks, pieces: list[Piece]) -> Counter[str]:
    """Few tables have a value like 03/04/2020 or 1,500. Those are read twice more: to settle it, and for good."""
    counts = run(partial(Piece.scan, plan=plan, signs=None), pieces)
    if not counts[UNSURVEYED]:
        return counts
    files.remove_scratch(plan.folder / "raw")
    signs: dict[int, Signs] = {piece.number: {} for piece in pieces}
    for number, field, sign in map(str.split, run(partial(Piece.survey, plan=plan), pieces)):
        signs[int(number)].setdefault(field, set()).add(sign)
    return run(partial(Piece.scan, plan=plan, signs=signs), pieces)


def _scan_media(plan: ScanPlan, media: Media) -> Counter[str]:
    return write_all(plan, "photos", media.outputs(plan.raw("owners").unique()), "media")
