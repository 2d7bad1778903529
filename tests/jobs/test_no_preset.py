"""Configs that name neither a preset nor regions."""

import numpy as np
import polars as pl
import pytest
from pyproj import Geod

import divshift
from divshift import commands
from divshift.config_file import load_config
from divshift.errors import InputError
from tests.inputs import observation, write_inputs


@pytest.mark.slow
def test_every_record_with_a_place_is_kept_and_can_be_thinned(spark, cli, tmp_path):
    odd = [
        observation("far", 180, -89, positional_accuracy=None, quality_grade="casual"),
        observation("unknown", taxon_id=None, observed_on=None, positional_accuracy=90_000),
        observation("puma", taxon_id=99),
        observation("nowhere", None, None),
    ]
    rows = [*odd, *(observation(n, -121.5 + n * 1e-4, observer_id=n) for n in range(60))]
    write_inputs(tmp_path, [row | {"Anomaly Score": "0.5"} for row in rows])
    (tmp_path / "own.toml").write_text('source = { dump = "dump", keep = ["anomaly score"] }')
    thin = 'partitions.apart={where = "anomaly_score = 0.5", sampler = {name = "thin", metres = 100}}'
    cli("build", tmp_path / "own.toml", "--store", tmp_path / "store", f"--set={thin}")
    benchmark = divshift.open(tmp_path / "store")
    funnel = benchmark.frame("SELECT reason, observations FROM funnel WHERE observations > 0")
    assert dict(funnel.rows()) == {"no_coordinates": 1, "kept": 63}
    assert benchmark.manifest["rows"]["photos"] == 63
    apart = benchmark.frame(
        "FROM observations SEMI JOIN (FROM partitions WHERE name = 'apart') USING (observation_uuid)"
    )
    apart = apart.sort("longitude")
    oaks = apart.filter(species_id=10)["longitude"].to_numpy()
    gaps = np.array(Geod(ellps="WGS84").line_lengths(oaks, np.full(len(oaks), 36.5)))
    assert ((gaps >= 100) & (gaps < 210)).all()
    assert (len(oaks) >= 3, len(apart.filter(pl.col("species_id") == 99))) == (True, 1)

    printed = cli("build", tmp_path / "own.toml", "--store", tmp_path / "store", "--set=filters.taxon=2111940").out
    assert 'dropped as other_taxon. filters.taxon = "Life" lifts that rule.' in printed


def test_a_config_with_its_own_partitions_gets_no_others(tmp_path):
    (tmp_path / "own.toml").write_text('source.dump = "dump"\npartitions.high.where = "latitude > 40"')
    config = load_config(tmp_path / "own.toml")
    assert (list(config.partitions), config.biases, config.events) == (["high"], {}, {})


def test_a_slip_in_a_region_is_found_once_the_regions_are_read(tmp_path):
    write_inputs(tmp_path, [observation(0)])
    config = """
        source.dump = "dump"
        regions = { path = "regions.gpkg", field = "iso_3166_2" }
        biases.own.pairs = [["A", "IDAHOO"]]
    """
    (tmp_path / "own.toml").write_text(config)
    with pytest.raises(InputError, match="Did you mean IDAHO"):
        commands.build(tmp_path / "own.toml", tmp_path / "store")
