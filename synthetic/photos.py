"""Draws a synthetic flower for each photo of a dump, in the layout of the bucket."""

import colorsys
from pathlib import Path

import numpy as np
import polars as pl
import simplejpeg

from divshift.synthetic.dump import chunks, species_number
from divshift.synthetic.world import NORTH, SOUTH, World


def write_photos(world: World, bucket: Path, side: int = 72) -> None:
    random = world.random(6)
    for observations, photos in chunks(world):
        north = ((pl.col("latitude") - SOUTH) / (NORTH - SOUTH)).clip(0, 1).fill_null(0)
        subjects = observations.select(
            "observation_uuid", species=species_number(pl.col("taxon_id")).fill_null(0), north=north
        )
        rows = photos.join(subjects, on="observation_uuid", maintain_order="left")
        for photo_id, extension, species, snow in rows.select("photo_id", "extension", "species", "north").iter_rows():
            path = bucket / "photos" / str(photo_id) / f"small.{extension}"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(draw_flower(species, snow, side, random))


def draw_flower(species: int, snow: float, side: int, random: np.random.Generator) -> bytes:
    """Draw a flower as a JPEG.

    The species sets the colour and the petals, and `snow` whitens the scene: a shift in looks.
    """
    y = np.linspace(-0.75, 0.75, side * 3 // 4)[:, None]
    x = np.linspace(-1, 1, side)
    x = x - random.normal(0, 0.1)
    y = y - random.normal(0, 0.1)
    petal_count = 3 + species % 4 * 2
    angle = np.arctan2(y, x) + random.uniform(0, 7)
    petals = np.cos(petal_count * angle)
    flower = np.hypot(x, y) < random.uniform(0.3, 0.5) * (1 + 0.4 * petals)
    # Steps of the golden ratio keep the species' hues apart.
    hue = (species * 0.618 + random.normal(0, 0.025)) % 1
    colour = colorsys.hsv_to_rgb(hue, 0.85, 0.95)
    ground = np.array([0.2, 0.33, 0.15]) + random.normal(0, 0.06, (*flower.shape, 1))
    scene = np.where(flower[..., None], colour, ground) * (1 - 0.85 * snow) + 0.85 * snow
    return simplejpeg.encode_jpeg((scene.clip(0, 1) * 255).astype(np.uint8), quality=85)
