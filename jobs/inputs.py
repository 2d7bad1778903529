"""All that a build checks and knows before Spark starts."""

from dataclasses import dataclass
from datetime import UTC, date, datetime
from typing import Any

from upath import UPath

import divshift
from divshift import files, progress
from divshift.config import Config
from divshift.dated_dumps import with_dump_chosen
from divshift.delimited import column_names
from divshift.errors import InputError, Problems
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
    fingerprints: dict[str, str]
    today: date

    @property
    def is_small(self) -> bool:
        return sum(path.stat().st_size for path in _dump_files(self.dump, self.config)) < SMALL_DUMP_BYTES

    @property
    def scan_key(self) -> str:
        """Builds with the same key keep the same rows of the dump."""
        regions = self.layers.polygons[0].source.parts()
        return files.digest(
            divshift.__version__,
            self.config.source.model_dump(exclude={"photos", "max_shrink"}),
            self.config.filters.model_dump(exclude={"min_observations", "min_years", "licenses"}),
            self.config.regions.model_dump(),
            [self.fingerprints[str(path)] for path in (*_dump_files(self.dump, self.config), *regions)],
        )

    @property
    def observations_key(self) -> str:
        """Builds with the same key differ at most in their partitions."""
        sections = self.config.model_dump(include={"filters", "layers", "events", "split"})
        return files.digest(self.scan_key, sections, self.fingerprints)

    @property
    def key(self) -> str:
        return files.digest(self.observations_key, self.config.model_dump())

    @property
    def origin(self) -> dict[str, Any]:
        """What the manifest says of them."""
        return {"key": self.key, "observations_key": self.observations_key, "inputs": self.fingerprints}

    def check_unchanged(self) -> None:
        if changed := files.changed(self.fingerprints):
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
    fingerprints = files.fingerprints([*_dump_files(dump, config), *layers.files()])
    return Inputs(config, dump, layers, fingerprints, datetime.now(UTC).date())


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
