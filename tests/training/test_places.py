import shutil

import numpy as np
import polars as pl
import pytest
import rasterio
import torch
from pyproj import Geod, Transformer
from rasterio.warp import transform
from sklearn.ensemble import RandomForestClassifier

import divshift
from divshift.commands.places import species_range, with_covariates
from divshift.config import Split
from divshift.photos.patch_format import decode_patch
from divshift.query.partitions import OBSERVATION_NUMBER
from divshift.stats.challenges.geolifeclef import accuracies
from divshift.store import Store
from divshift.training.run import find_run
from divshift.training.trainer import Trainer
from divshift.udfs.building.splits import grid_cell
from tests.inputs import says, write_raster


def challenge_figures(store, recipe):
    query = "SELECT shifted FROM results WHERE metric LIKE 'glc%' AND recipe LIKE ? || '%' ORDER BY metric"
    return divshift.open(store).frame(query, [recipe]).to_series().to_numpy()


def packed(store, settings):
    rows = pl.read_parquet(f"{store}/cache/shards/*/patches-*/*/shards/*.parquet")
    query = f"SELECT {OBSERVATION_NUMBER} AS photo_id, observation_uuid FROM observations"
    index = divshift.open(store).frame(query)
    rows = rows.join(index, on="photo_id").filter(pl.col("image").bin.size() > 0)
    return {name: decode_patch(data, settings) for name, data in rows.select("observation_uuid", "image").rows()}


def test_the_official_grid(shared):
    rule = Split(seed=0, test=0, validation=0, by="cell", cell_km=5, grid="geolifeclef")

    def blocks(path):
        points = pl.read_csv(shared / "lifeclef" / path, separator=";")[:, 1:3]
        points.columns = ["latitude", "longitude"]
        return set(points.select(grid_cell(rule)).to_series())

    for country, count in (("fr", 744), ("us", 1524)):
        held_out = blocks(f"glc2020/occurrences_{country}_test.csv")
        assert len(held_out) == count
        assert not held_out & blocks(f"glc2022/observations/observations_{country}_train.csv")


@pytest.mark.slow
def test_covariates_beat_frequency_and_match_a_random_forest(pacific, cli, tmp_path):
    copy = shutil.copytree(pacific, tmp_path / "store")
    for recipe in ("frequency", "covariates"):
        cli("train", "spatial_blocks", "--recipe", recipe, "--store", copy)
    benchmark = divshift.open(copy)
    columns = ["longitude", "latitude", *benchmark.release.covariates]
    rows = benchmark.frame(f"""
        SELECT p.split, p.species_id, {", ".join(columns)}
        FROM partitions AS p JOIN observations USING (observation_uuid)
        WHERE name = 'spatial_blocks' ORDER BY photo_id
    """)
    train, test = rows.filter(split="train"), rows.filter(split="test")
    forests = []
    for leaf in (5, 20):
        forest = RandomForestClassifier(100, min_samples_leaf=leaf, random_state=0, n_jobs=2)
        scores = forest.fit(train.select(columns).to_numpy(), train["species_id"]).predict_proba(
            test.select(columns).to_numpy()
        )
        found = accuracies(test["species_id"].to_numpy(), np.tile(forest.classes_, (len(test), 1)), scores)
        forests.append((found.adaptive, found.top))
    ours, frequency = (challenge_figures(copy, recipe) for recipe in ("covariates", "frequency"))
    assert (ours > frequency + 0.1).all()
    assert (ours >= np.max(forests, axis=0)).all()


def test_the_challenges_own_files_go_from_build_to_submission(shared, cli, spark, tmp_path):
    data, store = shared / "lifeclef/glc2022", ["--store", tmp_path / "store"]
    (tmp_path / "rasters/bio_1").mkdir(parents=True)
    write_raster(tmp_path / "rasters/bio_1/bio_1_FR.tif", [[10.0]], west=-10, north=55, cell=25)
    write_raster(tmp_path / "rasters/bio_1/bio_1_USA.tif", [[20.0]], west=-130, north=60, cell=70)
    # Four of the sample's patches are of points that its tables lack.
    (tmp_path / "observations").symlink_to(data / "observations")
    more = "".join(f"\n{name};45;1" for name in (10561900, 10823364, 10561985, 22068100))
    (tmp_path / "occurrences_fr_more.csv").write_text("id;lat;lon" + more)
    config = f'extends = "geolifeclef"\nsource.dump = "."\npatches.folder = "{data}"\nlayers."*".path = "rasters/*"'
    (tmp_path / "glc.toml").write_text(config)
    cli("build", tmp_path / "glc.toml", *store, "--set=split.test=0.2", "--set=split.validation=0.1")
    benchmark = divshift.open(tmp_path / "store")
    counts = benchmark.frame(
        "SELECT region, bio_1, count(*), count(species_id) FROM observations GROUP BY ALL ORDER BY 1"
    )
    assert counts.rows() == [("FR", 10, 1030, 1000), ("US", 20, 1020, 1000)]

    real = sorted(data.glob("patches-*/*/*/*_altitude.tif"))
    assert says(cli("patches", *store, code=2).err, "2,041 of the 2,050 observations have no patch")
    cli("patches", *store, "--set=patches.max_blank=1")
    patches = packed(tmp_path / "store", benchmark.release.config().patches)
    assert len(patches) == len(real) == 9
    for path in real:
        with pytest.warns(rasterio.errors.NotGeoreferencedWarning), rasterio.open(path) as file:
            altitude = file.read(1)
        np.testing.assert_allclose(patches[path.name.split("_")[0]][5], altitude - altitude.mean(), atol=0.01)

    cli("train", "FR", "--recipe=patches", "--set=training.image_size=32", "--set=training.epochs=1", *store)
    cli("submission", tmp_path / "test.csv", "--run=FR", *store)
    assert pl.read_csv(tmp_path / "test.csv").shape == (50, 301)
    cli("submission", tmp_path / "own.csv", "--run=FR", "--partition=FR", *store)
    printed = cli("score", tmp_path / "own.csv", "--task=geolifeclef", "--partition=FR", *store).out
    adaptive, _, top = (float(line.split()[-1]) for line in printed.splitlines()[1:])
    assert [adaptive, top] == pytest.approx(challenge_figures(tmp_path / "store", "patches"), abs=1e-5)


@pytest.mark.slow
def test_a_cnn_learns_what_only_the_patches_show(cli, spark, tmp_path):
    """Synthetic patches in 2020's layout, whose land cover tells the species. The place tells nothing."""
    random = np.random.default_rng(0)
    rows = pl.DataFrame({"id": range(190, 990), "lat": random.uniform(44, 49, 800), "lon": random.uniform(0, 6, 800)})
    rows.with_columns(species_id=pl.col("id") % 4).write_csv(tmp_path / "occurrences_fr_train.csv", separator=";")
    for name in map(str, rows["id"]):
        folder, stack = (
            tmp_path / ("patches/fr", "patches_us/patches_us_01", "patches")[int(name) % 3] / name[-2:] / name[-4:-2],
            random.integers(0, 256, (32, 32, 5), np.uint8),
        )
        stack[..., 4] = np.where(random.random((32, 32)) < 0.5, int(name) % 4, stack[..., 4] % 8)
        folder.mkdir(parents=True, exist_ok=True)
        np.save(folder / name, stack)
        np.save(folder / f"{name}_alti", random.normal(300, 5, (32, 32)))
    config = """
        extends = "geolifeclef"
        source.dump = "."
        patches = { folder = ".", size = 32 }
        split = { test = 0.2, validation = 0.1 }
    """
    (tmp_path / "glc.toml").write_text(config)
    store = ["--store", tmp_path / "store"]
    cli("build", tmp_path / "glc.toml", *store)
    assert "Run `divshift patches`" in cli("train", "FR", "--recipe=patches", *store, code=2).err
    assert says(cli("patches", *store).out, "0 of them are blank")
    cli("train", "FR", "--recipe=patches", "--set=training.image_size=32", "--set=training.epochs=4", *store)
    cli("train", "FR", "--recipe=covariates", *store)
    query = "SELECT shifted FROM results WHERE metric = 'top1_obs' AND comparison = 'paper' ORDER BY recipe"
    covariates, patches = divshift.open(tmp_path / "store").frame(query).to_series()
    assert covariates < 0.4 < 0.9 < patches


def test_patches_are_cut_north_up_in_metres_from_any_projection(cli, store, tmp_path):
    copy = shutil.copytree(store, tmp_path / "store")
    down, across = np.indices((900, 900))
    grid = {"west": -3.5e6, "north": 5.5e6, "cell": 5000, "crs": "EPSG:5070"}
    write_raster(tmp_path / "slope.tif", (across + 2 * down).astype("float32"), **grid)
    write_raster(tmp_path / "cover.tif", ((across + down) % 2 * 10).astype("uint8"), **grid)
    rasters = f'{{slope.path = "{tmp_path}/slope.tif", cover = {{path = "{tmp_path}/cover.tif", classes = true}}}}'
    settings = [f"patches.rasters={rasters}", "patches.size=16", "patches.max_blank=1", "patches.metres=1000"]
    cli("patches", "--store", copy, *(f"--set={each}" for each in settings))
    benchmark = divshift.open(copy)
    patches = packed(copy, benchmark.release.config(settings).patches)
    points = benchmark.frame(
        "SELECT observation_uuid, longitude, latitude FROM observations WHERE latitude BETWEEN 35 AND 50"
    )
    for name, longitude, latitude in points.head(20).rows():
        cover, slope = patches[name]
        assert set(cover.ravel()) == {0, 10}
        north_east = Geod(ellps="WGS84").fwd(longitude, latitude, 45, 7500 * 2**0.5)[:2]
        x, y = Transformer.from_crs(4326, 5070, always_xy=True).transform(*north_east)
        assert slope[0, -1] == pytest.approx((x + 3.5e6) / 5000 - 0.5 + 2 * ((5.5e6 - y) / 5000 - 0.5), abs=0.02)


@pytest.mark.slow
def test_a_range_is_mapped_and_bias_pairs_apply_to_places(cli, store, tmp_path):
    copy = shutil.copytree(store, tmp_path / "store")
    pair = '--set=biases.sociopolitical.pairs=[["XX-01", "XX-02"]]'
    assert "sociopolitical bias" in cli("study", "sociopolitical", "--recipe=covariates", pair, "--store", copy).out
    cli("train", "random", "--recipe=covariates", "--store", copy)
    benchmark = divshift.open(copy)
    species, run = (
        benchmark.frame("SELECT min(species) FROM species").item(),
        benchmark.frame("SELECT max(run) FROM results WHERE train = 'random' AND recipe LIKE 'cov%'").item(),
    )
    cli("range", species.upper(), "--run", run, "--store", copy)
    cli("range", species, "--run", run, "--store", copy, "--cell-km=50")
    assert f"Predicted range of {species}" in next(copy.glob("reports/*/report.html")).read_text()
    south = "SELECT avg({}) FILTER (latitude < 42) > avg({}) FILTER (latitude > 50) FROM {}"
    observed = benchmark.frame(south.format(*[f"(species = '{species}')::INT"] * 2, "observations")).item()
    assert benchmark.frame(south.format("probability", "probability", "ranges")).item() == observed

    mapped = benchmark.frame("FROM ranges WHERE cell_km = 50")
    with rasterio.open(next(copy.glob("reports/*/ranges/*-50km.tif"))) as raster:
        assert raster.res == (50_000, 50_000)
        places = zip(*transform("EPSG:4326", raster.crs, mapped["longitude"], mapped["latitude"]), strict=True)
        assert np.allclose([each[0] for each in raster.sample(places)], mapped["probability"], equal_nan=True)
    trained = (
        "observations SEMI JOIN (FROM partitions WHERE name = 'random' AND split = 'train') USING (observation_uuid)"
    )
    least, most = benchmark.frame(f"SELECT min(bio_1), max(bio_1) FROM {trained}").row(0)
    with rasterio.open(benchmark.manifest["config"]["layers"]["bio_*"]["path"].replace("*", "1")) as raster:
        warmth = np.ma.concatenate(list(raster.sample(mapped.select("longitude", "latitude").rows(), masked=True)))
    is_new = ((warmth < least) | (warmth > most)).filled(False)
    assert 0 < is_new.sum() <= mapped["probability"].null_count() < len(mapped) * 0.8
    assert not mapped["probability"].filter(is_new).count()


@pytest.mark.slow
def test_a_range_is_the_models_softmax_even_where_it_would_not_list_the_species(cli, fresh, monkeypatch):
    cli("train", "random", "--recipe=covariates", "--store", fresh)
    benchmark = divshift.open(fresh)
    run = benchmark.frame("SELECT max(run) FROM results").item()
    label, species = benchmark.frame("SELECT species_id, species FROM species ORDER BY observations, 1").row(0)
    monkeypatch.setattr("divshift.training.run.TOP_CLASSES_AT_A_PLACE", 2)
    found = species_range(species, fresh, run, cell_km=50)
    cells = found.rows.drop_nulls("probability")

    release, config, task = find_run(Store(fresh), run, of_places=True)
    trainer = Trainer(release, config)
    model = trainer.trained(trainer.run_for(task)).model.eval()
    inputs = with_covariates(release, cells).select("longitude", "latitude", *release.covariates).cast(pl.Float32)
    with torch.no_grad():
        softmax = model((inputs.to_torch(), None)).softmax(dim=1).numpy()
    expected = softmax[:, trainer.run_for(task).classes.index_of(label)]
    assert ((softmax > expected[:, None]).sum(axis=1) >= 2).mean() > 0.5
    assert cells["probability"].to_numpy() == pytest.approx(expected, rel=1e-3)
    assert "out of date" not in found.report.read_text()

    stored = next(fresh.glob(f"ranges/*/{label}-{run}-50km.parquet"))
    is_likely = pl.col("probability") > pl.col("probability").median()
    pl.read_parquet(stored).with_columns(pl.col("probability") * is_likely).write_parquet(stored)
    cli("report", "--store", fresh)
    assert "This map is out of date" in found.report.read_text()
