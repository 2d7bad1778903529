"""The shared cases: inputs made after real files and bug reports, each with its right answer."""

import io

import duckdb
import numpy as np
import polars as pl
import pytest

import divshift
from divshift.config_file import load_config
from divshift.photos import images
from tests.inputs import SHARED
from tests.scanning import scan

# These ask only what a reader makes of a file.
OF_READERS = ["dwc-no-gbifid", "gbif-dates", "gbif-not-wild", "spocc-export", "unzipped-export", "windows-1252"]
CASES = sorted({path.parent.name for path in SHARED.glob("cases/*/right.csv")} - {*OF_READERS}) or ["absent"]
PORTALS = sorted(path.parent.name for path in SHARED.glob("portals/*/right.csv")) or ["absent"]


def rows_of(text):
    return pl.read_csv(io.StringIO(text), infer_schema=False).rows()


@pytest.mark.parametrize("case", OF_READERS)
def test_a_reader_gives_its_right_answer(case, shared, tmp_path):
    folder = shared / "cases" / case
    config = load_config(folder / "build.toml")
    settings = [f"filters.taxon={config.filters.taxon}", "filters.keep_blank_accuracy=false"]
    observations, _ = scan(config.source.dump, tmp_path, *settings, grade=config.source.grade)
    answer = duckdb.connect().register("observations", observations).sql((folder / "query.sql").read_text()).pl()
    assert rows_of(answer.write_csv()) == rows_of((folder / "right.csv").read_text())


@pytest.mark.parametrize("case", PORTALS)
def test_a_portals_file_gives_its_right_answer(case, shared, tmp_path):
    folder = shared / "portals" / case
    source = load_config(folder / "build.toml").source
    settings = [f'source.columns."{title}"={field}' for title, field in source.columns.items()]
    rows, _ = scan(source.dump, tmp_path, "filters.max_accuracy_m=inf", *settings)
    day = pl.col("observed_on")
    observations = rows.unique("observation_uuid").with_columns(year=day.dt.year(), weekday=day.dt.weekday())
    answer = duckdb.connect().register("observations", observations).sql((folder / "query.sql").read_text()).pl()
    assert rows_of(answer.write_csv()) == rows_of((folder / "right.csv").read_text())


def test_a_phones_photo_decodes(shared):
    assert images.decode((shared / "portals/heic-photos/photos/IMG_0001.HEIC").read_bytes()).shape == (60, 90, 3)


@pytest.mark.parametrize("case", CASES)
@pytest.mark.slow
def test_gives_its_right_answer(case, shared, cli, spark, tmp_path):
    folder = shared / "cases" / case
    cli("build", folder / "build.toml", "--store", tmp_path)
    printed = cli("sql", (folder / "query.sql").read_text(), "--format=csv", "--store", tmp_path).out
    assert rows_of(printed) == rows_of((folder / "right.csv").read_text())


@pytest.mark.slow
def test_a_dbf_in_another_encoding_names_the_key(shared, cli, spark, tmp_path):
    build = ["build", shared / "cases/dbf-wrong-cpg/build.toml", "--store", tmp_path]
    assert all(part in cli(*build, code=2).err for part in ("zones.shp", "layers.x.encoding"))
    cli(*build, "--set=layers.x.encoding=latin-1")
    assert "Nuevo León" in divshift.open(tmp_path).frame("SELECT x FROM observations")["x"]


@pytest.mark.slow
def test_photos_are_upright_and_in_eight_bits(shared, cli, spark, tmp_path):
    cli("build", shared / "cases/photo-decoding/build.toml", "--store", tmp_path)
    cli("photos", "--store", tmp_path)
    photos = {photo_id: image for image, _, photo_id in divshift.open(tmp_path).dataset("random", transform=np.asarray)}
    assert (photos[11].shape, photos[12].mean()) == ((60, 90, 3), pytest.approx(100, abs=0.5))
