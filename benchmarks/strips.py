"""Sampling a raster in WorldClim's layout, by `strips.py` and by GDAL alone.

python -m benchmarks.strips
"""

from unittest.mock import patch

import polars as pl
import typer

from benchmarks import inputs
from benchmarks.measure import compare, timed
from divshift.config_file import load_config
from divshift.udfs.layers import rasters
from divshift.udfs.layers.layers import describe_layers, with_values


def main(millions: float = 4.5) -> None:
    path = inputs.dump(millions, dense=True)
    layers = [layer for layer in describe_layers(load_config(path), set()) if layer.name.startswith("bio_")]
    points = pl.read_csv(path.parent / "dump/observations.csv.gz", separator="\t", columns=["latitude", "longitude"])
    points = points.sort("latitude")
    found = []
    costs = {"strips.py": timed(lambda: found.append(with_values(points, layers)))}
    with patch.object(rasters, "has_lzw_rows", return_value=False):
        costs["GDAL"] = timed(lambda: found.append(with_values(points, layers)))
    assert found[0].equals(found[1])
    compare(f"{len(points):,} points in {len(layers)} rasters", costs)


if __name__ == "__main__":
    typer.run(main)
