"""The two sources of row groups. Nothing else in the package knows which one is in use."""

import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from upath import UPath

from divshift.errors import InputError
from divshift.io import files

QUEUED_ROW_GROUPS = 2
LAST_PYARROW_FOR_PETASTORM = 14

RowGroup = tuple[list[int], Sequence[bytes]]


def check_reader(reader: str) -> None:
    if reader == "petastorm" and int(pa.__version__.split(".")[0]) > LAST_PYARROW_FOR_PETASTORM:
        raise InputError(
            f"Petastorm cannot use pyarrow {pa.__version__}. Install DivShift's `training` extra, "
            "or pass --set training.reader=arrow."
        )


def read_row_groups(shards: Sequence[UPath], reader: str) -> Iterator[RowGroup]:
    """Each shard's photo ids and images, in the order given."""
    if shards:
        yield from _through_petastorm(shards) if reader == "petastorm" else _through_arrow(shards)


def _through_petastorm(shards: Sequence[UPath]) -> Iterator[RowGroup]:
    # Petastorm calls what pyarrow 14 deprecates, also on its own threads, so the filter has to stay.
    warnings.filterwarnings("ignore", category=FutureWarning, module="petastorm")
    from petastorm import make_batch_reader

    options: dict[str, Any] = {}
    if not files.is_local(shards[0]):
        from pyarrow.filesystem import S3FSWrapper

        warnings.filterwarnings("ignore", "The pyarrow.filesystem", FutureWarning)
        options["filesystem"] = S3FSWrapper(shards[0].fs)
    urls = [f"file://{shard.path}" if files.is_local(shard) else str(shard) for shard in shards]
    # One worker keeps the order, so a seed fixes the run. It reads far faster than photos decode.
    with make_batch_reader(
        urls, workers_count=1, results_queue_size=QUEUED_ROW_GROUPS, shuffle_row_groups=False, **options
    ) as row_groups:
        for row_group in row_groups:
            yield row_group.photo_id.tolist(), row_group.image


def _through_arrow(shards: Sequence[UPath]) -> Iterator[RowGroup]:
    for shard in shards:
        with shard.open("rb") as file:
            table = pq.read_table(file)
        yield table["photo_id"].to_pylist(), table["image"].to_pylist()
