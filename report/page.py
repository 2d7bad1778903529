"""Puts the report together, as one file that needs nothing else."""

from base64 import b64encode
from collections.abc import Iterable
from itertools import chain

import duckdb
from upath import UPath

from divshift import progress
from divshift.io import files
from divshift.io.threads import in_background
from divshift.query.database import Database
from divshift.report import formats
from divshift.report.charts.data import data_charts
from divshift.report.charts.maps import maps
from divshift.report.charts.results import result_charts
from divshift.report.concentration import concentration
from divshift.report.findings import findings
from divshift.report.studied import Studied
from divshift.report.tables import ReportTable, challenge_tables, data_tables, paper_tables, result_tables
from divshift.report.templates import CITATION, credit, render

SHOWN_ROWS = 200


def write_report(database: Database, recipe: str | None = None) -> UPath:
    """Returns the page's path. Its tables are also written beside it."""
    studied, folder = Studied.stored(database, recipe), database.release.report
    with progress.step("Writing the report", minor=True), duckdb.connect() as connection:
        # Drawing keeps to one core, and leaves the others to the large queries.
        counting = in_background(_filled, data_tables(database))
        charts = [list(each) for each in (result_charts(studied), data_charts(database), maps(database))]
        main, paper = map(_filled, (chain(result_tables(studied), challenge_tables(studied)), paper_tables(studied)))
        data = counting.result()
        table_files = {}
        for table in (*main, *paper, *data):
            table_files[f"{table.name}.csv"] = formats.as_csv(table, connection)
            table_files[f"{table.name}.tex"] = formats.as_latex(table)
        page = render(
            "page.html.j2",
            manifest=database.manifest,
            recipe=studied.recipe,
            items=studied.items,
            findings=[*findings(studied), concentration(database)],
            sections=[
                {"title": "Results", "charts": charts[0], "tables": main, "folded": paper},
                {"title": "Data", "charts": charts[1], "tables": [], "folded": data},
                {"title": "Maps", "charts": charts[2], "tables": [], "folded": []},
            ],
            table_files=table_files,
            address=lambda kind, content: f"data:{kind};base64,{b64encode(content).decode()}",
            formats=formats,
            shown_rows=SHOWN_ROWS,
            citation=CITATION,
            credit=credit(database.manifest),
        )
    files.remove(folder / "tables")
    for name, content in table_files.items():
        files.write_bytes(folder / "tables" / name, content)
    files.write_bytes(folder / "report.html", page.encode())
    return folder / "report.html"


def _filled(tables: Iterable[ReportTable]) -> list[ReportTable]:
    return [table for table in tables if len(table.rows)]
