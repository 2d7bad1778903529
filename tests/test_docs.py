"""Builds every config in the docs, in a folder of synthetic files with the names that they use."""

import re
import zipfile
from datetime import date
from pathlib import Path

import geopandas
import numpy as np
import polars as pl
import pytest
import rasterio.shutil
import shapely

from divshift import commands
from divshift.config_file import read_preset
from divshift.synthetic.dump import write_archive
from divshift.synthetic.layers import write_polygons
from tests.inputs import TAXA, observation, write_inputs, write_raster, write_table

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[1]
SNIPPETS = {
    f"{page.stem}-{number}": snippet
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
    for number, snippet in enumerate(re.findall(r"```toml\n(.*?)```", page.read_text(), re.S))
}
RASTERS = ["wc2.1_30s_bio_12", "land_cover"]
FOOTPRINTS = {2020: 1, 2021: 2, 2022: 3}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("docs")
    rows = [observation(n, taxon_id=(10, 7)[n % 2], observed_on=date(2020 + n % 3, 6, 1)) for n in range(40)]
    write_inputs(folder, [row | {"longitude": -121.5 + (row["taxon_id"] == 7)} for row in rows])
    moths = [{"taxon_id": 47157, "ancestry": "1", "rank_level": 40, "name": "Lepidoptera"}]
    moths += [{"taxon_id": 7, "ancestry": "1/47157", "rank_level": 10, "name": "Agrotis infusa"}]
    write_table(folder / "dump/taxa.csv.gz", TAXA + moths)
    write_archive(folder / "dump", folder / "inaturalist-open-data-20261127.tar.gz")

    export = pl.DataFrame(rows).select("latitude", "longitude", "observed_on", "quality_grade", id=pl.int_range(40))
    export = export.with_columns(scientific_name=pl.lit("Quercus alba"), iconic_taxon_name=pl.lit("Plantae"))
    export.write_csv(folder / "observations.csv")
    with zipfile.ZipFile(folder / "observations-123456.csv.zip", "w") as archive:
        archive.write(folder / "observations.csv", "observations-123456.csv")
    export.rename({"latitude": "Y", "longitude": "X", "scientific_name": "Latin name"}).write_csv(folder / "survey.csv")

    for name in ("layers", "srtm", "glc/rasters/bio_1"):
        (folder / name).mkdir(parents=True)
    codes = [*read_preset("nawc")["regions"]["keep"], "AU-NSW", "AU-QLD", "AU-VIC"]
    boxes = [shapely.box(-122, 36, -121, 37)] * 11 + [shapely.box(-121, 36, -120, 37)] * 3
    write_polygons(folder / "layers/ne_10m_admin_1_states_provinces.shp", boxes, "EPSG:4326", iso_3166_2=codes)
    write_polygons(folder / "layers/NA_CEC_Eco_Level3.shp", boxes[:1], "EPSG:4326", NA_L2CODE=["11.1"])
    geopandas.GeoSeries([boxes[0].boundary], crs=4326).to_file(folder / "layers/roads.gpkg")
    for name in (*(f"layers/{each}" for each in RASTERS), "nlcd", "srtm/N36", "glc/rasters/bio_1/bio_1_USA"):
        write_raster(folder / f"{name}.tif", np.ones((3, 3), "uint8"))
    for year, footprint in FOOTPRINTS.items():
        write_raster(folder / f"layers/hfp{year}.tif", np.full((3, 3), footprint, "uint8"))
    with (
        rasterio.open(folder / "nlcd.tif") as one,
        rasterio.open(folder / "naip.tif", "w", **one.profile | {"count": 4}) as four,
    ):
        four.write(np.full((4, 3, 3), 255, "uint8"))
    rasterio.shutil.copy(folder / "naip.tif", folder / "naip.vrt", driver="VRT")
    challenge = export.select("id", lat="latitude", lon="longitude", species_id=0)
    challenge.write_csv(folder / "glc/occurrences_us_train.csv", separator=";")
    return folder


@pytest.mark.parametrize("name", SNIPPETS)
def test_each_snippet_builds(name, folder, spark, tmp_path):
    (config := folder / f"{name}.toml").write_text(SNIPPETS[name])
    release = commands.build(config, tmp_path)
    assert release.manifest["rows"]["observations"] >= 20
    assert not any(release.manifest["layers"].values())
    if "{year}" in SNIPPETS[name]:
        by_year = commands.sql("SELECT DISTINCT year, footprint FROM observations", tmp_path).to_pylist()
        assert {row["year"]: row["footprint"] for row in by_year} == FOOTPRINTS
    if "patches.rasters" in SNIPPETS[name]:
        counts = commands.patches(tmp_path)
        assert (counts["photos"], counts["empty"]) == (40, 0)
