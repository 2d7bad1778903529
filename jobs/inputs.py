"""All that a build checks and knows before Spark starts."""

from dataclasses import dataclass
from datetime import UTC, date, datetime
from itertools import chain

from upath import UPath

import divshift
from divshift import files, identity, progress
from divshift.config import Config
from divshift.dated_dumps import with_dump_chosen
from divshift.delimited import column_names
from divshift.errors import InputError, Problems
from divshift.identity import Decides, digest, settings
from divshift.jobs.manifest import release_keys
from divshift.jobs.observations import BASE_COLUMNS
from divshift.udfs.dump import TABLES, Piece, find_pieces
from divshift.udfs.export_files import Export, check_export, find_export
from divshift.udfs.layers import Layers, describe_layers

SMALL_DUMP_BYTES = 20 << 20

Dump = list[Piece] | Export


@dataclass(frozen=True)
class Inputs:
    config: Config
    dump: Dump
    layers: Layers
    contents: dict[str, str]  # Of every file that is read, by its path.
    columns: dict[str, object]  # The contents behind the regions and each layer.
    today: date

    @property
    def is_small(self) -> bool:
        return sum(path.stat().st_size for path in _dump_files(self.dump, self.config)) < SMALL_DUMP_BYTES

    @property
    def scan_key(self) -> str:
        dump = [self.contents[str(path)] for path in _dump_files(self.dump, self.config)]
        return digest(divshift.__version__, settings(self.config, Decides.SCAN), dump, self.columns["region"])

    @property
    def observations_key(self) -> str:
        return digest(self.scan_key, settings(self.config, Decides.OBSERVATIONS), list(self.columns.items()))

    @property
    def keys(self) -> dict[str, str]:
        return release_keys(self.observations_key, self.config) | {"observations_key": self.observations_key}

    def check_unchanged(self) -> None:
        if changed := identity.changed(self.contents):
            raise InputError(f"{changed[0]}: the file changed while it was being read. Run the build again.")


def check_inputs(config: Config) -> Inputs:
    """Open the dump's headers and every layer, and report all of their problems together."""
    problems = Problems()
    with problems:
        config = with_dump_chosen(config)
        dump = checked_dump(config)
    with problems:
        layers = checked_layers(config)
    problems.raise_any()
    with progress.step("Reading the inputs' contents", minor=True):
        rasters, polygons = layers.raster_files(), (column.source.files() for column in layers.polygons)
        contents = identity.contents(chain(_dump_files(dump, config), *polygons, *rasters.values()))
        columns: dict[str, object] = {column.name: column.contents for column in layers.polygons}
        columns |= {name: [contents[str(path)] for path in paths] for name, paths in rasters.items()}
    return Inputs(config, dump, layers, contents, columns, datetime.now(UTC).date())


def checked_layers(config: Config) -> Layers:
    reserved = {*BASE_COLUMNS, "geometry"}
    if taken := [name for name in config.events if name.lower() in reserved]:
        raise InputError(f"events.{taken[0]}: there already is a column of that name. Rename the event.")
    return describe_layers(config, reserved | {name.lower() for name in config.events})


def checked_dump(config: Config) -> Dump:
    source = files.locate(config.source.dump)
    if (export := find_export(source)) is None:
        return find_pieces(source)
    if config.source.taxa:
        column_names(files.locate(config.source.taxa), list(TABLES["taxa"]))
    for remark in check_export(export, config):
        progress.say(remark)
    return export


def _dump_files(dump: Dump, config: Config) -> list[UPath]:
    if isinstance(dump, Export):
        return [*dump.files, *map(files.locate, filter(None, [config.source.taxa]))]
    return list(dict.fromkeys(piece.path for piece in dump))
