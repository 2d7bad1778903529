"""Synthetic snapshots in GBIF's layout, in a public bucket on loopback."""

import duckdb
import numpy as np
import polars as pl
import pytest
import shapely

import divshift
from divshift.io import files
from divshift.synthetic import gbif
from divshift.udfs.sources.exports.tables.parquet_file import open_parquet
from tests.servers import GBIF_BUCKET

SNAPSHOTS = f"s3://{GBIF_BUCKET}/occurrence"


@pytest.mark.slow
def test_a_snapshot_is_audited_in_place_and_the_next_is_followed(s3, cli, tmp_path, monkeypatch):
    def publish(month, rows):
        gbif.write_snapshot(tmp_path / month, rows, in_park=0.1)
        s3.client.put(str(tmp_path / month), f"{SNAPSHOTS}/{month}", recursive=True)

    def in_park(month):
        west, south, east, north = gbif.PARK
        return duckdb.sql(f"""
            SELECT gbifid::BIGINT FROM read_parquet('{tmp_path}/{month}/occurrence.parquet/*[1-9]')
            WHERE decimallongitude BETWEEN {west} AND {east} AND decimallatitude BETWEEN {south} AND {north}
                AND issue IS DISTINCT FROM ['ZERO_COORDINATE'] ORDER BY 1
        """).fetchall()

    monkeypatch.setattr(gbif, "ROWS_A_PART", 2000)
    s3.client.mkdir(GBIF_BUCKET)
    publish("2026-11-01", 6000)
    assert files.locate(SNAPSHOTS).fs.anon
    (park := tmp_path / "park.geojson").write_text(shapely.to_geojson(shapely.box(*gbif.PARK)))
    store = tmp_path / "store"
    kept = "SELECT gbif_id FROM observations ORDER BY 1"

    cli("audit", f"{SNAPSHOTS}/2026-11-01", "--boundary", park, "--store", store)
    first = divshift.open(store)
    assert first.frame(kept).rows() == in_park("2026-11-01")
    assert first.frame("SELECT sum(observations) FROM funnel").item() == 6000
    for document in (first.release.document("card"), first.release.report / "report.html"):
        assert "Synthetic records" in document.read_text()

    publish("2026-12-01", 8000)
    cli("refresh", next(store.glob("*.toml")), "--store", store, f"--set=source.dump={SNAPSHOTS}/*")
    assert divshift.open(store).frame(kept).rows() == in_park("2026-12-01")
    assert "2026-12-01" in divshift.open(store).manifest["source_citation"]


def test_only_the_needed_chunks_of_an_object_are_fetched(s3, tmp_path):
    rows = pl.DataFrame({"a": range(3000), "unused": np.random.default_rng(0).random(3000)}).with_columns(
        b=pl.concat_list("a")
    )
    rows.write_parquet(tmp_path / "a.parquet", row_group_size=1000)
    s3.client.put(str(tmp_path / "a.parquet"), "bucket/chunks.parquet")
    size = (tmp_path / "a.parquet").stat().st_size
    with open_parquet(files.locate("s3://bucket/chunks.parquet"), size) as file:
        assert file.scan(range(1, 2), ["a", "b"], pl.Series([5, 7])).select("a", "b").collect().rows() == [
            (1005, [1005]),
            (1007, [1007]),
        ]
        assert np.count_nonzero(np.fromfile(file.on_disk, np.uint8)) < size / 3
