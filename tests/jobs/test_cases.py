"""The shared cases: inputs made after real files and bug reports, each with its right answer."""

import io

import numpy as np
import polars as pl
import pytest

import divshift
from tests.inputs import SHARED

CASES = sorted(path.parent.name for path in SHARED.glob("cases/*/right.csv")) or ["absent"]


@pytest.mark.parametrize("case", CASES)
def test_gives_its_right_answer(case, shared, cli, spark, tmp_path):
    folder = shared / "cases" / case
    cli("build", folder / "build.toml", "--store", tmp_path)
    printed = cli("sql", (folder / "query.sql").read_text(), "--format=csv", "--store", tmp_path).out
    ours, right = (pl.read_csv(each, infer_schema=False) for each in (io.StringIO(printed), folder / "right.csv"))
    assert ours.rows() == right.rows()


def test_a_dbf_in_another_encoding_names_the_key(shared, cli, spark, tmp_path):
    build = ["build", shared / "cases/dbf-wrong-cpg/build.toml", "--store", tmp_path]
    assert all(part in cli(*build, code=2).err for part in ("zones.shp", "layers.x.encoding"))
    cli(*build, "--set=layers.x.encoding=latin-1")
    assert "Nuevo León" in divshift.open(tmp_path).frame("SELECT x FROM observations")["x"]


def test_photos_are_upright_and_in_eight_bits(shared, cli, spark, tmp_path):
    cli("build", shared / "cases/photo-decoding/build.toml", "--store", tmp_path)
    cli("photos", "--store", tmp_path)
    photos = {photo_id: image for image, _, photo_id in divshift.open(tmp_path).dataset("random", transform=np.asarray)}
    assert (photos[11].shape, photos[12].mean()) == ((60, 90, 3), pytest.approx(100, abs=0.5))
