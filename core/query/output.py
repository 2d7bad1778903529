"""Writes a query's rows to a file that a spreadsheet or another program will open."""

from pathlib import Path

import duckdb
from upath import UPath

from divshift.query.sql import identifier, literal

# A spreadsheet runs a cell that begins like this, unless it is just a number.
FORMULA = r"\s*[=+\-@\t\r]"


def write_rows(rows: duckdb.DuckDBPyRelation, path: Path | UPath, kind: str) -> None:
    """`kind` is csv, json or parquet. In CSV, text that would run as a formula gets an apostrophe first."""
    selected = rows.query("result", "FROM (FROM result)")  # The subquery renames columns that share a name.
    assert selected is not None
    guarded = [kind == "csv" and column_type.id in ("varchar", "enum") for column_type in selected.types]
    names = map(identifier, selected.columns)
    columns = ", ".join(_as_text(name) if guard else name for name, guard in zip(names, guarded, strict=True))
    options = {"csv": "FORMAT csv", "json": "FORMAT json, ARRAY true", "parquet": "FORMAT parquet"}[kind]
    rows.query("result", f"COPY (SELECT {columns} FROM (FROM result)) TO {literal(str(path))} ({options})")


def _as_text(column: str) -> str:
    text = f"{column}::VARCHAR"
    runs = f"regexp_matches({text}, {literal('^' + FORMULA)}) AND try_cast({text} AS DOUBLE) IS NULL"
    return f"CASE WHEN {runs} THEN '''' || {text} ELSE {text} END AS {column}"
