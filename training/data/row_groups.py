"""The two sources of row groups. Nothing else in the package knows which one is in use."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from itertools import cycle, islice
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from upath import UPath

from divshift.errors import DamagedFile, InputError
from divshift.io import files
from divshift.io.threads import map_ahead

QUEUED_ROW_GROUPS = 2
# One connection to an object store gives under 100 MB a second.
REMOTE_IN_FLIGHT = 4
LAST_PYARROW_FOR_PETASTORM = 14

RowGroup = tuple[list[int], Sequence[bytes]]


def check_reader(reader: str) -> None:
    if reader == "petastorm" and int(pa.__version__.split(".")[0]) > LAST_PYARROW_FOR_PETASTORM:
        raise InputError(
            f"Petastorm cannot use pyarrow {pa.__version__}. Install DivShift's `training` extra, "
            "or pass --set training.reader=arrow."
        )


def read_row_groups(shards: Sequence[UPath], reader: str) -> Iterator[RowGroup]:
    """Yield each shard's photo ids and images, in the order given."""
    if shards:
        in_flight = 1 if files.is_local(shards[0]) else min(REMOTE_IN_FLIGHT, len(shards))
        try:
            if reader == "petastorm":
                yield from _through_petastorm(shards, in_flight)
            else:
                yield from map_ahead(_read, shards, in_flight)
        except (pa.ArrowInvalid, OSError):
            # Neither reader says which it was.
            for shard in shards:
                if not shard.exists():
                    raise DamagedFile(shard, "it is missing") from None
                files.footer(shard)
            raise


def _through_petastorm(shards: Sequence[UPath], in_flight: int) -> Iterator[RowGroup]:
    # Petastorm calls what pyarrow 14 deprecates, also on its own threads, so the filter has to stay.
    warnings.filterwarnings("ignore", category=FutureWarning, module="petastorm")
    from petastorm import make_batch_reader

    options = {} if files.is_local(shards[0]) else {"filesystem": _without_listing(shards[0].fs)}
    urls = [f"file://{shard.path}" if files.is_local(shard) else str(shard) for shard in shards]
    # A reader's workers would finish in any order. Readers of one worker, taken in turn, let a seed fix the run.
    options |= {"workers_count": 1, "results_queue_size": QUEUED_ROW_GROUPS, "shuffle_row_groups": False}
    with ExitStack() as stack:
        readers = [
            stack.enter_context(make_batch_reader(urls[first::in_flight], **options)) for first in range(in_flight)
        ]
        for reader in islice(cycle(readers), len(urls)):
            row_group = next(reader)
            yield row_group.photo_id.tolist(), row_group.image


def _without_listing(filesystem: Any) -> Any:
    """Wrap a filesystem. pyarrow's own wrapper lists a shard's whole folder to learn that the shard is a file."""
    from pyarrow.filesystem import S3FSWrapper

    class OnlyFiles(S3FSWrapper):
        def isdir(self, path: str) -> bool:
            return False

        def isfile(self, path: str) -> bool:
            return True

    warnings.filterwarnings("ignore", "The pyarrow.filesystem", FutureWarning)
    return OnlyFiles(filesystem)


def _read(shard: UPath) -> RowGroup:
    table = pq.read_table(pa.BufferReader(shard.read_bytes()))
    return table["photo_id"].to_pylist(), table["image"].to_pylist()
