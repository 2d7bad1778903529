import shutil
from pathlib import Path

import pytest
import shapely

import divshift
from divshift.config_file import load_config
from divshift.synthetic.dump import write_archive
from divshift.synthetic.layers import write_polygons
from tests.inputs import SMALL_RECIPE, TAXA, assert_same_tables, observation, write_inputs, write_raster, write_table

RECIPE = [f"--set={override}" for override in SMALL_RECIPE]


@pytest.mark.slow
def test_an_archive_gives_the_same_tables(world, store, cli, tmp_path):
    """test_splits.py has its members in another order."""
    archive = tmp_path / "inaturalist-open-data-20261127.tar.gz"
    write_archive(world.parent / "dump", archive, ["photos", "taxa", "observers", "observations"])
    cli("build", world, "--store", tmp_path / "store", "--set", f"source.dump={archive}")
    assert_same_tables(store, tmp_path / "store")


def test_building_the_same_again_does_nothing(world, fresh, cli):
    before = divshift.open(fresh).release.name
    assert "Nothing has changed" in cli("build", world, "--store", fresh, *RECIPE).err
    assert divshift.open(fresh).release.store.release_names() == [before]


def test_a_new_partition_needs_no_scan(world, store, cli, tmp_path):
    copy = shutil.copytree(store, tmp_path / "store")
    assert "Scanning" not in cli("build", world, "--store", copy, "--set=partitions.weekend.where=weekday >= 6").err
    query = """
        SELECT DISTINCT dayname(observed_on) FROM partitions JOIN observations USING (observation_uuid)
        WHERE name = 'weekend'
    """
    assert sorted(divshift.open(copy).frame(query).to_series()) == ["Saturday", "Sunday"]


@pytest.mark.slow
def test_the_manuals_example_of_another_question_builds(cli, spark, tmp_path):
    config = write_inputs(
        tmp_path, [observation(n, 150, -33, taxon_id=7, observed_on=f"2020-06-{n + 1:02}") for n in range(7)]
    )
    taxa = [(47157, "48460/1", 40, "Lepidoptera"), (7, "48460/1/47157", 10, "Papilio aegeus")]
    write_table(tmp_path / "dump/taxa.csv.gz", [dict(zip(TAXA[0], taxon, strict=True)) for taxon in taxa])
    write_archive(tmp_path / "dump", tmp_path / "inaturalist-open-data-20261127.tar.gz")
    (tmp_path / "layers").mkdir()
    states = [shapely.box(141, south, 154, south + 5) for south in (-35, -30, -40)]
    names = ["AU-NSW", "AU-QLD", "AU-VIC"]
    write_polygons(tmp_path / "layers/ne_10m_admin_1_states_provinces.shp", states, "EPSG:4326", iso_3166_2=names)
    write_raster(tmp_path / "layers/wc2.1_30s_bio_12.tif", [[1000.0]], west=140, north=-20, cell=20)
    manual = (Path(__file__).parents[2] / "docs/your-own.md").read_text()
    config.write_text(manual.split("```toml")[1].split("```")[0])
    few = ["--set=filters.min_observations=1", "--set=filters.min_years=1"]
    cli("build", config, "--store", tmp_path / "store", *few)
    sizes = divshift.open(tmp_path / "store").manifest["partitions"]
    assert [sizes[name] for name in ("weekend", "workday", "wet", "dry", "AU-NSW")] == [2, 5, 7, 0, 7]
    assert "climate" in cli("study", "--labels-only", "--store", tmp_path / "store").out


@pytest.mark.slow
def test_a_layer_may_be_named_by_a_number_a_keyword_or_a_word_that_the_join_could_want(cli, spark, tmp_path):
    config = write_inputs(tmp_path, [observation("one")], config='layers."*".path = "more/*.tif"')
    (tmp_path / "more").mkdir()
    for name in ("2019", "order"):
        write_raster(tmp_path / f"more/{name}.tif", [[1.5]], cell=5)
    store = ["--store", tmp_path / "store"]
    names = ["zone", "north", "wkb", "feature", "len"]
    regions = load_config(config).regions
    polygons = [f"--set=layers.{name}.{key}={getattr(regions, key)}" for name in names for key in ("path", "field")]
    cli("build", config, *polygons, *store)
    benchmark = divshift.open(tmp_path / "store")
    region, *values = benchmark.frame(f"SELECT region, {', '.join(names)} FROM observations").row(0)
    assert values == [region] * len(names)
    assert "layer_nulls" in cli("sql", "SHOW TABLES", *store).out
    cli("report", *store)
    session = spark.newSession()
    benchmark.register(session, "odd_")
    assert tuple(session.sql("SELECT max(`2019`), max(`order`) FROM odd_layer_nulls").first()) == (0, 0)
