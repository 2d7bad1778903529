"""Works out the address from which each photo is fetched."""

import re
from collections.abc import Iterable, Iterator

import pyarrow as pa

from divshift.config import Photos

# These columns of `photos` say where a photo is. Not every release has the last two.
COLUMNS = ("photo_id", "extension", "path", "url")


def photo_paths(batches: Iterable[pa.RecordBatch], limits: Photos) -> Iterator[tuple[int, str]]:
    """Yield each photo's id, with its path below the source or its whole address."""
    size = limits.size
    hosts = {host.lower() for host in limits.hosts}
    for batch in batches:
        columns = (batch[name].to_pylist() if name in batch.schema.names else [None] * len(batch) for name in COLUMNS)
        for photo_id, extension, path, url in zip(*columns, strict=True):
            if url and not extension:
                yield photo_id, url
            # An iNaturalist photo, which has an extension, is looked for in the bucket unless its own host is listed.
            elif url and url.split("/")[2].lower() in hosts:
                yield photo_id, re.sub(r"/\w+(\.\w+)(\?.*)?$", rf"/{size}\1", url)
            else:
                yield photo_id, path or f"photos/{photo_id}/{size}.{extension or ''}"
