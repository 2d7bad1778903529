import json
import shutil
from types import SimpleNamespace

import pytest

import divshift
from divshift import commands
from divshift.store import Store
from tests.months import changed, publish
from tests.servers import from_folder, serve


@pytest.fixture(scope="session")
def october(world, once, tmp_path_factory):
    """A store with one month, which lacks the last third of the world, and a server whose answers can be changed.

    Its config names the server's port, so each worker has its own.
    """
    folder, healthy = tmp_path_factory.mktemp("october"), from_folder(world.parent / "bucket")
    first = changed(world.parent / "dump", folder / "one", observations=lambda rows: rows.head(len(rows) * 2 // 3))
    with serve(lambda request, nth: (server.fault(request, nth) or healthy)(request, nth)) as server:
        server.fault = lambda request, nth: None
        settings = [f"source.photos={server.url}", "photos.attempts=1"]
        dumps = publish(first, folder / "dumps", 20261027).removeprefix("--set=")
        name = commands.refresh(world, folder / "store", [dumps, *settings]).release.name
        yield SimpleNamespace(folder=once.watch("october", folder), server=server, settings=settings, name=name)


@pytest.fixture
def operator(october, world, cli, tmp_path):
    """A copy of that store, and short ways to work on it."""
    store = shutil.copytree(october.folder / "store", tmp_path / "store")
    shutil.copytree(october.folder / "dumps", tmp_path / "dumps")

    def run(*arguments, code=0):
        return cli(*arguments, "--store", store, code=code)

    def refresh(*more, code=0):
        settings = [f"source.dump={tmp_path}/dumps/inaturalist-open-data-*.tar.gz", *october.settings]
        return run("refresh", world, *(f"--set={each}" for each in settings), *more, code=code)

    def new_dump(date, **changes):
        publish(changed(world.parent / "dump", tmp_path / str(date), **changes), tmp_path / "dumps", date)

    def states(code):
        found = json.loads(run("status", "--format=json", code=code).out)
        return {line["what"]: line["state"] for line in found["lines"]}

    yield SimpleNamespace(
        **{each.__name__: each for each in (run, refresh, new_dump, states)},
        store=store,
        server=october.server,
        first=october.name,
        current=lambda: divshift.open(store).release.name,
        newest=lambda: Store(store).release_names()[-1],
        rows=lambda query: divshift.open(store).frame(query).rows(),
    )
    october.server.fault = lambda request, nth: None
