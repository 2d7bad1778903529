"""An audit beside the build that it follows, and its distances and thinning beside scripts.

python -m benchmarks.audit whole 4.5
python -m benchmarks.audit distances 4.3 --segments 1000000
python -m benchmarks.audit thinning 4.3
"""

import shutil
from pathlib import Path

import geopandas
import numpy as np
import polars as pl
import shapely
import typer

import divshift
from benchmarks import inputs
from benchmarks.measure import DIVSHIFT, compare, run, timed
from benchmarks.peers import with_geopandas
from divshift.config import LayerConfig
from divshift.earth.thinning import thinned
from divshift.io.files import machine_cache
from divshift.io.threads import map_ahead, usable_cores
from divshift.synthetic.layers import EQUAL_AREA
from divshift.udfs.layers.layers import open_layers, with_values

app = typer.Typer()


@app.command()
def whole(millions: float) -> None:
    config = inputs.dump(millions, dense=True)
    costs = {}
    for command in ("build", "audit"):
        shutil.rmtree(machine_cache() / "polygons", ignore_errors=True)
        costs[command] = run(DIVSHIFT, command, config, "--store", store := inputs.scratch("store"))
    print(costs["audit"].output.partition("\n\n")[0])
    shutil.rmtree(store / "audits")
    costs["audit of the release"] = run(DIVSHIFT, "audit", "--store", store)
    compare(f"{divshift.open(store).manifest['rows']['observations']:,} observations", costs)


@app.command()
def distances(millions: float, segments: int = 1_000_000, sedona: bool = False) -> None:
    """Both sides read the file, and use every core."""
    points = _points(millions)
    found = dict[str, np.ndarray]()
    path = _write_roads(points, segments)

    def ours() -> None:
        (layer,) = open_layers("road", LayerConfig(path=str(path), distance=True))
        with_values(points.head(2), [layer])  # So that the threads share one index.
        parts = map_ahead(lambda part: with_values(part, [layer]), points.iter_slices(300_000), usable_cores())
        found["DivShift"] = pl.concat(parts)["road"].to_numpy()

    peers = {"Shapely": with_geopandas.nearest_line, "SciPy": with_geopandas.nearest_vertex}
    peers |= {"Sedona": with_geopandas.nearest_by_sedona} if sedona else {}
    costs = {"DivShift": timed(ours)}
    for name, peer in peers.items():
        costs[name] = timed(lambda name=name, peer=peer: found.update({name: peer(path, points)}))
        off = np.abs(found[name] - found["DivShift"]) > 0.01 * found["DivShift"] + 0.1
        print(f"{name}: {off.mean():.1%} of its distances are over 1% off")
    compare(f"{len(points):,} points, {segments:,} segments", costs, len(points))


@app.command()
def thinning(millions: float, metres: float = 1000) -> None:
    """On one core, as in one task."""
    points = _points(millions)
    found = dict[str, pl.DataFrame]()
    sides = {"DivShift": lambda: thinned(points, "draw", metres), "SciPy": lambda: with_geopandas.thin(points, metres)}
    costs = {name: timed(lambda name=name, side=side: found.update({name: side()})) for name, side in sides.items()}
    assert found["DivShift"]["draw"].sort().equals(found["SciPy"]["draw"].sort())
    compare(f"{len(points):,} points, of which {len(found['SciPy']):,} are kept", costs, len(points))


def _points(millions: float) -> pl.DataFrame:
    path = inputs.dump(4.5, dense=True).parent / "dump/observations.csv.gz"
    rows = pl.read_csv(path, separator="\t", columns=["longitude", "latitude", "taxon_id"]).drop_nulls()
    rows = rows.head(round(millions * 1e6)).rename({"taxon_id": "species_id"}).sort("latitude", descending=True)
    return rows.with_columns(draw=np.random.default_rng(0).permutation(len(rows)))


def _write_roads(points: pl.DataFrame, segments: int) -> Path:
    """Synthetic, winding, and densest where the points are. Each segment is a feature of about 200 m."""
    random = np.random.default_rng(0)
    path = inputs.scratch("roads") / "roads.gpkg"
    starts = points.sample(segments // 50, with_replacement=True, seed=0).select("longitude", "latitude").to_numpy()
    starts += random.standard_t(2, starts.shape).clip(-100, 100) * 0.01
    headings = random.uniform(0, 7, (len(starts), 1)) + random.normal(0, 0.3, (len(starts), 51)).cumsum(axis=1)
    corners = starts[:, None] + 0.002 * np.stack([np.cos(headings), np.sin(headings)], axis=2).cumsum(axis=1)
    lines = shapely.linestrings(np.stack([corners[:, :-1], corners[:, 1:]], axis=2).reshape(-1, 2, 2))
    path.parent.mkdir()
    geopandas.GeoSeries(lines, crs=4326).to_crs(EQUAL_AREA).to_file(path)
    return path


if __name__ == "__main__":
    app()
