"""Scans an export into the same files as a dump gives, so that the rest of a build cannot tell them apart."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import polars as pl
from upath import UPath

from divshift.config import Config
from divshift.errors import InputError
from divshift.io import files
from divshift.tables.delimited import Parsed, column_names, read_table
from divshift.udfs.sources.cleaning import row_rules
from divshift.udfs.sources.dump.pieces import TABLES
from divshift.udfs.sources.exports import records
from divshift.udfs.sources.exports.finding import ExportFiles, check_export, find_export, layout_of
from divshift.udfs.sources.exports.layouts import MEDIA_COLUMNS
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
        found = find_export(path)
        return cls(found, config) if found else None

    def check(self, thorough: bool = False) -> list[str]:
        if taxa := self.config.source.taxa:
            column_names(files.locate(taxa), list(TABLES["taxa"]))
        return check_export(self.found, self.config)

    def files(self) -> list[UPath]:
        taxa = self.config.source.taxa
        return [*self.found.files, *([files.locate(taxa)] if taxa else [])]

    def scan(self, plan: ScanPlan, run: RunTasks) -> Counter[str]:
        return run(partial(scan_export, plan), [self.found])


def scan_export(plan: ScanPlan, export: ExportFiles) -> Counter[str]:
    source, rules, photos = plan.source, row_rules(plan.filters, plan.today), Counter[str]()
    table = TaxaTable(files.locate(source.taxa), plan.filters.taxon) if source.taxa else None

    def observations() -> Iterator[Output]:
        for path in export.tables:
            layout = layout_of(path)[0]
            for parsed in read_table(path, layout.columns, source.date_order):
                rows = records.records(parsed.rows, layout, source)
                rows = table.match(rows) if table else rows
                present = rows.filter(~pl.col("absent").fill_null(False))
                absent = len(rows) - len(present)
                frames, counts = clean_observations(
                    replace(parsed, rows=records.observations(present), passed_over=absent), rules, plan.cover
                )
                frames |= {"photos": records.photos(rows), "taxa": rows.select(TAXON_FIELDS).unique()}
                frames["owners"] = present.select("record", "observation_uuid").drop_nulls()
                photos["photos.rows"] += len(frames["photos"])
                yield frames, counts + Counter(absent=absent)

    def media(parsed: Parsed) -> Output:
        photos = records.photos(records.media(parsed.rows, owners))
        return output_of("photos", replace(parsed, rows=photos, passed_over=len(parsed.rows) - len(photos)))

    counts = write_all(plan, "observations", observations(), "export")
    if not counts["observations.rows"]:
        raise InputError(f"{export.tables[0]}: there is a header but no rows. Export it again.")
    if export.media:
        owners = plan.raw("owners")
        counts += write_all(plan, "photos", map(media, read_table(export.media, MEDIA_COLUMNS)), "media")
    lookup, species = (table.lookup, table.species) if table else from_own_ranks(plan.raw("taxa"), plan.filters.taxon)
    save_taxa(plan, lookup, with_challenge_names(species, export.species_names) if export.species_names else species)
    counts.update(photos)
    return counts
