"""Puts the report together, as one file that needs nothing else."""

from base64 import b64encode
from collections.abc import Iterable
from itertools import chain

import duckdb
from upath import UPath

from divshift import files, progress
from divshift.benchmark import Benchmark
from divshift.report import formats
from divshift.report.concentration import concentration
from divshift.report.data_charts import data_charts
from divshift.report.findings import findings
from divshift.report.maps import maps
from divshift.report.result_charts import result_charts
from divshift.report.studied import Studied
from divshift.report.tables import Table, challenge_tables, data_tables, paper_tables, result_tables
from divshift.report.templates import CITATION, credit, render

SHOWN_ROWS = 200


def write_report(benchmark: Benchmark, recipe: str | None = None) -> UPath:
    """Returns the page's path. Its tables are also written beside it."""
    studied, folder = Studied.stored(benchmark, recipe), benchmark.release.store.report(benchmark.release.name)
    with progress.step("Writing the report", minor=True), duckdb.connect() as connection:
        main, paper, data = map(
            _filled,
            (chain(result_tables(studied), challenge_tables(studied)), paper_tables(studied), data_tables(benchmark)),
        )
        exports = {}
        for table in (*main, *paper, *data):
            exports[f"{table.name}.csv"] = formats.as_csv(table, connection)
            exports[f"{table.name}.tex"] = formats.as_latex(table)
        page = render(
            "page.html.j2",
            manifest=benchmark.manifest,
            recipe=studied.recipe,
            items=studied.items,
            findings=[*findings(studied), concentration(benchmark)],
            sections=[
                {"title": "Results", "charts": list(result_charts(studied)), "tables": main, "folded": paper},
                {"title": "Data", "charts": list(data_charts(benchmark)), "tables": [], "folded": data},
                {"title": "Maps", "charts": list(maps(benchmark)), "tables": [], "folded": []},
            ],
            exports=exports,
            address=lambda kind, content: f"data:{kind};base64,{b64encode(content).decode()}",
            formats=formats,
            shown_rows=SHOWN_ROWS,
            citation=CITATION,
            credit=credit(benchmark.manifest),
        )
    files.remove(folder / "tables")
    for name, content in exports.items():
        files.write_bytes(folder / "tables" / name, content)
    files.write_bytes(folder / "report.html", page.encode())
    return folder / "report.html"


def _filled(tables: Iterable[Table]) -> list[Table]:
    return [table for table in tables if len(table.rows)]
