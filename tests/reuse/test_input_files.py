"""Changes every kind of input file in place, keeping its time, and checks that just what it decides is done again."""

import json
import os
import shutil

import numpy as np
import pytest
import rasterio.shutil
import safetensors.torch
import shapely
import timm
import torch

import divshift
from divshift import identity
from divshift.config_file import load_config
from divshift.io.files import locate
from divshift.jobs.building.inputs import check_inputs
from divshift.synthetic.layers import write_polygons
from tests.inputs import SMALL_RECIPE, TAXA, observation, photo, uuid_of, write_inputs, write_raster, write_table
from tests.months import changed

ZONES = {"west": shapely.box(-122, 36, -121, 37), "east": shapely.box(-121, 36, -120, 37)}
VECTOR_VRT = """<OGRVRTDataSource><OGRVRTLayer name="zones">
<SrcDataSource relativeToVRT="1">{}</SrcDataSource></OGRVRTLayer></OGRVRTDataSource>"""
LAYERS = """
layers.zone = { path = "outer.vrt", field = "zone" }
layers.shout = { path = "SHOUT.SHP", field = "zone" }
layers.nested.path = "nested.vrt"
layers."bio_*".path = "bio_*.tif"
layers.tiles.path = "tiles"
"""


def write_zones(path, order=("west", "east"), names=None):
    write_polygons(path.with_name("new.shp"), [ZONES[name] for name in order], "EPSG:4326", zone=names or list(order))
    for part in path.parent.glob("new.*"):
        part.replace(path.with_suffix(part.suffix.upper() if path.suffix.isupper() else part.suffix))


def write_flat(path, value):
    return write_raster(path, np.full((3, 3), value, "float32"))


@pytest.fixture
def folder(tmp_path):
    write_inputs(tmp_path, [observation("west"), observation("east", -120.5)], config=LAYERS)
    write_zones(tmp_path / "zones.shp")
    write_zones(tmp_path / "SHOUT.SHP")
    (tmp_path / "inner.vrt").write_text(VECTOR_VRT.format("zones.shp"))
    (tmp_path / "outer.vrt").write_text(VECTOR_VRT.format("inner.vrt"))
    (tmp_path / "tiles").mkdir()
    for name in ("deep.tif", "bio_1.tif", "tiles/a.tif"):
        write_flat(tmp_path / name, 1)
    rasterio.shutil.copy(tmp_path / "deep.tif", tmp_path / "middle.vrt", driver="VRT")
    (tmp_path / "nested.vrt").write_text((tmp_path / "middle.vrt").read_text().replace("deep.tif", "middle.vrt"))
    return tmp_path


def keeping_times(folder, change):
    times = {path: path.stat() for path in folder.rglob("*")}
    change(folder)
    for path, stat in times.items():
        os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))


def keys(folder, *changes):
    inputs = check_inputs(load_config(folder / "build.toml", changes))
    return inputs.scan_key, inputs.observations_key, inputs.contents


NODATA = '<PAMDataset><PAMRasterBand band="1"><NoDataValue>1</NoDataValue></PAMRasterBand></PAMDataset>'
OF_THE_SCAN = {
    "observations": lambda at: write_table(at / "dump/observations.csv.gz", [observation("other")]),
    "photos": lambda at: write_table(at / "dump/photos.csv.gz", [photo(9, "west")]),
    "taxa": lambda at: write_table(at / "dump/taxa.csv.gz", TAXA[:-1]),
    "observers": lambda at: write_table(at / "dump/observers.csv.gz", [{"observer_id": 1, "login": "a", "name": "b"}]),
    "regions": lambda at: write_polygons(
        at / "regions.gpkg", [ZONES["west"]] * 3, "EPSG:4326", iso_3166_2=["A", "B", "AK"]
    ),
}
OF_THE_LAYERS = {
    "a raster": lambda at: write_flat(at / "bio_1.tif", 2),
    "a raster's sidecar": lambda at: (at / "bio_1.tif.aux.xml").write_text(NODATA),
    "a nested VRT's source": lambda at: write_flat(at / "deep.tif", 2),
    "a new match of a *": lambda at: write_flat(at / "bio_2.tif", 1),
    "a new tile": lambda at: write_flat(at / "tiles/0.tif", 2),
    "a shapefile behind VRTs": lambda at: write_zones(at / "zones.shp", ("east", "west")),
    "an upper-case DBF": lambda at: write_zones(at / "SHOUT.SHP", names=["WEST", "EAST"]),
}


@pytest.mark.parametrize("kind", OF_THE_SCAN | OF_THE_LAYERS)
def test_a_changed_file_is_noticed(kind, folder):
    before = keys(folder)
    keeping_times(folder, (OF_THE_SCAN | OF_THE_LAYERS)[kind])
    assert [old != new for old, new in zip(before, keys(folder), strict=True)] == [kind in OF_THE_SCAN, True, True]


@pytest.mark.parametrize("name", ["export.csv", "taxa.csv"])
def test_a_changed_export_is_noticed(name, folder):
    header = "id,latitude,longitude,scientific_name,quality_grade,observed_on,positional_accuracy"
    (folder / "export.csv").write_text(f"{header}\n1,36.5,-121.5,Quercus alba,research,2020-06-01,10\n")
    (folder / "taxa.csv").write_text("taxon_id,ancestry,rank_level,name\n10,211194,10,Quercus alba\n")
    source = f"source.dump={folder}/export.csv", f"source.taxa={folder}/taxa.csv"
    before = keys(folder, *source)
    keeping_times(folder, lambda at: (at / name).write_text((at / name).read_text().replace("10", "11")))
    assert keys(folder, *source)[0] != before[0]


def test_files_that_are_moved_or_touched_are_the_same_files(folder, tmp_path_factory):
    moved = shutil.copytree(folder, tmp_path_factory.mktemp("moved") / "inputs", copy_function=shutil.copyfile)
    assert keys(moved)[:2] == keys(folder)[:2]


def test_a_remembered_digest_ends_with_the_next_write(tmp_path, monkeypatch):
    monkeypatch.setattr(identity, "SETTLED_SECONDS", -1)
    monkeypatch.setenv("DIVSHIFT_CACHE", str(tmp_path / "cache"))
    (tmp_path / "file").write_text("one")
    known = identity.contents([locate(tmp_path / "file")])
    assert len(list(tmp_path.glob("cache/contents/*"))) == 1
    born = (tmp_path / "file").stat().st_ctime_ns
    while (tmp_path / "file").stat().st_ctime_ns == born:
        keeping_times(tmp_path, lambda at: (at / "file").write_text("two"))
    assert identity.changed(known) == [str(tmp_path / "file")]


@pytest.mark.slow
def test_polygons_saved_in_another_order_keep_their_values(folder, cli, spark):
    for store, order in (("first", ("west", "east")), ("second", ("east", "west"))):
        write_zones(folder / "zones.shp", order)
        cli("build", folder / "build.toml", "--store", folder / store)
        zones = divshift.open(folder / store).frame("SELECT observation_uuid, zone FROM observations")
        assert dict(zones.rows()) == {uuid_of(name): name for name in ZONES}


def save_model(folder, seed):
    torch.manual_seed(seed)
    folder.mkdir(exist_ok=True)
    model = timm.create_model("test_resnet")
    safetensors.torch.save_file(model.state_dict(), folder / "model.safetensors")
    (folder / "config.json").write_text(
        json.dumps({"architecture": "test_resnet", "pretrained_cfg": model.pretrained_cfg})
    )


def run_name(printed):
    return printed.out.partition("(run ")[2][:16]


@pytest.mark.slow
def test_weights_count_by_their_contents(fresh, cli, tmp_path):
    def train(folder, seed):
        save_model(tmp_path / folder, seed)
        model = f"--set=training.model=local-dir:{tmp_path / folder}"
        return run_name(cli("train", "random", "--frozen", model, "--store", fresh))

    first = train("a", seed=0)
    assert train("b", seed=0) == first != train("a", seed=1)
    photos = divshift.open(fresh).release.config().source.photos
    photo_folder = next(locate(photos).glob("photos/*"))
    assert "weights have changed" in cli("predict", photo_folder, "--run", first, "--store", fresh, code=2).err


@pytest.mark.slow
def test_a_replaced_patch_raster_gives_new_patches_and_a_new_run(fresh, cli, tmp_path):
    options = [f"patches.rasters.a.path={tmp_path}/a.tif", "patches.size=8", "training.image_size=16"]
    options = ["--store", fresh, *(f"--set={each}" for each in options)]
    train, runs = ["train", "XX-02", "--recipe=patches", "--set=training.model=test_resnet.r160_in1k", *options], []
    for value in (1, 2):
        write_raster(tmp_path / "a.tif", np.full((9, 9), value, "float32"), west=-180, north=80, cell=10)
        assert "Run `divshift patches`" in cli(*train, "--set=training.pretrained=false", code=2).err
        assert "are packed. " in cli("patches", *options).out
        runs.append(run_name(cli(*train, "--set=training.pretrained=false")))
    assert len(set(runs)) == 2
    assert divshift.open(fresh).frame("SELECT count(DISTINCT recipe) FROM results").item() == 2


@pytest.mark.slow
def test_predictions_show_the_labels_of_the_release(world, embedded, cli, tmp_path):
    runs = [run_name(cli("train", "random", each, "--store", embedded)) for each in ("--frozen", "--recipe=frequency")]
    first = divshift.open(embedded)
    species = first.frame("SELECT min(species_id) FROM species").item()
    dump = changed(
        world.parent / "dump", tmp_path / "dump", observations=lambda rows: rows.with_columns(taxon_id=species)
    )
    cli("build", world, "--store", embedded, *(f"--set={each}" for each in (*SMALL_RECIPE, f"source.dump={dump}")))
    query = "SELECT count(DISTINCT species_id), count(*) - count(species_id) FROM predictions WHERE run IN ?"
    assert first.frame(query, [runs]).row(0) == (8, 0)
    assert divshift.open(embedded).frame(query, [runs]).row(0) == (1, 0)
