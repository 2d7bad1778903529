"""Tiny synthetic inputs whose right answers can be worked out by eye."""

import gzip
import re
import uuid
from pathlib import Path

import numpy as np
import rasterio
import shapely
from rasterio.transform import from_origin

import divshift
from divshift.synthetic.layers import write_polygons

SHARED = Path(__file__).parents[2] / "shared" / "data"
SMALL_RECIPE = ["training.image_size=32", "training.epochs=1", "training.learning_rate=0.02"]
NO_REMEDIES = "--set=study.remedies=[]"
RELEASE_TABLES = ("observations", "photos", "species", "partitions", "funnel")

TAXA = [
    {"taxon_id": 211194, "ancestry": "48460/47126", "rank_level": 60, "name": "Tracheophyta"},
    {"taxon_id": 30, "ancestry": "48460/47126/211194", "rank_level": 30, "name": "Fagaceae"},
    {"taxon_id": 20, "ancestry": "48460/47126/211194/30", "rank_level": 20, "name": "Quercus"},
    {"taxon_id": 10, "ancestry": "48460/47126/211194/30/20", "rank_level": 10, "name": "Quercus alba"},
    {"taxon_id": 11, "ancestry": "48460/47126/211194/30/20", "rank_level": 10, "name": 'Quercus "Bob\'s"'},
    {"taxon_id": 5, "ancestry": "48460/47126/211194/30/20/10", "rank_level": 5, "name": "Quercus alba minor"},
    {"taxon_id": 99, "ancestry": "48460/1/2111940", "rank_level": 10, "name": "Puma concolor"},
]
CONFIG = """
extends = "nawc"
source.dump = "dump"
filters = { min_observations = 1, min_years = 1 }
regions = { path = "regions.gpkg", keep = ["A", "B", "AK"] }
layers.hfi.path = "hfi.tif"
"""


def uuid_of(name):
    return str(uuid.uuid5(uuid.NAMESPACE_URL, str(name)))


def observation(name, longitude=-121.5, latitude=36.5, **changes):
    usual = {"observer_id": 1, "latitude": latitude, "longitude": longitude, "positional_accuracy": 10}
    usual |= {"taxon_id": 10, "quality_grade": "research", "observed_on": "2020-06-01"}
    return {"observation_uuid": uuid_of(name)} | usual | changes


def photo(photo_id, name, **changes):
    usual = {"observer_id": 1, "extension": "jpg", "license": "CC0"}
    return {"photo_id": photo_id, "observation_uuid": uuid_of(name)} | usual | changes


def write_table(path, rows):
    lines = [rows[0].keys(), *(("" if value is None else str(value) for value in row.values()) for row in rows)]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(gzip.compress("".join("\t".join(line) + "\n" for line in lines).encode()))


def write_raster(path, values, west=-123, north=38, cell=1, crs="EPSG:4326", **profile):
    values = np.asarray(values)
    shape = {"height": values.shape[0], "width": values.shape[1], "count": 1, "dtype": values.dtype}
    with rasterio.open(path, "w", crs=crs, transform=from_origin(west, north, cell, cell), **shape, **profile) as file:
        file.write(values, 1)
    return path


def write_inputs(folder, observations, photos=None, config=""):
    """A is -122..-121 and B is -121..-120, both at 36..37. East of them is IDAHO, which is not kept."""
    write_table(folder / "dump/observations.csv.gz", observations)
    photos = photos or [photo(n, "", observation_uuid=row["observation_uuid"]) for n, row in enumerate(observations)]
    write_table(folder / "dump/photos.csv.gz", photos)
    write_table(folder / "dump/taxa.csv.gz", TAXA)
    write_table(folder / "dump/observers.csv.gz", [{"observer_id": 1, "login": "synthetic1", "name": None}])
    boxes = [(-121, 36, -120, 37), (-122, 36, -121, 37), (-120, 36, -119, 37), (179, 51, 180, 52), (-179, 51, -178, 52)]
    polygons = [shapely.box(*box) for box in boxes]
    write_polygons(folder / "regions.gpkg", polygons, "EPSG:4326", iso_3166_2=["B", "A", "IDAHO", "AK", "AK"])
    write_raster(folder / "hfi.tif", np.array([[1, 2, 3], [4, 5, np.nan], [7, -9, 9]], "float32"), nodata=-9)
    (folder / "build.toml").write_text(CONFIG + config)
    return folder / "build.toml"


def tables_of(store, release=None):
    benchmark = divshift.open(store, release)
    return {
        table: benchmark.frame(f"SELECT COLUMNS(lambda c: c != 'geometry') FROM {table} ORDER BY ALL")
        for table in RELEASE_TABLES
    }


def assert_same_tables(first, second):
    ours, theirs = tables_of(first), tables_of(second)
    assert [table for table in ours if not ours[table].equals(theirs[table])] == []


def says(text, words):
    """Like `in`, but a number must be whole: "1,500 tried" does not say "0 tried"."""
    return re.search(rf"(?<![\d,.]){re.escape(words)}(?![,.]?\d)", text) is not None


def snapshot(folder):
    def of_jobs(path):
        return path.relative_to(folder).parts[0] in ("jobs", "logs", "leases")

    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*") if not of_jobs(path)}


def streamed(benchmark):
    from divshift.training.data.stream import PhotoStream

    stream = PhotoStream(benchmark.release, benchmark.release.config(["training.reader=arrow"]))
    return dict(stream.plan(stream.index).read())
