"""A table as text for the page, as CSV and as LaTeX."""

import re
import tempfile
from collections.abc import Iterable
from pathlib import Path

import duckdb

from divshift.query.output import write_rows
from divshift.report.tables import ReportTable

LATEX = {
    **{mark: f"\\{mark}" for mark in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "*": "{*}", "→": r"$\to$", "\u2212": "$-$"},
}


def heading(column: str) -> str:
    return re.sub(r"\b(jsd|luc)\b", lambda word: word[0].upper(), column.replace("_", " "))


def cell(value: object, decimals: int) -> str:
    if isinstance(value, float):
        return f"{value:z.{decimals}f}".replace("-", "\u2212")
    if isinstance(value, int):
        return f"{value:,}"
    return "" if value is None else str(value)


def as_csv(table: ReportTable, connection: duckdb.DuckDBPyConnection) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        write_rows(connection.from_arrow(table.rows.to_arrow()), Path(folder, "table"), "csv")
        return Path(folder, "table").read_bytes()


def as_latex(table: ReportTable) -> bytes:
    """Write a table in the style of LaTeX's booktabs package."""

    def line(cells: Iterable[str]) -> str:
        return " & ".join(" ".join(text.split()).translate(str.maketrans(LATEX)) for text in cells) + r" \\"

    alignment = "".join("r" if kind.is_numeric() else "l" for kind in table.rows.dtypes)
    head = [rf"\begin{{tabular}}{{{alignment}}}", r"\toprule", line(map(heading, table.rows.columns)), r"\midrule"]
    body = [line(cell(value, table.decimals) for value in row) for row in table.rows.iter_rows()]
    foot = [r"\bottomrule", r"\end{tabular}", ""]
    lines = head + body + foot
    return "\n".join(lines).encode()
