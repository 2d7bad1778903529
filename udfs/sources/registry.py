"""The sources that `source.dump` may name."""

from collections.abc import Callable

from divshift.config import Config
from divshift.errors import InputError
from divshift.udfs.sources.dump.source import Dump
from divshift.udfs.sources.exports.source import Export
from divshift.udfs.sources.source import Source

# Each gives None for a path that is not of its kind. The first that knows the path reads it.
SOURCES: list[Callable[[Config], Source | None]] = [Export.find, Dump.find]


def find_source(config: Config) -> Source:
    for find in SOURCES:
        if source := find(config):
            return source
    raise InputError(
        f"{config.source.dump}: source.dump is no .tar.gz, .zip, .csv, .xlsx, .parquet or folder of tables. "
        "Check the path."
    )
