"""Reads cells from a GeoTIFF in strips of one LZW row, as WorldClim's are.

Such a row goes round the globe, and GDAL decodes all of it. This stops at the last cell that is wanted.
"""

from typing import Any

import numpy as np
from imagecodecs import lzw_decode
from numpy.typing import NDArray
from upath import UPath

from divshift.errors import InputError
from divshift.io import files


def has_lzw_rows(dataset: Any) -> bool:
    structure = dataset.tags(ns="IMAGE_STRUCTURE") | dataset.tags(1, ns="IMAGE_STRUCTURE")
    return (
        (dataset.driver, dataset.count, dataset.block_shapes[0]) == ("GTiff", 1, (1, dataset.width))
        and (structure.get("COMPRESSION"), structure.get("PREDICTOR", "1")) == ("LZW", "1")
        and "NBITS" not in structure
    )


def gather_from_rows(dataset: Any, path: UPath, rows: NDArray[np.intp], columns: NDArray[np.intp]) -> NDArray[Any]:
    values = np.full(len(rows), dataset.nodata or 0, dataset.dtypes[0])
    order = np.argsort(rows, kind="stable")
    with files.open_for_seeking(path) as file:
        stored = values.dtype.newbyteorder("<" if file.read(2) == b"II" else ">")
        row_starts = np.flatnonzero(np.diff(rows[order])) + 1
        points_by_row = np.split(order, row_starts) if len(rows) else []
        for points in points_by_row:
            row = rows[points[0]]
            wanted = columns[points]
            offset = dataset.get_tag_item(f"BLOCK_OFFSET_0_{row}", "TIFF", 1)
            length = dataset.get_tag_item(f"BLOCK_SIZE_0_{row}", "TIFF", 1)
            if offset:  # A sparse file leaves out its empty rows.
                file.seek(int(offset))
                try:
                    wanted_bytes = int(wanted.max() + 1) * stored.itemsize
                    start = lzw_decode(file.read(int(length)), out=wanted_bytes)
                    values[points] = np.frombuffer(start, stored)[wanted]
                except (RuntimeError, ValueError, IndexError):
                    raise InputError(f"{path}: row {row} is cut short or damaged. Download it again.") from None
    return values
