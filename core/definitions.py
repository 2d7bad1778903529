"""Table definitions for other SQL engines. They name no release, so they stay right when a new one is published."""

from collections.abc import Iterator

from divshift import catalog, files, sql
from divshift.store import Release

HIVE_TYPES = {"VARCHAR": "string", "INTEGER": "int", "BLOB": "binary", "GEOMETRY": "binary"}
HIVE_TYPES |= {"TIMESTAMP WITH TIME ZONE": "timestamp"}


def for_spark(release: Release) -> Iterator[str]:
    """Views over the files of every release, of which each query keeps those that `current.json` names."""
    root, tables = files.spark_url(release.store.root).replace("`", "``"), catalog.tables(release)
    for name, table in tables.items():
        held = _columns(release, name, f"FROM {sql.read_parquet(table)}")
        # Spark refuses a column that none of the files has yet.
        columns = [
            f"`{column}`" if column in held else f"CAST(NULL AS {kind}) AS `{column}`"
            for column, kind in _columns(release, name).items()
            if column != table.partitioned_by
        ]
        if table.folder.parent != release.folder:
            options = f"'recursiveFileLookup' = 'true', 'mergeSchema' = '{str(table.evolved).lower()}'"
            source = f"parquet.`{root}/{table.folder.name}` WITH ({options})"
        else:
            if key := table.partitioned_by:
                columns.append(f"url_decode(url_decode(replace({_path_part(key + '=', 0)}, '+', '%252B'))) AS {key}")
            source = (
                f"parquet.`{root}/releases/*/{name}/{'*/' * bool(key)}*.parquet` "
                "WITH ('mergeSchema' = 'true', 'recursiveFileLookup' = 'true', 'ignoreMissingFiles' = 'true')\n"
                f"WHERE {_path_part('', 1 + bool(key))} = (SELECT max(release) FROM json.`{root}/current.json`)"
            )
        yield f"CREATE OR REPLACE VIEW {name} AS\nSELECT {', '.join(columns)}\nFROM {source}"
    yield from _views(release, "spark")


def for_hive(release: Release) -> Iterator[str]:
    """Tables for Athena, and for the metastore that Trino reads. A release's tables follow its lists of files."""
    for name, table in catalog.tables(release).items():
        key, columns = table.partitioned_by, _columns(release, name)
        typed = ", ".join(f"`{column}` {kind}" for column, kind in columns.items() if column != key)
        stored, place = "STORED AS PARQUET", table.folder
        if table.folder.parent == release.folder:
            place = release.store.root / "catalog" / name
            stored = (
                "ROW FORMAT SERDE 'org.apache.hadoop.hive.ql.io.parquet.serde.ParquetHiveSerDe'\n"
                "STORED AS INPUTFORMAT 'org.apache.hadoop.hive.ql.io.SymlinkTextInputFormat'\n"
                "OUTPUTFORMAT 'org.apache.hadoop.hive.ql.io.HiveIgnoreKeyTextOutputFormat'"
            )
        location, stored_name = sql.literal(f"{place}/"), name + "_files" * bool(key)
        yield f"CREATE EXTERNAL TABLE IF NOT EXISTS {stored_name} ({typed})\n{stored}\nLOCATION {location}"
        if key:
            value = f"""url_decode(replace(regexp_extract("$path", '/{key}=([^/]*)/[^/]*$', 1), '+', '%2B'))"""
            yield f"CREATE OR REPLACE VIEW {name} AS SELECT *, {value} AS {key} FROM {name}_files"
    yield from _views(release, "trino")


def write_file_lists(current: Release) -> None:
    for name, table in catalog.tables(current).items():
        if table.folder.parent == current.folder:
            listing = "".join(f"{path}\n" for path in files.parquet_files(table.folder))
            files.write_bytes(current.store.root / "catalog" / name / "symlink.txt", listing.encode())


def _views(release: Release, engine: str) -> Iterator[str]:
    names = {name: name for name in catalog.tables(release)}
    for name, query in catalog.views(release, engine).items():
        yield f"CREATE OR REPLACE VIEW {name} AS {' '.join(query.format_map(names).split())}"


def _path_part(prefix: str, folders_below: int) -> str:
    return f"regexp_extract(_metadata.file_path, '/{prefix}([^/]*){'/[^/]*' * (folders_below + 1)}$', 1)"


def _columns(release: Release, table: str, query: str | None = None) -> dict[str, str]:
    def hive(kind: str) -> str:
        return f"array<{hive(kind[:-2])}>" if kind.endswith("[]") else HIVE_TYPES.get(kind.split("(")[0], kind.lower())

    with sql.connect(release, table) as connection:
        return {name: hive(kind) for name, kind, *_ in connection.sql(f"DESCRIBE {query or table}").fetchall()}
