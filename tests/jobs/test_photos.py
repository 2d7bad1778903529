import shutil

import numpy as np
import polars as pl
import pytest

import divshift
from divshift.jobs.fetching.outages import SAMPLE
from divshift.upkeep.photo_counts import PhotoCounts
from tests.inputs import says
from tests.servers import from_folder, serve


def test_shards_hold_each_labelled_photo_once_and_never_mix_partitions(store):
    members = divshift.open(store).frame("FROM partitions WHERE name IN ('random', 'wilderness', 'XX-03')")
    packed = pl.read_parquet(list(store.glob("cache/shards/*/small/*/shards/*.parquet")), include_file_paths="shard")
    assert sorted(packed["photo_id"]) == sorted(members.filter(name="random")["photo_id"])
    for _, wanted in members.group_by("name", "split"):
        read = packed.join(packed.join(wanted, on="photo_id"), on="shard", how="semi")
        assert len(read) == len(wanted)


@pytest.mark.slow
def test_a_rerun_asks_only_for_what_may_still_be_had(cli, world, store, tmp_path):
    copy = shutil.copytree(store, tmp_path / "store", ignore=shutil.ignore_patterns("small", "predictions/*/*"))
    query = "SELECT DISTINCT photo_id FROM partitions WHERE split = 'test' ORDER BY 1 LIMIT 2"
    deleted, busy = (f"/photos/{photo_id}/" for photo_id in divshift.open(copy).frame(query).to_series())

    def respond(request, nth):
        if request.path.startswith(deleted) or (request.path.startswith(busy) and nth == 1):
            return request.reply(404 if request.path.startswith(deleted) else 503)
        return from_folder(world.parent / "bucket")(request, nth)

    with serve(respond) as server:
        command = ["photos", "--store", copy, f"--set=source.photos={server.url}", "--set=photos.attempts=1"]
        assert says(cli(*command, code=1).out, "1 photos may still be fetched")
        assert "Run `divshift photos` first" in cli("train", "random", "--store", copy, code=2).err
        cli(*command)
    # A run with a failure also asks for a few photos again, to see that the server is up.
    assert server.requests.total() == divshift.open(copy).manifest["rows"]["photos"] + 2 + SAMPLE
    assert divshift.open(copy).frame("SELECT status FROM downloads WHERE status != 'ok'").rows() == [("not_found",)]
    cli("train", "random", "--frozen", "--store", copy)
    assert divshift.open(copy).frame("SELECT max(unavailable) FROM results WHERE train = 'random'").item() == 1


@pytest.mark.slow
def test_the_rate_cap_holds_over_all_tasks(cli, world, store, tmp_path):
    copy = shutil.copytree(store, tmp_path / "store", ignore=shutil.ignore_patterns("small"))
    with serve(from_folder(world.parent / "bucket")) as server:
        cli("photos", "--store", copy, f"--set=source.photos={server.url}", "--set=photos.max_per_second=300")
    times = np.sort(server.times)
    assert len(times) > 1500
    assert (times[900:] - times[:-900]).min() > 2.7


def test_nothing_waits_for_ever_for_one_photo(store, tmp_path):
    copy = shutil.copytree(store, tmp_path / "store")
    path = next(copy.glob("photos/small/*.parquet"))
    rows = pl.read_parquet(path)
    failure = rows.head(1).with_columns(status=pl.lit("unavailable"))
    for runs, fetchable in ((4, 1), (5, 0)):
        pl.concat([rows[1:], *[failure] * runs]).write_parquet(path)
        assert PhotoCounts.of(divshift.open(copy).release, "small").fetchable == fetchable
