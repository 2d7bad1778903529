import os
import shutil
from dataclasses import dataclass

import pytest
from hypothesis import settings

from divshift.cli.main import main, tune_torch
from tests.inputs import SHARED, SMALL_RECIPE

tune_torch()
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ["OMP_NUM_THREADS"] = "1"  # The other worker has the other core.
os.environ |= {"AWS_EC2_METADATA_DISABLED": "true", "SPARK_LOCAL_IP": "127.0.0.1"}
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

FIRST_HALF = {"audit", "cluster", "jobs", "operating"}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests add to one store, so each worker gets the same ones in the same order every time."""
    for item in items:
        item.add_marker(pytest.mark.xdist_group("first" if item.path.parent.name in FIRST_HALF else "second"))


@dataclass
class Finished:
    code: int
    out: str
    err: str


@pytest.fixture
def cli(capfd):
    """Runs `divshift` in this process, so that all commands share one JVM."""

    def run(*arguments, code=0):
        capfd.readouterr()
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        finished = Finished(stop.value.code, *capfd.readouterr())
        assert finished.code == code, finished.err
        return finished

    return run


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        pytest.skip("the real test data in ../shared/data is absent")
    return SHARED


@pytest.fixture(scope="session")
def spark():
    from divshift.jobs.spark.launch import start_session

    return start_session()


@pytest.fixture(scope="session")
def world(tmp_path_factory):
    """The config of a small synthetic world with photos."""
    from divshift.synthetic import World, generate

    return generate(World(observations=1500, species=8), tmp_path_factory.mktemp("world"))


@pytest.fixture(scope="session")
def store(world, spark, tmp_path_factory):
    """That world, built and fetched. Tests may add runs and results to it, and copy it for anything else."""
    from divshift.config_file import load_config
    from divshift.jobs.build import build
    from divshift.jobs.photos import photos
    from divshift.store import Store

    folder, config = tmp_path_factory.mktemp("store"), load_config(world, SMALL_RECIPE)
    photos(build(config, Store(folder)), config)
    return folder


@pytest.fixture
def fresh(store, tmp_path):
    """A copy of that store with no results."""
    copy = shutil.copytree(store, tmp_path / "store")
    for folder in (*copy.glob("*results/*T*"), *copy.glob("reports")):
        shutil.rmtree(folder)
    return copy


@pytest.fixture(scope="session")
def redwoods(shared, spark, tmp_path_factory):
    from divshift.config_file import load_config
    from divshift.jobs.build import build
    from divshift.jobs.photos import photos
    from divshift.store import Store

    folder, config = tmp_path_factory.mktemp("redwoods"), load_config(shared / "redwoods/build.toml")
    photos(build(config, Store(folder)), config)
    return folder


@pytest.fixture(scope="session")
def pacific(shared, spark, tmp_path_factory):
    from divshift.config_file import load_config
    from divshift.jobs.build import build
    from divshift.store import Store

    folder = tmp_path_factory.mktemp("pacific")
    build(load_config(shared / "pacific/build.toml", ["spark.sql.shuffle.partitions=1"]), Store(folder))
    return folder
