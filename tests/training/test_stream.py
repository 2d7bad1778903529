from concurrent.futures import ThreadPoolExecutor
from threading import Barrier
from types import SimpleNamespace

import polars as pl
import pytest
from torch.utils.data import DataLoader

import divshift
from divshift.training.data.stream import PhotoStream


def open_stream(store, reader="petastorm"):
    benchmark = divshift.open(store)
    stream = PhotoStream(benchmark.release, benchmark.release.config([f"training.reader={reader}"]))
    return stream, stream.locate(benchmark.frame("SELECT photo_id FROM partitions WHERE name = 'XX-02'"))


def test_petastorm_streams_the_bytes_that_were_served(store, world):
    stream, located = open_stream(store)
    photos = list(stream.plan(located).read(seed=1))
    assert sorted(photo_id for photo_id, _ in photos) == sorted(located["photo_id"])
    for photo_id, data in photos:
        assert data == next((world.parent / f"bucket/photos/{photo_id}").iterdir()).read_bytes()


def test_the_seed_alone_sets_the_order(store):
    def order(reader, seed):
        stream, located = open_stream(store, reader)
        return [photo_id for photo_id, _ in stream.plan(located).read(seed)]

    assert order("petastorm", 0) == order("arrow", 0) != order("petastorm", 1)


@pytest.mark.parametrize("ranks", [2, 7])
def test_ranks_get_even_shares_of_uneven_shards(store, ranks):
    stream, located = open_stream(store, "arrow")
    shares = [[photo_id for photo_id, _ in stream.plan(located).read(3, (rank, ranks))] for rank in range(ranks)]
    assert sorted(photo_id for share in shares for photo_id in share) == sorted(located["photo_id"])
    assert max(map(len, shares)) - min(map(len, shares)) <= 1


@pytest.mark.parametrize("workers", [0, 2])
def test_a_dataset_gives_each_photo_once_with_its_label_in_a_new_order_each_epoch(fresh, workers):
    benchmark = divshift.open(fresh)
    dataset = benchmark.dataset("XX-02", "train")
    expected = benchmark.frame("SELECT photo_id, species_id FROM partitions WHERE name = 'XX-02' AND split = 'train'")
    loader, orders = DataLoader(dataset, batch_size=50, num_workers=workers), []
    for _ in range(2):
        orders.append([])
        for images, targets, photo_ids in loader:
            assert images.shape[1:] == (3, 32, 32)
            orders[-1] += zip(photo_ids.tolist(), (dataset.classes[target] for target in targets), strict=True)
        assert sorted(orders[-1]) == sorted(expected.rows())
    assert len(dataset) == len(expected)
    assert orders[0] != orders[1]


def test_ranks_share_the_packing_of_a_thin_selection(fresh, monkeypatch):
    monkeypatch.setattr("divshift.photos.packing.BATCH_BYTES", 1)
    stream, located = open_stream(fresh, "arrow")
    thin, posted, barrier = located.select("photo_id").gather_every(5), {}, Barrier(3, timeout=30)

    def rank(number):
        def gather(value):
            posted[number] = value
            barrier.wait()
            values = [posted[each] for each in range(3)]
            barrier.wait()
            return values

        machine = SimpleNamespace(part=(number, 3), leads=number == 0, gather=gather, wait=barrier.wait)
        return stream.locate_for(thin, True, machine)

    with ThreadPoolExecutor(3) as pool:
        first, *others = pool.map(rank, range(3))
    assert all(other.rows() == first.rows() for other in others)
    batches = first["shard"].cast(pl.String).str.extract(r"-(\d+)-\d+\.parquet$").cast(pl.Int64)
    assert set(batches % 3) == {0, 1, 2}, "each rank packed some"
    assert dict(stream.plan(first).read()) == dict(stream.plan(stream.locate(thin)).read())
