"""Synthetic dumps, layers and photos for the demo, the tests and the benchmarks."""

import json
from itertools import permutations
from pathlib import Path

from divshift.synthetic.dump import write_dump
from divshift.synthetic.layers import write_layers
from divshift.synthetic.photos import write_photos
from divshift.synthetic.world import World

HEADING = "# Synthetic data: no place, plant, person or photo here is real.\n"
CONFIG = """\
extends = "nawc"

[source]
dump = "dump"
photos = "bucket"
synthetic = true

[regions]
path = "layers/regions.shp"
keep = {regions}

[layers]
l2_ecoregion = {{ path = "layers/ecoregions.shp", field = "NA_L2CODE" }}
l3_ecoregion = {{ path = "layers/ecoregions.shp", field = "NA_L3CODE" }}
hfi = {{ path = "layers/footprint.tif" }}
"bio_*" = {{ path = "layers/bio_*.tif" }}
land_use = {{ path = "layers/land_cover.vrt", water = [0] }}

[biases]
sociopolitical.pairs = {pairs}
"""


def generate(world: World, folder: Path, photos: bool = True) -> Path:
    """Write a dump, its layers and perhaps its photos. Returns the config that builds them."""
    write_dump(world, folder / "dump")
    write_layers(world, folder / "layers")
    if photos:
        write_photos(world, folder / "bucket")
    return write_config(world, folder)


def write_config(world: World, folder: Path) -> Path:
    pairs = list(permutations(world.region_codes[:3], 2))
    config = folder / "build.toml"
    config.write_text(HEADING + CONFIG.format(regions=json.dumps(world.region_codes), pairs=json.dumps(pairs)))
    return config
