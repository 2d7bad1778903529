"""A made-up coast with made-up plants, at any size."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

SOUTH = 23.0
NORTH = 70.0
LAND_WIDTH = 14.0  # Degrees of longitude from the coast to the last kept region's eastern border.
CLADE = 211194


@dataclass(frozen=True)
class World:
    """The defaults make a world small enough for a demo."""

    seed: int = 0
    observations: int = 3000
    species: int = 16
    taxa: int = 200
    observers: int = 150
    towns: int = 60
    regions: int = 3
    # The share of outings on the coast, and how often a row breaks a rule: at 1, as often as in the real dump.
    local_share: float = 0.95
    flaws: float = 0.12
    # The share of outings during the City Nature Challenge.
    challenge_share: float = 0.2
    ecoregions: int = 24
    polygon_vertices: int = 5000
    climate_layers: int = 2
    climate_width: int = 1440
    footprint_m: int = 20_000
    land_cover_m: int = 5000

    @property
    def region_codes(self) -> list[str]:
        """List the regions from south to north. XX is reserved for private use, so no real place has these."""
        return [f"XX-{number:02}" for number in range(1, self.regions + 1)]

    def random(self, *purpose: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, *purpose])


def coast(latitudes: Floats) -> Floats:
    """Give the longitude of the shore, which has inlets at every scale."""
    inlets = sum(0.6 / 2.2**octave * np.sin(latitudes * 1.3 * 2.7**octave + octave) for octave in range(7))
    return np.asarray(-110 - (latitudes - SOUTH) + inlets, float)
