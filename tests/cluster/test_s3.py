import asyncio
import os
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import s3fs

import divshift
from divshift import InputError
from divshift.io import files
from divshift.io.streams import open_stream, read_chunks
from divshift.store import shards
from divshift.store.pointer import Pointer
from divshift.training.data.row_groups import read_row_groups
from tests.inputs import SMALL_RECIPE, assert_same_tables
from tests.months import publish
from tests.servers import flaky_proxy, wait_for

PROGRAMS = Path(sys.executable).parent


@pytest.fixture(scope="module")
def config(s3, world, tmp_path_factory):
    """The synthetic world's config, dump, layers and photos, all in the bucket."""
    dumps = tmp_path_factory.mktemp("dumps")
    publish(world.parent / "dump", dumps, 20261127)
    s3.client.put(str(world.parent), "bucket/world", recursive=True)
    s3.client.put(str(dumps), "bucket/world/dumps", recursive=True)
    s3.client.pipe(
        "bucket/world/s3.toml", b'extends = "build.toml"\nsource.dump = "dumps/inaturalist-open-data-*.tar.gz"'
    )
    return "s3://bucket/world/s3.toml"


@pytest.mark.slow
def test_everything_on_s3(s3, config, fresh, cli):
    bucket = "s3://bucket/store"
    subprocess.run([sys.executable, "-m", "divshift.cli", "refresh", config, "--store", bucket], check=True)
    assert_same_tables(fresh, bucket)
    assert "no dump is newer" in cli("refresh", config, "--store", bucket).out
    train = ["train", "XX-02", *(f"--set={each}" for each in SMALL_RECIPE), "--store"]
    assert cli(*train, bucket).out == cli(*train, fresh).out
    audit = subprocess.check_output([sys.executable, "-m", "divshift.cli", "audit", "--store", bucket], text=True)
    assert "cells have no records" in audit
    cli("report", "--store", bucket)
    assert "unchanged since the build" in cli("status", "--store", bucket).out
    assert "Removing 0 photos" in cli("prune", "--keep=1", "--store", bucket).out
    written = b"".join(s3.client.cat("bucket/store", recursive=True, on_error="omit").values())
    assert s3.secret.encode() not in written + b"".join(
        log.read_bytes() for log in files.machine_cache().glob("logs/*")
    )


@pytest.mark.drill
def test_a_cluster_builds_the_same_tables_though_a_worker_is_killed(s3, cluster, config, store, cli, start, tmp_path):
    line = cli("submit", cluster.master, "--", "refresh", config, "--store", "s3://bucket/clustered").out
    program, *arguments = shlex.split(line)
    command = [
        PROGRAMS / program,
        "--conf",
        "spark.driver.host=127.0.0.1",
        "--conf",
        "spark.ui.enabled=false",
        *arguments,
    ]
    environment, log = os.environ | {"PATH": f"{PROGRAMS}:{os.environ['PATH']}"}, tmp_path / "driver.log"
    with start(command, log, cwd=tmp_path, env=environment) as driver:
        # Spark has begun to write, so the worker holds shuffle files that are still needed.
        wait_for(lambda: driver.poll() or "Counting species (" in log.read_text(), 400)
        wait_for(lambda: driver.poll() or s3.client.glob("bucket/clustered/releases/*/observations/*"))
        cluster.workers[0].kill_family()
        assert driver.wait(600) == 0, log.read_text()
    assert "Lost executor" in log.read_text()
    assert s3.secret not in line + log.read_text()
    assert_same_tables(store, "s3://bucket/clustered")
    assert divshift.open("s3://bucket/clustered").frame("SELECT DISTINCT status FROM downloads").item() == "ok"


@pytest.mark.parametrize("where", ["disk", "bucket"])
@pytest.mark.slow
def test_of_runs_that_race_to_publish_exactly_one_wins(where, s3, tmp_path):
    path = files.locate(tmp_path if where == "disk" else "s3://bucket/race") / "current.json"
    for month in range(3):
        seen, names = Pointer.read(path), [f"{month}-{run}" for run in range(8)]
        with ThreadPoolExecutor(8) as pool:
            won = list(pool.map(seen.move, ({"release": name} for name in names)))
        assert sum(won) == 1
        assert Pointer.read(path).release == names[won.index(True)]


@pytest.mark.parametrize("reader", ["petastorm", "arrow"])
def test_shards_come_in_order_and_several_at_once_with_no_listing(s3, reader, monkeypatch):
    paths = [files.locate(f"s3://bucket/{reader}/{number}.parquet") for number in range(30)]
    for number, path in enumerate(paths):
        shards.write_shard(path, pa.table([[number], [b"x" * number]], shards.SCHEMA))
    requests, reading, at_once, call = [], set(), [0], s3fs.S3FileSystem._call_s3

    async def watched(self, method, *arguments, **options):
        requests.append(method)
        reading.add(options.get("Key"))
        await asyncio.sleep(0.02)
        # The footers are all read before the first shard is.
        at_once.append(len(reading) if len(found) > 8 else 0)
        reading.discard(options.get("Key"))
        return await call(self, method, *arguments, **options)

    monkeypatch.setattr(s3fs.S3FileSystem, "_call_s3", watched)
    found = []
    for ids, images in read_row_groups(paths, reader):
        found.append((*ids, *images))
    assert found == [(number, b"x" * number) for number in range(30)]
    assert set(requests) <= {"head_object", "get_object"}
    assert len(requests) <= 10 * len(paths)
    assert max(at_once) > 1


def test_a_dropped_connection_resumes(s3, monkeypatch):
    content = np.random.default_rng(0).bytes(50 << 20)
    s3.client.pipe("bucket/large.csv", content)
    with flaky_proxy(s3.port, drop_after=lambda drops: 45 << 20 if drops < 2 else 1 << 60) as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.url)
        with open_stream(files.locate("s3://bucket/large.csv")) as stream:
            assert b"".join(read_chunks(stream)) == content
    assert proxy.drops


def test_an_object_that_is_replaced_is_not_read_on(s3):
    s3.client.pipe("bucket/moving.csv", bytes(50 << 20))
    with (
        pytest.raises(InputError, match="changed while"),
        open_stream(files.locate("s3://bucket/moving.csv")) as stream,
    ):
        for _ in read_chunks(stream):
            s3.client.pipe("bucket/moving.csv", b"1" * (50 << 20))


def test_wrong_credentials_are_explained(s3):
    command = [sys.executable, "-m", "divshift.cli", "status", "--store", "s3://bucket/store"]
    finished = subprocess.run(
        command, env=os.environ | {"AWS_SECRET_ACCESS_KEY": "wrong"}, capture_output=True, text=True
    )
    assert (finished.returncode, "credentials" in finished.stderr, "Traceback" in finished.stderr) == (2, True, False)
