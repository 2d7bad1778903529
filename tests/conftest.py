import os
import shutil
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import pytest
from hypothesis import settings

from divshift import commands
from divshift.cli.main import main, tune_torch
from tests.inputs import SHARED, SMALL_RECIPE
from tests.once import Once
from tests.servers import S3_KEY, S3_PORT, S3_SECRET

tune_torch()
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

# Spark's workers keep the environment that the JVM was born with, so S3's is set before any test starts one.
for inherited in [name for name in os.environ if name.startswith("AWS_")]:
    del os.environ[inherited]
os.environ |= {
    "AWS_ACCESS_KEY_ID": S3_KEY,
    "AWS_SECRET_ACCESS_KEY": S3_SECRET,
    "AWS_ENDPOINT_URL": f"http://127.0.0.1:{S3_PORT}",
    "DIVSHIFT_OPEN_DATA_URL": f"http://127.0.0.1:{S3_PORT}",
    "AWS_EC2_METADATA_DISABLED": "true",
    "SPARK_LOCAL_IP": "127.0.0.1",
}


def pytest_configure(config):
    if config.getoption("numprocesses"):
        os.environ["OMP_NUM_THREADS"] = "1"  # The workers inherit it. Each has one core.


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


@cache
def the_session():
    from divshift.jobs.spark.launch import start_session

    chosen = {
        "spark.master": "local[2]",
        # Without its optimising compiler the JVM keeps less room for code, which a whole suite would fill.
        "spark.driver.extraJavaOptions": "-XX:ReservedCodeCacheSize=256m",
        "spark.python.daemon.module": "quick_daemon",
        "spark.executorEnv.PYTHONPATH": str(Path(__file__).with_name("workers")),
    }
    return start_session(chosen, brief=True)


@pytest.fixture(scope="session", autouse=True)
def one_session():
    """The JVM has the same settings whichever test is the first to need it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("divshift.jobs.spark.session.start_session", lambda *_: the_session())
        yield


@pytest.fixture(scope="session")
def spark():
    return the_session()


@pytest.fixture(scope="session")
def once(tmp_path_factory):
    return Once(tmp_path_factory.getbasetemp())


@pytest.fixture(autouse=True)
def shared_folders_stay_as_they_are(once, request):
    yield
    changed = once.changes(request.fixturenames)
    assert not changed, "This test, or one on another worker, changed a shared folder. Give it a copy."


@pytest.fixture(scope="session")
def world(once):
    """The config of a small synthetic world with photos."""
    from divshift.synthetic import World, generate

    return once.make("world", lambda folder: generate(World(observations=1500, species=8), folder)) / "build.toml"


@pytest.fixture(scope="session")
def store(world, once):
    """That world, built and fetched. It is for reading only."""

    def fill(folder):
        commands.build(world, folder, SMALL_RECIPE)
        commands.photos(folder)

    return once.make("store", fill)


@pytest.fixture
def fresh(store, tmp_path):
    """A copy of that store, for a test to change."""
    return shutil.copytree(store, tmp_path / "store")


@pytest.fixture(scope="session")
def embeddings(store, once):
    """What the frozen model makes of that store's photos."""

    def fill(folder):
        commands.train("random", shutil.copytree(store, folder / "store"), frozen=True)

    return once.make("embeddings", fill) / "store/embeddings"


@pytest.fixture
def embedded(fresh, embeddings):
    """A copy of that store in which frozen training has only its head to fit. It has no runs and no results."""
    shutil.copytree(embeddings, fresh / "embeddings", dirs_exist_ok=True)
    return fresh


@pytest.fixture(scope="session")
def studied(store, embeddings, once):
    """That store after a frozen study of the spatial bias, with every remedy. It is for reading only."""

    def fill(folder):
        shutil.copytree(store, folder, dirs_exist_ok=True)
        shutil.copytree(embeddings, folder / "embeddings", dirs_exist_ok=True)
        commands.study(folder, ["spatial"], frozen=True)

    return once.make("studied", fill)


@pytest.fixture(scope="session")
def redwoods(shared, once):
    """Real photos, built and fetched. It is for reading only."""

    def fill(folder):
        commands.build(shared / "redwoods/build.toml", folder)
        commands.photos(folder)

    return once.make("redwoods", fill)


@pytest.fixture(scope="session")
def pacific(shared, once):
    """Real observations and layers, built. It is for reading only."""

    def fill(folder):
        commands.build(shared / "pacific/build.toml", folder)

    return once.make("pacific", fill)
