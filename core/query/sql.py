"""SQL over a release with DuckDB, which needs no JVM."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import duckdb
import fsspec

from divshift.errors import DamagedFile, InputError, OutOfMemory, first_line
from divshift.io import files
from divshift.query import catalog
from divshift.store import Release, StoredTable, own_files

DAMAGED = re.compile(r"""^Invalid Input Error: .*[Ff]ile ['"](.*\.parquet)['"]""")
# A driver shares its memory with Spark. Past this, DuckDB sorts and joins on the disk.
DRIVER_MEMORY = "2GB"


def connect(release: Release, query: str | None = None) -> duckdb.DuckDBPyConnection:
    """Open a connection with a view for every table, or just for those that `query` can mean.

    The query may also name `previous.table`, or `"<release>".table`.
    """
    spill = Path(tempfile.gettempdir(), f"divshift-sql-{files.unique_name()}")
    connection = duckdb.connect(config={"autoinstall_known_extensions": False, "temp_directory": str(spill)})
    connection.execute("SET enable_progress_bar = false")
    if not files.is_local(release.store.root):
        # DuckDB reads small ranges, which need no blocks read ahead.
        options = {**release.store.root.storage_options, "default_cache_type": "none"}
        connection.register_filesystem(fsspec.filesystem(release.store.root.protocol, **options))
    _create_views(connection, "main", release, query)
    if query and re.search(r'\bprevious"?\.', query, re.IGNORECASE):
        _create_views(connection, "previous", release.store.before(release), query)
    for name in set(re.findall(r'"(\d{8}T\d{6}-\w+)"\.', query or "")):
        _create_views(connection, identifier(name), release.store.release(name), query)
    return connection


def _create_views(connection: duckdb.DuckDBPyConnection, schema: str, release: Release, query: str | None) -> None:
    tables = release.tables
    views = catalog.views(release)
    wanted = _mentioned(query, {*tables, *views}) if query else {*tables, *views}
    for name in wanted & views.keys():
        wanted = wanted | _mentioned(views[name], set(tables))
    connection.execute(f"CREATE SCHEMA IF NOT EXISTS {schema}")
    for name in wanted & tables.keys():
        with query_errors():
            connection.execute(f"CREATE VIEW {schema}.{name} AS {_select(connection, tables[name])}")
    for name in wanted & views.keys():
        definition = views[name].format_map({table: f"{schema}.{table}" for table in tables})
        connection.execute(f"CREATE VIEW {schema}.{name} AS {definition}")


@contextmanager
def query_errors() -> Iterator[None]:
    """Report DuckDB's complaints about a user's query as the user's to mend."""
    try:
        yield
    except duckdb.OutOfMemoryException as error:
        raise OutOfMemory(
            f"The query needs more memory ({first_line(error).removeprefix('Out of Memory Error: ')}). "
            "Ask for fewer rows or columns, or give the machine more memory and temporary disk."
        ) from None
    except duckdb.Error as error:
        if found := DAMAGED.search(first_line(error)):
            raise DamagedFile(found[1], "DuckDB cannot read it") from None
        raise InputError(f"The query failed. `SHOW TABLES` and `DESCRIBE table` may help.\n{error}") from None


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _mentioned(query: str, names: set[str]) -> set[str]:
    """Listing a table's files takes time in a large store, so a plain query lists only its own."""
    words = set(re.findall(r"\w+", query.lower()))
    asks_catalog = any(re.fullmatch(r"show|information_schema|(duckdb|sqlite|pragma|pg)_\w+", w) for w in words)
    return names if asks_catalog or not words & names else words & names


def _select(connection: duckdb.DuckDBPyConnection, table: StoredTable) -> str:
    has_files = not table.shared or (table.folder / "schema.parquet").exists() or own_files.parquet_files(table.folder)
    if has_files and not table.evolved:
        return f"FROM {read_parquet(table)}"
    import polars as pl

    from divshift.store.schemas import SHARED

    empty = connection.from_arrow(pl.DataFrame(schema=SHARED[table.folder.name]).to_arrow())
    columns = list(map(identifier, empty.columns))
    nulls = ", ".join(f"NULL::{kind} AS {name}" for name, kind in zip(columns, empty.types, strict=True))
    # A release that was copied without the rest of its store has no photos, runs or results.
    stored = f"UNION ALL BY NAME FROM {read_parquet(table)}" if has_files else ""
    return f"SELECT {', '.join(columns)} FROM (SELECT {nulls} WHERE false {stored})"


def read_parquet(table: StoredTable) -> str:
    # DuckDB reads each name as a glob.
    paths = [re.sub(r"([*?\[])", r"[\1]", str(path)) for path in own_files.parquet_files(table.folder)]
    hive = "hive_partitioning = false"
    if table.partitioned_by:
        hive = f"hive_partitioning = true, hive_types = {{'{table.partitioned_by}': VARCHAR}}"
    return f"read_parquet([{', '.join(map(literal, paths))}], {hive}, union_by_name = {table.evolved})"
