"""The commands that make and query a store's data."""

import shutil
import sys
import tempfile
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

import divshift
from divshift.cli.options import ConfigArgument, Overrides, ReleaseOption, StoreOption
from divshift.errors import InputError

SHOWN_ROWS = 100


class Format(StrEnum):
    TABLE = "table"
    CSV = "csv"
    JSON = "json"
    PARQUET = "parquet"


class Engine(StrEnum):
    SPARK = "spark"
    ATHENA = "athena"
    TRINO = "trino"


def build(config: ConfigArgument, store: StoreOption, overrides: Overrides = None) -> None:
    """Turn a dump into a release."""
    from divshift.cli.summaries import show_release
    from divshift.config_file import load_config
    from divshift.report.card import describe
    from divshift.store import Store

    settings = load_config(config, overrides or ())
    from divshift.jobs.build import build

    show_release(describe(build(settings, Store(store))))


def import_nawc(
    table: Annotated[str, Argument(help="The published divshift_nawc.csv.", metavar="TABLE")],
    store: StoreOption,
    images: Annotated[str | None, Option(help="The folder of state folders. By default, the table's own.")] = None,
    overrides: Overrides = None,
) -> None:
    """Make a release of the published dataset, with the splits that it came with."""
    from divshift.cli.summaries import show_release
    from divshift.files import locate
    from divshift.jobs.import_nawc import import_nawc
    from divshift.report.card import describe
    from divshift.store import Store
    from divshift.udfs.published import published_config

    config = published_config(locate(table), locate(images or locate(table).parent), overrides or ())
    show_release(describe(import_nawc(config, Store(store))))


def import_plantclef(
    folder: Annotated[str, Argument(help="The training images and their XML.", metavar="FOLDER")],
    store: StoreOption,
    overrides: Overrides = None,
) -> None:
    """Make a release of PlantCLEF's training folder, split by observation."""
    from divshift.cli.summaries import show_release
    from divshift.files import locate
    from divshift.jobs.import_plantclef import import_plantclef
    from divshift.report.card import describe
    from divshift.store import Store
    from divshift.udfs.plantclef import plantclef_config

    show_release(describe(import_plantclef(plantclef_config(locate(folder), overrides or ()), Store(store))))


def photos(
    store: StoreOption,
    retry: Annotated[bool, Option("--retry", help="Also ask again for photos that failed for good.")] = False,
    release: ReleaseOption = None,
    overrides: Overrides = None,
) -> None:
    """Fetch the photos that the current release lacks, and pack them for training."""
    benchmark = divshift.open(store, release)
    config = benchmark.release.config(overrides or ())
    from divshift.cli.summaries import show_photos
    from divshift.jobs.photos import photos
    from divshift.photo_standing import Standing

    photos(benchmark.release, config, retry)
    standing = Standing.of(benchmark.release, config.photos.size)
    show_photos(standing)
    standing.require_some(config.source.photos)
    if not standing.complete:
        raise Exit(1)


def sql(
    store: StoreOption,
    query: Annotated[str, Argument(help="DuckDB SQL.", metavar="[QUERY]")] = "SHOW TABLES",
    kind: Annotated[Format, Option("--format")] = Format.TABLE,
    output: Annotated[Path | None, Option(help="Write to this file instead of stdout.")] = None,
    definitions: Annotated[Engine | None, Option(help="Print table definitions for this engine instead.")] = None,
    release: ReleaseOption = None,
) -> None:
    """Query the store's tables."""
    from divshift.definitions import for_hive, for_spark
    from divshift.export import export
    from divshift.sql import connect, query_errors

    if definitions:
        statements = (for_spark if definitions is Engine.SPARK else for_hive)(divshift.open(store).release)
        print(*(f"{statement};" for statement in statements), sep="\n\n")
        return
    if kind is Format.PARQUET and output is None and sys.stdout.isatty():
        raise InputError("Parquet is not for a terminal. Add --output FILE, or redirect stdout.")
    if kind is Format.TABLE and output:
        raise InputError(f"{output}: say what to write, with --format csv, json or parquet.")
    with connect(divshift.open(store, release).release, query) as connection, query_errors():
        rows = connection.sql(query)
        if rows is None:
            return
        if kind is Format.TABLE:
            rows.show(max_rows=SHOWN_ROWS, max_width=shutil.get_terminal_size((10_000, 0)).columns)
        elif output:
            export(rows, output, kind)
        else:
            with tempfile.TemporaryDirectory() as folder:
                export(rows, Path(folder, "rows"), kind)
                with Path(folder, "rows").open("rb") as file:
                    shutil.copyfileobj(file, sys.stdout.buffer)
