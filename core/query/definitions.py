"""Table definitions for other SQL engines. They name no release, so they stay right when a new one is published."""

import re
from collections.abc import Iterator

from upath import UPath

from divshift.io import files
from divshift.query import catalog, sql
from divshift.store import Release, Store, StoredTable
from divshift.store.audits import LATEST

HIVE_TYPES = {"VARCHAR": "string", "INTEGER": "int", "BLOB": "binary", "GEOMETRY": "binary"}
HIVE_TYPES |= {"TIMESTAMP WITH TIME ZONE": "timestamp"}


def for_spark(release: Release) -> Iterator[str]:
    """Define views over the files of every release, of which each query keeps those that `current.json` names."""
    for name, table in release.tables.items():
        held = _columns(release, name, f"FROM {sql.read_parquet(table)}")
        # Spark refuses a column that none of the files has yet.
        columns = [
            f"`{column}`" if column in held else f"CAST(NULL AS {kind}) AS `{column}`"
            for column, kind in _columns(release, name).items()
            if column != table.partitioned_by
        ]
        if table.shared:
            options = f"'recursiveFileLookup' = 'true', 'mergeSchema' = '{str(table.evolved).lower()}'"
            source = f"parquet.`{_url(table.folder)}` WITH ({options})"
        else:
            if key := table.partitioned_by:
                columns.append(f"url_decode(url_decode(replace({_path_part(key + '=', 0)}, '+', '%252B'))) AS {key}")
            source = _of_the_current(release.store, name, table)
        yield f"CREATE OR REPLACE VIEW {name} AS\nSELECT {', '.join(columns)}\nFROM {source}"
    yield from _views(release, "spark")


def _of_the_current(store: Store, name: str, table: StoredTable) -> str:
    pattern = "*/*.parquet" if table.partitioned_by else "*.parquet"
    depth = 2 if table.partitioned_by else 1
    folders = f"{_url(store.releases_folder)}/*"
    wanted = f"SELECT max(release) FROM json.`{_url(store.pointer_path)}`"
    if table.audited:
        folders = f"{_url(store.audits)}/*/*"
        wanted = f"SELECT max(audit) FROM json.`{_url(store.audits)}/*/{LATEST}` WHERE release = ({wanted})"
    return (
        f"parquet.`{folders}/{name}/{pattern}` "
        "WITH ('mergeSchema' = 'true', 'recursiveFileLookup' = 'true', 'ignoreMissingFiles' = 'true')\n"
        f"WHERE {_path_part('', depth)} = ({wanted})"
    )


def for_hive(release: Release) -> Iterator[str]:
    """Define tables for Athena, and for the metastore that Trino reads.

    A release's tables follow its lists of files.
    """
    for name, table in release.tables.items():
        key = table.partitioned_by
        columns = _columns(release, name)
        typed = ", ".join(f"`{column}` {kind}" for column, kind in columns.items() if column != key)
        stored = "STORED AS PARQUET"
        place = table.folder
        if not table.shared:
            place = release.store.file_list(name)
            stored = (
                "ROW FORMAT SERDE 'org.apache.hadoop.hive.ql.io.parquet.serde.ParquetHiveSerDe'\n"
                "STORED AS INPUTFORMAT 'org.apache.hadoop.hive.ql.io.SymlinkTextInputFormat'\n"
                "OUTPUTFORMAT 'org.apache.hadoop.hive.ql.io.HiveIgnoreKeyTextOutputFormat'"
            )
        location = sql.literal(f"{place}/")
        stored_name = f"{name}_files" if key else name
        yield f"CREATE EXTERNAL TABLE IF NOT EXISTS {stored_name} ({typed})\n{stored}\nLOCATION {location}"
        if key:
            value = f"""url_decode(replace(regexp_extract("$path", '/{key}=([^/]*)/[^/]*$', 1), '+', '%2B'))"""
            yield f"CREATE OR REPLACE VIEW {name} AS SELECT *, {value} AS {key} FROM {name}_files"
    yield from _views(release, "trino")


def _url(path: UPath) -> str:
    return files.spark_url(path).replace("`", "``")


def _views(release: Release, engine: str) -> Iterator[str]:
    names = {name: name for name in release.tables}
    for name, query in catalog.views(release, engine).items():
        yield f"CREATE OR REPLACE VIEW {name} AS {' '.join(query.format_map(names).split())}"


def _path_part(prefix: str, folders_below: int) -> str:
    return f"regexp_extract(_metadata.file_path, '/{prefix}([^/]*){'/[^/]*' * (folders_below + 1)}$', 1)"


def _columns(release: Release, table: str, query: str | None = None) -> dict[str, str]:
    def hive(kind: str) -> str:
        if kind.endswith("[]"):
            return f"array<{hive(kind[:-2])}>"
        if kind.startswith("STRUCT"):
            fields = re.findall(r'"?(\w+)"? (\w+)', kind)
            return f"struct<{','.join(f'{name}:{hive(inner)}' for name, inner in fields)}>"
        return HIVE_TYPES.get(kind.split("(")[0], kind.lower())

    with sql.connect(release, table) as connection:
        return {name: hive(kind) for name, kind, *_ in connection.sql(f"DESCRIBE {query or table}").fetchall()}
