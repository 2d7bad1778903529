"""Scans an export into the same files as a dump gives, so that the rest of a build cannot tell them apart."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

import polars as pl

from divshift import files
from divshift.delimited import Parsed, read_table
from divshift.errors import InputError
from divshift.udfs import export_rows
from divshift.udfs.cleaning import row_rules
from divshift.udfs.export_files import Export, layout_of
from divshift.udfs.export_layouts import MEDIA_COLUMNS
from divshift.udfs.export_taxa import TAXON_FIELDS, TaxaTable, from_own_ranks, with_challenge_names
from divshift.udfs.scan import Output, ScanPlan, clean_observations, save_taxa, write_all


def scan_export(plan: ScanPlan, export: Export) -> Counter[str]:
    source, rules, photos = plan.source, row_rules(plan.filters, plan.today), Counter[str]()
    table = TaxaTable(files.locate(source.taxa), plan.filters.taxon) if source.taxa else None

    def observations() -> Iterator[Output]:
        for path in export.tables:
            layout = layout_of(path)[0]
            for parsed in read_table(path, layout.columns, source.date_order):
                rows = export_rows.records(parsed.rows, layout, source)
                rows = table.match(rows) if table else rows
                present = rows.filter(~pl.col("absent").fill_null(False))
                absent = len(rows) - len(present)
                frames, counts = clean_observations(
                    replace(parsed, rows=export_rows.observations(present), passed_over=absent), rules, plan.cover
                )
                frames |= {"photos": export_rows.photos(rows), "taxa": rows.select(TAXON_FIELDS).unique()}
                frames["owners"] = present.select("record", "observation_uuid").drop_nulls()
                photos["rows"] += len(frames["photos"])
                yield frames, counts + Counter(absent=absent)

    def media(parsed: Parsed) -> Output:
        frames = {
            "photos": export_rows.photos(export_rows.media(parsed.rows, owners)),
            "malformed/photos": parsed.malformed,
        }
        return frames, Counter(rows=len(parsed.rows) + len(parsed.malformed), malformed=len(parsed.malformed))

    counts = write_all(plan, "observations", str(export.tables[0]), observations(), "export")
    if not counts["rows"]:
        raise InputError(f"{export.tables[0]}: there is a header but no rows. Export it again.")
    if export.media:
        owners = plan.raw("owners")
        photos += write_all(
            plan, "photos", str(export.media), map(media, read_table(export.media, MEDIA_COLUMNS)), "media"
        )
    lookup, species = (table.lookup, table.species) if table else from_own_ranks(plan.raw("taxa"), plan.filters.taxon)
    save_taxa(plan, lookup, with_challenge_names(species, export.species_names) if export.species_names else species)
    tallies = chain(
        (("observations", *entry) for entry in counts.items()), (("photos", *entry) for entry in photos.items())
    )
    return Counter({f"{name}.{reason}": count for name, reason, count in tallies})
