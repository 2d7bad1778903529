"""A patch as a shard holds it: a compressed .npz with an array of bands for each raster. No bytes mean no patch."""

from io import BytesIO
from threading import Lock
from typing import Any
from zipfile import ZipFile

import numpy as np
from numpy.typing import NDArray

from divshift.config import Patches

# NumPy reads an array's header with `ast`, which Python 3.11 cannot run on two threads at once.
_READING = Lock()


def encode_patch(arrays: dict[str, NDArray[Any]]) -> bytes:
    buffer = BytesIO()
    np.savez_compressed(buffer, *(arrays[name] for name in sorted(arrays)))
    return buffer.getvalue()


def decode_patch(data: bytes, patches: Patches) -> NDArray[np.float32]:
    """Decode a patch as bands x height x width. Gaps take the band's mean, or class 0."""
    contents = patches.contents
    bands = []
    if not data:
        return np.zeros((patches.bands, patches.size, patches.size), np.float32)
    with ZipFile(BytesIO(data)) as archive:
        members = [BytesIO(archive.read(name)) for name in archive.namelist()]
    with _READING:
        stored = dict(zip(sorted(contents), (np.load(each, allow_pickle=False) for each in members), strict=True))
    for name, raster in contents.items():
        for band in stored[name].astype(np.float32):
            gaps = np.isnan(band)
            mean = 0 if raster.classes or gaps.all() else band[~gaps].mean()
            filled = np.where(gaps, mean, band)
            bands.append(filled - mean if raster.relative else filled)
    return np.stack(bands, dtype=np.float32)
