"""One Parquet file, wherever it is, from which some columns of some row groups are read."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from tempfile import NamedTemporaryFile
from typing import IO

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
from upath import UPath

from divshift.errors import InputError, first_line
from divshift.io import files
from divshift.io.streams import open_stream, zip_of

MAGIC_AND_LENGTH = 8  # The last bytes of a file.


class ParquetFile:
    """Polars reads it from a disk. Of an object, only the needed chunks are copied there, into a sparse file."""

    def __init__(self, path: UPath, size: int, copy: IO[bytes]) -> None:
        self.path = path
        self.copy = copy
        self.is_fetched_in_chunks = not (files.is_local(path) or zip_of(path))
        self.on_disk = path.path if files.is_local(path) and not zip_of(path) else copy.name
        if zip_of(path):
            with open_stream(path) as stream:
                shutil.copyfileobj(stream, copy)
            copy.flush()
        elif self.is_fetched_in_chunks:
            footer_bytes = int.from_bytes(
                path.fs.cat_file(path.path, start=size - MAGIC_AND_LENGTH, end=size - 4), "little"
            )
            self._fetch([(0, 4), (max(size - footer_bytes - MAGIC_AND_LENGTH, 0), size)])
        self.footer = pq.read_metadata(self.on_disk)
        self.schema = pl.scan_parquet(self.on_disk, glob=False).collect_schema()

    def runs(self, least_rows: int) -> list[range]:
        """Gather consecutive row groups until they have so many rows."""
        runs = []
        start = 0
        for end in range(1, self.footer.num_row_groups + 1):
            rows = self._rows_in(range(start, end))
            if rows >= least_rows or (rows and end == self.footer.num_row_groups):
                runs.append(range(start, end))
                start = end
        return runs

    def scan(self, groups: range, titles: list[str], rows: pl.Series | None) -> pl.LazyFrame:
        """`rows` are counted from the first of the groups."""
        if not groups:
            return pl.LazyFrame(schema=self.schema)
        if self.is_fetched_in_chunks:
            self._fetch([chunk for group in groups for chunk in self._chunks(group, titles)])
        before = self._rows_in(range(groups.start))
        whole = pl.scan_parquet(self.on_disk, glob=False, hive_partitioning=False, row_index_name="_row")
        own = whole.slice(before, self._rows_in(groups))
        return own if rows is None else own.filter(pl.col("_row").is_in((rows + before).implode()))

    def _rows_in(self, groups: range) -> int:
        return sum(self.footer.row_group(group).num_rows for group in groups)

    def _chunks(self, group: int, titles: list[str]) -> Iterator[tuple[int, int]]:
        described = self.footer.row_group(group)
        for chunk in map(described.column, range(described.num_columns)):
            if any(f"{chunk.path_in_schema}.".startswith(f"{title}.") for title in titles):
                start = chunk.dictionary_page_offset or chunk.data_page_offset
                yield start, start + chunk.total_compressed_size

    def _fetch(self, ranges: list[tuple[int, int]]) -> None:
        starts, ends = ([each[place] for each in ranges] for place in range(2))
        found = self.path.fs.cat_ranges([self.path.path] * len(ranges), starts, ends, on_error="raise")
        for start, data in zip(starts, found, strict=True):
            self.copy.seek(start)
            self.copy.write(data)
        self.copy.flush()


@contextmanager
def open_parquet(path: UPath, size: int) -> Iterator[ParquetFile]:
    with NamedTemporaryFile(suffix=".parquet") as copy, parquet_faults_explained(path):
        yield ParquetFile(path, size, copy)


@contextmanager
def parquet_faults_explained(path: UPath) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, pl.exceptions.ComputeError) as error:
        raise InputError(f"{path}: cannot be read as Parquet ({first_line(error)}). Write it again.") from None
