"""Synthetic inputs that are as hard as the real ones. They are made once, in DIVSHIFT_BENCHMARKS."""

import os
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

from divshift import progress
from divshift.synthetic import World, write_config
from divshift.synthetic.dump import write_archive, write_dump
from divshift.synthetic.layers import write_layers

FOLDER = Path(os.environ.get("DIVSHIFT_BENCHMARKS") or Path(tempfile.gettempdir(), "divshift-benchmarks"))
ARCHIVE = "inaturalist-open-data-20261127.tar.gz"
# About 1.5% of its observations are kept.
REAL = World(
    species=9000,
    taxa=1_400_000,
    observers=1_000_000,
    towns=2000,
    regions=11,
    local_share=0.19,
    flaws=1,
    challenge_share=0.04,
    ecoregions=2500,
    polygon_vertices=3_400_000,
    climate_layers=19,
    climate_width=43_200,
    footprint_m=1000,
    land_cover_m=30,
)


def dump(millions: float, dense: bool = False, archive: bool = False) -> Path:
    """The config of a dump of that many observations. A dense one keeps nearly all of them."""
    world = replace(REAL, observations=round(millions * 1e6), **({"local_share": 1, "flaws": 0} if dense else {}))
    layers = FOLDER / "layers"
    folder = FOLDER / f"{millions:g}M{'-dense' * dense}"
    if not (layers / "done").exists():
        with progress.step("Making layers"):
            write_layers(world, layers)
            (layers / "done").touch()
    if not (folder / "build.toml").exists():
        with progress.step(f"Making {world.observations:,} observations"):
            shutil.rmtree(folder, ignore_errors=True)
            write_dump(world, folder / "dump")
            (folder / "layers").symlink_to(layers)
            write_config(world, folder)
    if archive and not (folder / ARCHIVE).exists():
        write_archive(folder / "dump", folder / f"{ARCHIVE}.partial")
        (folder / f"{ARCHIVE}.partial").rename(folder / ARCHIVE)
    return folder / "build.toml"


def scratch(name: str) -> Path:
    """A path at which there is nothing."""
    shutil.rmtree(FOLDER / "scratch" / name, ignore_errors=True)
    (FOLDER / "scratch").mkdir(parents=True, exist_ok=True)
    return FOLDER / "scratch" / name


def jpegs(folder: Path) -> list[bytes]:
    """Real photos, which the project does not hold."""
    return [path.read_bytes() for path in sorted(folder.rglob("*")) if path.suffix.lower() in (".jpg", ".jpeg")]
