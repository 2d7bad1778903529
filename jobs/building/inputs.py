"""All that a build checks and knows before Spark starts."""

from dataclasses import dataclass
from datetime import UTC, date, datetime
from itertools import accumulate, chain

import divshift
from divshift import identity, progress
from divshift.config import Config
from divshift.config_file import keeping_regions
from divshift.errors import InputError, Problems
from divshift.identity import Decides, digest, settings
from divshift.io.files import check_cache_writable
from divshift.jobs.building.manifest import release_keys
from divshift.udfs.building.observations import BASE_COLUMNS
from divshift.udfs.layers.layers import Layers, describe_layers
from divshift.udfs.sources.carried import GBIF_KEYS, check_carried
from divshift.udfs.sources.licences import check_licences
from divshift.udfs.sources.registry import find_source
from divshift.udfs.sources.source import Source
from divshift.upkeep.dated_dumps import with_dump_chosen

SMALL_DUMP_BYTES = 20 << 20


@dataclass(frozen=True)
class Inputs:
    config: Config
    source: Source
    layers: Layers
    contents: dict[str, str]  # Of every file that is read, by its path.
    columns: dict[str, object]  # The contents behind the regions and each layer.
    today: date

    @property
    def is_small(self) -> bool:
        so_far = accumulate(path.stat().st_size for path in self.source.files())
        return all(size < SMALL_DUMP_BYTES for size in so_far)

    @property
    def scan_key(self) -> str:
        dump = [self.contents[str(path)] for path in self.source.files()]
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
    check_cache_writable()
    problems = Problems()
    with problems:
        config = with_dump_chosen(config)
        source = find_source(config)
        for remark in source.check():
            progress.say(remark)
    with problems:
        check_licences(config.filters.licenses or ())
    with problems:
        layers = checked_layers(config)
        config = keeping_regions(config, config.regions.keep or layers.kept_names)
    problems.raise_any()
    with progress.step("Reading the inputs' contents", minor=True):
        read = {layer: layer.files() for layer in layers}
        contents = identity.contents(chain(source.files(), *read.values()))
        columns = {layer.name: layer.contents([contents[str(path)] for path in read[layer]]) for layer in layers}
    return Inputs(config, source, layers, contents, columns, datetime.now(UTC).date())


def checked_layers(config: Config) -> Layers:
    reserved = {*BASE_COLUMNS, *GBIF_KEYS, "geometry"}
    if taken := [name for name in config.events if name.lower() in reserved]:
        raise InputError(f"events.{taken[0]}: there already is a column of that name. Rename the event.")
    reserved |= {name.lower() for name in config.events}
    return describe_layers(config, reserved | check_carried(config.source, reserved))
