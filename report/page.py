"""Puts the report together, as one file that needs nothing else."""

from base64 import b64encode
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import duckdb
from upath import UPath

from divshift import progress
from divshift.io import files
from divshift.io.threads import in_background
from divshift.query.database import Database
from divshift.report import formats
from divshift.report.audit.charts import audit_charts, audit_maps
from divshift.report.audit.findings import audit_findings
from divshift.report.audit.tables import audit_tables, gaps_table
from divshift.report.charts.data import data_charts
from divshift.report.charts.figure import Chart
from divshift.report.charts.maps import maps
from divshift.report.charts.results import result_charts
from divshift.report.concentration import concentration
from divshift.report.examples import Gallery, galleries
from divshift.report.findings import Finding, findings
from divshift.report.leaderboard import leaderboard_table, robustness_charts
from divshift.report.studied import Studied
from divshift.report.tables import (
    ReportTable,
    challenge_tables,
    data_tables,
    paper_tables,
    partition_tables,
    result_tables,
)
from divshift.report.templates import CITATION, credit, render
from divshift.stats.leaderboard import leaderboards
from divshift.store import own_files

SHOWN_ROWS = 200
OPEN_ROWS = 40  # A table with more is folded.


@dataclass(frozen=True)
class Section:
    title: str
    findings: Sequence[Finding] = ()
    charts: Sequence[Chart] = ()
    tables: Sequence[ReportTable] = ()
    folded: Sequence[ReportTable] = ()
    galleries: Sequence[Gallery] = ()


def write_report(database: Database, recipe: str | None = None) -> UPath:
    """Write the page with its tables beside it, and give its path."""
    studied = Studied.stored(database, recipe)
    folder = database.release.report
    with progress.step("Writing the report", minor=True), duckdb.connect() as connection:
        # An audit alone has no use for what is only about training.
        is_studied = bool(studied.recipe) or not database.release.audit
        # Drawing keeps to one core, and leaves the others to the large queries.
        of_partitions = partition_tables(database) if is_studied else ()
        counting = in_background(_filled, chain(of_partitions, data_tables(database)))
        sections = [*_audit_sections(database), *_study_sections(studied)]
        charts = list(data_charts(database, is_studied))
        drawn_maps = list(maps(database))
        sections += [Section("Data", charts=charts, folded=counting.result()), Section("Maps", charts=drawn_maps)]
        table_files = {}
        for table in (table for section in sections for table in (*section.tables, *section.folded)):
            table_files[f"{table.name}.csv"] = formats.as_csv(table, connection)
            table_files[f"{table.name}.tex"] = formats.as_latex(table)
        page = render(
            "page.html.j2",
            manifest=database.manifest,
            recipe=studied.recipe,
            items=studied.items,
            is_audited=bool(database.release.audit),
            is_studied=is_studied,
            sections=sections,
            table_files=table_files,
            address=lambda kind, content: f"data:{kind};base64,{b64encode(content).decode()}",
            formats=formats,
            shown_rows=SHOWN_ROWS,
            open_rows=OPEN_ROWS,
            citation=CITATION,
            credit=credit(database.manifest),
        )
    # The page says which tables are ours, so the old ones go before it and the new ones come after.
    own_files.remove(folder / "tables")
    files.write_bytes(folder / "report.html", page.encode())
    for name, content in table_files.items():
        files.write_bytes(folder / "tables" / name, content)
    return folder / "report.html"


def _audit_sections(database: Database) -> Iterator[Section]:
    if audit := database.release.audit:
        found = list(audit_findings(database, audit))
        drawn = list(audit_maps(database, audit))
        yield Section("How biased are the records?", found, drawn, _filled([gaps_table(database)]))
        yield Section(
            "Recorded and available", charts=list(audit_charts(database)), folded=_filled(audit_tables(database))
        )


def _study_sections(studied: Studied) -> Iterator[Section]:
    """An audit says who and what is in the data, and then a study that has not been run needs no mention."""
    if not studied.database.release.audit:
        yield Section("Findings", [*findings(studied), concentration(studied.database)])
    elif studied.recipe:
        yield Section("What do the biases cost a model?", list(findings(studied)))
    main = _filled(chain(result_tables(studied), challenge_tables(studied)))
    paper = _filled(paper_tables(studied))
    yield Section("See the shift", galleries=list(galleries(studied)))
    yield Section("Results", charts=list(result_charts(studied)), tables=main, folded=paper)
    found = leaderboards(studied.database, [], least_models=2)
    yield Section("Leaderboard", charts=list(robustness_charts(found)), tables=_filled([leaderboard_table(found)]))


def _filled(tables: Iterable[ReportTable]) -> list[ReportTable]:
    return [table for table in tables if len(table.rows)]
