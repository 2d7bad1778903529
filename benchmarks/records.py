"""Scanning and auditing large tables of records, beside DuckDB's bare read of the same columns.

python -m benchmarks.records text 10
python -m benchmarks.records parquet 100 --cores 1
python -m benchmarks.records workbook 0.5 --audit
"""

import json
import os
import re
from collections.abc import Callable
from pathlib import Path

import duckdb
import polars as pl
import shapely
import typer

from benchmarks import inputs
from benchmarks.measure import DIVSHIFT, Cost, compare, run, timed
from divshift.config_file import config_of
from divshift.query.sql import identifier, literal
from divshift.synthetic import gbif
from divshift.udfs.sources.exports.source import Export

WRITERS: dict[str, tuple[str, Callable[[Path, int], object]]] = {
    "text": ("download.csv", gbif.write_download),
    "parquet": ("2026-11-01", lambda path, rows: gbif.write_snapshot(path, rows, in_park=0.01)),
    "workbook": ("records.xlsx", lambda path, rows: pl.concat(gbif.records(rows, 1)).write_excel(path)),
}


def main(kind: str, millions: float, cores: int = 2, audit: bool = False) -> None:
    rows = round(millions * 1e6)
    path = _made(kind, rows)
    park = path.with_name("park.geojson")
    park.write_text(shapely.to_geojson(shapely.box(*gbif.PARK)))
    config = path.with_name("build.toml")
    config.write_text(f'source.dump = {json.dumps(str(path))}\nregions.path = "park.geojson"\n')
    os.sched_setaffinity(0, range(cores))

    costs = {}
    if kind != "workbook":
        query = _bare_read(path)
        # After the first try, both sides find it in the page cache.
        costs["DuckDB's read"] = timed(lambda: duckdb.connect(config={"threads": cores}).sql(query).fetchall(), 2)
    command = "audit" if audit else "build"
    whole = run(DIVSHIFT, command, config, "--store", inputs.scratch("store"))
    print(*re.findall(r"^[A-Z].* s\)$", whole.output, re.MULTILINE), sep="\n")
    scanning = re.findall(r"^Scanning the dump: .*\(([\d.]+) s\)$", whole.output, re.MULTILINE)
    compare(
        f"{millions:g} M rows of {kind}", {"DivShift's scan": Cost(float(scanning[-1])), **costs, command: whole}, rows
    )


def _made(kind: str, rows: int) -> Path:
    name, write = WRITERS[kind]
    folder = inputs.FOLDER / f"{kind}-{rows}"
    if not folder.exists():
        (partial := inputs.scratch("partial")).mkdir()
        write(partial / name, rows)
        partial.rename(folder)
    return folder / name


def _bare_read(path: Path) -> str:
    """Write a query that reads the columns that DivShift uses, of the rows in the park's box."""
    export = Export.find(config_of({"extends": "everything", "source": {"dump": str(path)}}, ""))
    assert export
    records = export.found.tables[0]
    coded = [column for columns in records.layout.codes.values() for column in columns]
    titles = [identifier(records.table.titles[column]) for column in (*records.layout.columns.values(), *coded)]
    if path.is_dir():
        table = f"read_parquet([{', '.join(literal(str(each)) for each in records.files if each.stat().st_size)}])"
    else:
        table = f"read_csv({literal(str(path))}, delim = '\t', quote = '')"
    west, south, east, north = gbif.PARK
    return f"""
        SELECT {", ".join(f"max({title})" for title in titles)} FROM {table}
        WHERE decimalLongitude BETWEEN {west} AND {east} AND decimalLatitude BETWEEN {south} AND {north}
    """


if __name__ == "__main__":
    typer.run(main)
