"""Scans an export into the same files as a dump gives, so that the rest of a build cannot tell them apart."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

from upath import UPath

from divshift.config import Config
from divshift.errors import InputError
from divshift.io import files
from divshift.tables.delimited import column_names, read_table
from divshift.udfs.sources.carried import GBIF_KEYS
from divshift.udfs.sources.cleaning import apply_rules, row_rules
from divshift.udfs.sources.dump.pieces import TABLES
from divshift.udfs.sources.exports import records
from divshift.udfs.sources.exports.finding import ExportFiles, find_export
from divshift.udfs.sources.exports.layouts import layout_of, media_layout
from divshift.udfs.sources.exports.needs import check_needs
from divshift.udfs.sources.exports.taxa import TAXON_FIELDS, TaxaTable, from_own_ranks, with_challenge_names
from divshift.udfs.sources.scan import Output, ScanPlan, clean_observations, output_of, save_taxa, write_all
from divshift.udfs.sources.source import RunTasks, Source


@dataclass(frozen=True)
class Export(Source):
    found: ExportFiles
    config: Config

    @classmethod
    def find(cls, config: Config) -> Self | None:
        return cls.at(files.locate(config.source.dump), config)

    @classmethod
    def at(cls, path: UPath, config: Config) -> Self | None:
        found = find_export(path, config.source)
        return cls(found, config) if found else None

    def check(self, thorough: bool = False) -> list[str]:
        source = self.config.source
        media = self.found.media
        if source.taxa:
            column_names(files.locate(source.taxa), list(TABLES["taxa"]))
        has_licences = media is not None and "license" in media_layout(media, source)
        remarks = []
        for path in self.found.tables:
            remarks += check_needs(path, layout_of(path, source), has_licences, self.config)
        return remarks

    def files(self) -> list[UPath]:
        taxa = self.config.source.taxa
        return [*self.found.files, *([files.locate(taxa)] if taxa else [])]

    def scan(self, plan: ScanPlan, run: RunTasks) -> Counter[str]:
        return run(partial(scan_export, plan), [self.found])


def scan_export(plan: ScanPlan, export: ExportFiles) -> Counter[str]:
    source = plan.source
    rules = row_rules(plan.filters, plan.today)
    photos = Counter[str]()
    table = TaxaTable(files.locate(source.taxa), plan.filters) if source.taxa else None

    layouts = {path: layout_of(path, source) for path in export.tables}
    with_gbif_keys = any(key in layout for layout in layouts.values() for key in GBIF_KEYS)

    def observations() -> Iterator[Output]:
        for path, layout in layouts.items():
            for parsed in read_table(path, layout.columns, source):
                rows = records.records(parsed.rows, layout, source)
                rows = table.match(rows) if table else rows
                wild, dropped = apply_rules(rows.hstack(records.carried(parsed.rows, layout)), records.RULES)
                kept = replace(parsed, rows=records.observations(wild, with_gbif_keys), passed_over=dropped.total())
                frames, counts = clean_observations(kept, rules, plan.cover)
                frames |= {"photos": records.photos(rows), "taxa": rows.select(TAXON_FIELDS).unique()}
                frames["owners"] = wild.select("record", "observation_uuid").drop_nulls()
                photos["photos.rows"] += len(frames["photos"])
                yield frames, counts + dropped

    def media(path: UPath) -> Iterator[Output]:
        layout = media_layout(path, source)
        owners = plan.raw("owners").unique()
        for parsed in read_table(path, layout.columns, source):
            found = records.photos(records.media(parsed.rows, layout, owners))
            yield output_of("photos", replace(parsed, rows=found, passed_over=len(parsed.rows) - len(found)))

    counts = write_all(plan, "observations", observations(), "export")
    if not counts["observations.rows"]:
        raise InputError(f"{export.tables[0]}: there is a header but no rows. Export it again.")
    if export.media:
        counts += write_all(plan, "photos", media(export.media), "media")
    lookup, species = (table.lookup, table.species) if table else from_own_ranks(plan.raw("taxa"), plan.filters)
    if export.species_names:
        species = with_challenge_names(species, export.species_names)
    save_taxa(plan, lookup, species)
    counts.update(photos)
    return counts
