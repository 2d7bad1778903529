"""The commands that make and query a store's data."""

import shutil
import sys
import tempfile
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

import divshift
from divshift import commands
from divshift.cli.options import ConfigArgument, Overrides, ReleaseOption, StoreOption
from divshift.cli.summaries import show_photos, show_release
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
    show_release(commands.build(config, store, overrides or ()))


def import_nawc(
    table: Annotated[str, Argument(help="The published divshift_nawc.csv.", metavar="TABLE")],
    store: StoreOption,
    images: Annotated[str | None, Option(help="The folder of state folders. By default, the table's own.")] = None,
    overrides: Overrides = None,
) -> None:
    """Make a release of the published dataset, with the splits that it came with."""
    show_release(commands.import_nawc(table, store, images, overrides or ()))


def import_plantclef(
    folder: Annotated[str, Argument(help="The training images and their XML.", metavar="FOLDER")],
    store: StoreOption,
    overrides: Overrides = None,
) -> None:
    """Make a release of PlantCLEF's training folder, split by observation."""
    show_release(commands.import_plantclef(folder, store, overrides or ()))


def photos(
    store: StoreOption,
    retry: Annotated[bool, Option("--retry", help="Also ask again for photos that failed for good.")] = False,
    release: ReleaseOption = None,
    overrides: Overrides = None,
) -> None:
    """Fetch the photos that the current release lacks, and pack them for training."""
    counts = commands.photos(store, retry, release, overrides or ())
    show_photos(counts)
    if not counts.complete:
        raise Exit(1)


def sql(
    store: StoreOption,
    query: Annotated[str, Argument(help="DuckDB SQL.", metavar="[QUERY]")] = "SHOW TABLES",
    kind: Annotated[Format, Option("--format")] = Format.TABLE,
    output: Annotated[Path | None, Option(help="Write to this file, in the format of its suffix.")] = None,
    definitions: Annotated[Engine | None, Option(help="Print table definitions for this engine instead.")] = None,
    release: ReleaseOption = None,
) -> None:
    """Query the store's tables."""
    if output and kind is Format.TABLE:
        kind = next((each for each in Format if output.suffix.lower() == f".{each}"), kind)
    if definitions:
        print(*(f"{statement};" for statement in commands.definitions(store, definitions)), sep="\n\n")
    elif kind is Format.TABLE:
        if output:
            raise InputError(f"{output}: say what to write, with --format csv, json or parquet.")
        with divshift.open(store, release).relation(query) as rows:
            rows.show(max_rows=SHOWN_ROWS, max_width=shutil.get_terminal_size((10_000, 0)).columns)
    elif output:
        commands.sql(query, store, release, output, kind)
    elif kind is Format.PARQUET and sys.stdout.isatty():
        raise InputError("Parquet is not for a terminal. Add --output FILE, or redirect stdout.")
    else:
        with tempfile.TemporaryDirectory() as folder:
            commands.sql(query, store, release, Path(folder, "rows"), kind)
            with Path(folder, "rows").open("rb") as file:
                shutil.copyfileobj(file, sys.stdout.buffer)


def share(
    folder: Annotated[str, Argument(help="A new folder.", metavar="FOLDER")],
    store: StoreOption,
    groups: Annotated[list[str] | None, Option("--group", help="Keep this column too.", metavar="COLUMN")] = None,
    grain_km: Annotated[float, Option(min=0, help="How closely a region or a partition may place a record.")] = 20,
    release: ReleaseOption = None,
) -> None:
    """Write a small store for a colleague: labels, splits, credits and results, with no coordinates."""
    shared = commands.share(folder, store, groups or (), release, grain_km)
    print(f"{shared.store.root} holds release {shared.name}. Give it as --store to score, compare, photos or study.")
