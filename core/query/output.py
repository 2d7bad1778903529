"""Writes a query's rows to a file that a spreadsheet or another program will open."""

import re
from pathlib import Path

import duckdb
from upath import UPath

from divshift.io import files
from divshift.query.sql import identifier, literal

# A spreadsheet runs a cell that begins like this, unless it is just a number.
FORMULA = r"\s*[=+\-@\t\r]"
FORMATS = {"csv": "FORMAT csv", "json": "FORMAT json, ARRAY true", "parquet": "FORMAT parquet"}


def write_rows(rows: duckdb.DuckDBPyRelation, path: Path | UPath, kind: str) -> None:
    """Write rows to a file.

    `kind` is csv, json or parquet. In CSV, text that would run as a formula gets an apostrophe first.
    """
    selected = rows.query("result", "FROM (FROM result)")  # The subquery renames columns that share a name.
    assert selected is not None
    columns = ", ".join(map(_for_a_spreadsheet, selected.columns, selected.types)) if kind == "csv" else "*"
    with files.replacing(UPath(path)) as partial:
        # DuckDB's own temporary file is tmp_NAME, which may well be a user's.
        target = f"{literal(str(partial))} ({FORMATS[kind]}, USE_TMP_FILE false)"
        rows.query("result", f"COPY (SELECT {columns} FROM (FROM result)) TO {target}")


def _for_a_spreadsheet(name: str, column_type: duckdb.sqltypes.DuckDBPyType) -> str:
    column = identifier(name)
    title = identifier(f"'{name}" if re.match(FORMULA, name) else name)
    if column_type.id not in ("varchar", "enum"):
        return f"{column} AS {title}"
    text = f"{column}::VARCHAR"
    runs = f"regexp_matches({text}, {literal('^' + FORMULA)}) AND try_cast({text} AS DOUBLE) IS NULL"
    return f"CASE WHEN {runs} THEN '''' || {text} ELSE {text} END AS {title}"
