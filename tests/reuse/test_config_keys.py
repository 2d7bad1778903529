"""Changes every config key in turn, and checks that just what depends on it gets a new name."""

import re
import shutil
from typing import get_args

import pytest
from pydantic import BaseModel

import divshift
from divshift.config import Config
from divshift.config_file import load_config
from divshift.identity import Decides, settings
from divshift.jobs.building.inputs import check_inputs
from divshift.query.partitions import TEST, Partitions
from divshift.stats.results import ResultsName
from divshift.stats.task import Task
from divshift.training.trainer import Trainer
from tests.inputs import SMALL_RECIPE

BUILT = ("scan", "observations", "tables", "release")
SCAN, OBSERVATIONS, TABLES, RELEASE = (set(BUILT[first:]) for first in range(4))
RESULTS = RELEASE | {"results", "open set"}
RUNS = RESULTS | {"run", "frozen run"}
EMBEDDINGS = RUNS | {"embeddings"}
PATCHES = RELEASE | {"patches"}
AUDIT = RELEASE | {"audit"}
SAMPLER = "partitions.inat2021_mini.sampler"

CHANGES = {
    "source.max_malformed=0.5": SCAN,
    "source.grade=research": SCAN,
    **dict.fromkeys(["source.portal=gbif", "source.table=a", "source.crs=EPSG:4267", "source.hemispheres=NW"], SCAN),
    "source.max_change=0.5": RELEASE,
    "source.encoding=cp1252": SCAN,
    "source.columns.Y=latitude": SCAN,
    "regions.encoding=latin-1": SCAN,
    "layers.l2_ecoregion.encoding=latin-1": OBSERVATIONS,
    "patches.max_blank=1": RELEASE,
    "source.date_order=dmy": SCAN,
    'filters.grades=["research"]': SCAN,
    "filters.max_accuracy_m=50": SCAN,
    "filters.keep_blank_accuracy=true": SCAN,
    "filters.years=[2020]": SCAN,
    "filters.taxon=47126": SCAN,
    "regions.field=ISO_3166_2": SCAN,
    "regions.table=regions": SCAN,
    "regions.crs=EPSG:4269": SCAN,
    "regions.snap_m=10": SCAN,
    'regions.keep=["XX-01", "XX-02", "XX-03", "XX-01"]': SCAN,
    "filters.min_observations=3": OBSERVATIONS,
    "filters.min_years=1": OBSERVATIONS,
    'filters.licenses=["CC0"]': OBSERVATIONS,
    "layers.l2_ecoregion.field=NA_L3CODE": OBSERVATIONS,
    "layers.l2_ecoregion.table=ecoregions": OBSERVATIONS,
    "layers.l2_ecoregion.band=2": OBSERVATIONS,
    "layers.l2_ecoregion.snap_m=10": OBSERVATIONS,
    "layers.hfi.crs=EPSG:3857": OBSERVATIONS,
    "layers.hfi.kind=raster": OBSERVATIONS,
    "layers.hfi.nodata=[3]": OBSERVATIONS,
    "events.eclipse=[[2020-01-01, 2020-01-02]]": OBSERVATIONS,
    **dict.fromkeys(["split.seed=1", "split.test=0.3", "split.validation=0.3", "split.by=cell"], OBSERVATIONS),
    **dict.fromkeys(["split.cell_km=9", "split.grid=geolifeclef"], OBSERVATIONS),
    **dict.fromkeys(["partitions.casual.where=year > 0", 'partitions."in_*".each=year'], TABLES),
    'partitions.random.sampler={name = "cap", train = 5}': TABLES,
    **{f"{SAMPLER}.{key}=7": TABLES for key in ("test", "min_test_observers", "min_other", "max_other")},
    **{f"{SAMPLER}.{key}=7": TABLES for key in ("validation", "train")},
    f"{SAMPLER}.test_dates=[2020-01-01, 2021-01-01]": TABLES,
    "partitions.imagenet.sampler.min_observations=7": TABLES,
    "partitions.spatial_blocks.sampler.cell_km=7": TABLES,
    "partitions.spatial_blocks.sampler.grid=geolifeclef": TABLES,
    # A release keeps its whole config, so these make a new one that shares the old one's tables and shards.
    **dict.fromkeys(["source.photos=/elsewhere", "source.max_shrink=0.5", "source.synthetic=false"], RELEASE),
    **dict.fromkeys(["photos.max_failing=1", "about.creator=A herbarium", "about.url=https://example.org"], RELEASE),
    **{f"photos.{key}=7": RELEASE for key in ("connections", "max_per_second", "max_per_second_on_hosts")},
    **{f"photos.{key}=7": RELEASE for key in ("timeout_s", "attempts", "max_megabytes", "max_megapixels")},
    **dict.fromkeys(["photos.shard_megabytes=7", 'photos.hosts=["localhost"]', "recipes.mine.epochs=7"], RELEASE),
    **dict.fromkeys(["training.reader=arrow", "training.device=cpu", "training.compile=false"], RELEASE),
    **dict.fromkeys(["study.seeds=2", "study.remedies=[]"], RELEASE),
    **dict.fromkeys(["patches.size=64", "patches.metres=7", "patches.rasters.a.bands=[2]"], PATCHES),
    **dict.fromkeys(["patches.rasters.a.classes=true", "patches.rasters.a.relative=true"], PATCHES),
    **dict.fromkeys(["patches.rasters.a.crs=EPSG:3857", "patches.rasters.a.nodata=[1]"], PATCHES),
    **dict.fromkeys(["photos.size=medium", "training.model=resnet50.tv_in1k"], EMBEDDINGS),
    **dict.fromkeys(["training.pretrained=false", "training.image_size=64", "training.crop_share=1"], EMBEDDINGS),
    "training.rank=genus": RUNS,
    "training.seed=1": RELEASE | {"run", "frozen run"},
    **dict.fromkeys(["training.epochs=7", "training.batch_size=7", "training.learning_rate=1"], RESULTS | {"run"}),
    **dict.fromkeys(["training.frozen=true", "training.inputs=covariates"], RESULTS | {"run"}),
    **dict.fromkeys(["training.head_epochs=7", "training.head_learning_rate=1"], RELEASE | {"frozen run"}),
    **{f"study.min_{key}=7": RESULTS for key in ("train_photos", "test_photos", "shared_species", "observers")},
    **{f"study.{key}=7": RESULTS for key in ("rare_under", "frequent_over", "twin_m")},
    **dict.fromkeys(["study.land_use_layer=hfi", "study.ecoregion_layer=hfi", "study.top=[2]"], RESULTS),
    **dict.fromkeys(["study.leave_out_learnt=false", "layers.land_use.water=[3]"], RESULTS),
    **dict.fromkeys(
        ['biases.spatial.pairs=[["modified", "casual"]]', "biases.spatial.reference=same_test_set"], RESULTS
    ),
    "recipes.covariates.epochs=7": RESULTS,
    **dict.fromkeys(["study.keep_known=0.5", "study.unknown_share=0.5"], RELEASE | {"open set"}),
    'source.keep=["anomaly_score"]': SCAN,
    **dict.fromkeys(["layers.hfi.buffer_m=30000", "layers.hfi.classes=false"], OBSERVATIONS),
    "layers.near={path = '{folder}/layers/regions.shp', distance = true}": OBSERVATIONS | RESULTS,
    'partitions.random.sampler={name = "thin", metres = 5}': TABLES,
    **dict.fromkeys(["study.thin_m=7", "study.logit_tau=1", "study.group_by=year"], RESULTS),
    **dict.fromkeys(["training.optimiser=adamw", "training.weight_decay=0.1"], RESULTS | {"run"}),
    **dict.fromkeys(["training.schedule=cosine", 'training.augmentation=["flip"]'], RESULTS | {"run"}),
    **dict.fromkeys(["audit.cell_km=7", "audit.points=7000", "audit.climate=[]", "audit.gaps=7"], AUDIT),
    "layers.land_use.labels.3=Forest": AUDIT,
    "spark.driver.memory=1g": set(),
}
# A file counts by its contents, which test_input_files.py changes.
NOT_WALKED = {"source.dump", "source.taxa", "regions.path", "patches.folder", "patches.rasters.path"}


def keys_of(section, prefix=""):
    """Every key, without the names that users give to entries."""

    def sections(kind):
        is_section = isinstance(kind, type) and issubclass(kind, BaseModel)
        return [kind] if is_section else [inner for each in get_args(kind) for inner in sections(each)]

    for name, field in section.model_fields.items():
        inner = sections(field.annotation)
        yield from (key for each in inner for key in keys_of(each, f"{prefix}{name}.")) if inner else [prefix + name]


def test_every_key_is_walked():
    def covers(change, key):
        parts = iter(re.findall(r"\w+", change if "{" in change else change.partition("=")[0]))
        return all(part in parts for part in key.split("."))

    assert {key for key in keys_of(Config) if not any(covers(change, key) for change in CHANGES)} == NOT_WALKED


def names(world, store, *changes):
    changes = [each.replace("{folder}", str(world.parent)) for each in changes]
    config = load_config(world, [*SMALL_RECIPE, "patches.rasters.a.path=a.tif", *changes])
    inputs, benchmark = check_inputs(config), divshift.open(store)
    task = Task(
        "",
        Partitions(benchmark, config.with_training(inputs="photos")).photos("random").filter(~TEST),
        config.training.seed,
    )
    trainer = Trainer(benchmark.release, config)
    frozen = Trainer(benchmark.release, config.with_training(frozen=True, inputs="photos"))
    return {
        "scan": inputs.scan_key,
        "observations": inputs.observations_key,
        "tables": inputs.keys["tables_key"],
        "release": inputs.keys["key"],
        "patches": config.patches.key,
        "audit": {key: value for key, value in settings(config, Decides.AUDIT).items() if value != {}},
        "embeddings": frozen.embeddings.folder,
        "run": trainer.run_for(task).name,
        "frozen run": frozen.run_for(task).name,
        "results": ResultsName.of(benchmark, config, trainer).recipe,
        "open set": ResultsName.of(benchmark, config, trainer, settings(config, Decides.OPEN_SET)).recipe,
    }


@pytest.mark.slow
def test_each_key_renames_just_what_it_decides(world, store):
    before, wrong = names(world, store), {}
    for change, expected in CHANGES.items():
        renamed = {thing for thing, name in names(world, store, change).items() if name != before[thing]}
        wrong |= {change: renamed ^ expected} if renamed != expected else {}
    assert wrong == {}


def test_a_change_of_training_needs_no_spark_and_no_new_shards(world, fresh, cli, monkeypatch):
    monkeypatch.delattr("divshift.jobs.build.spark_session")
    first = divshift.open(fresh).release
    cli("build", world, "--store", fresh, *(f"--set={each}" for each in (*SMALL_RECIPE, "training.seed=3")))
    assert divshift.open(fresh).release.name != first.name
    shutil.rmtree(fresh / "runs", ignore_errors=True)
    cli("prune", "--keep=1", "--store", fresh)
    assert not first.folder.exists()
    assert "Top1-Obs" in cli("train", "XX-03", "--store", fresh).out


@pytest.mark.slow
def test_other_settings_add_results_and_replace_none(embedded, cli):
    cli("train", "random", "--frozen", "--store", embedded)
    clean = divshift.open(embedded).frame("FROM results ORDER BY ALL")
    cli("train", "random", "--frozen", "--store", embedded, "--set=study.leave_out_learnt=false")
    assert divshift.open(embedded).frame("FROM results WHERE settings IS NULL ORDER BY ALL").equals(clean)
    cli("report", "--store", embedded)
    assert f"Recipe: {clean['recipe'][0]}." in next(embedded.glob("reports/*/report.html")).read_text()
    cli("report", "--store", embedded, "--recipe=leave_out_learnt")
    assert "Twins of training photos were scored" in next(embedded.glob("reports/*/report.html")).read_text()

    for held_out in (1, 2):
        cli("open-set", "random", "--frozen", f"--rarest={held_out}", "--store", embedded)
    query = "SELECT count(DISTINCT recipe) FROM results WHERE bias = 'open_set'"
    assert divshift.open(embedded).frame(query).item() == 2


@pytest.mark.parametrize("change", ["partitions.XX-01.where=year > 0", "partitions.\"ran*\".each=lower('DOM')"])
def test_two_rules_may_not_give_one_name(change, world, fresh, cli):
    before = divshift.open(fresh).release.name
    assert "both give a partition named" in cli("build", world, "--store", fresh, f"--set={change}", code=2).err
    assert divshift.open(fresh).release.store.release_names() == [before]
