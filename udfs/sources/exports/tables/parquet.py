"""A table in one or many Parquet files."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from math import ceil

import polars as pl
import polars.selectors as cs
from upath import UPath

from divshift.errors import InputError
from divshift.io.streams import zip_of
from divshift.udfs.sources.exports.tables.parquet_file import ParquetFile, open_parquet, parquet_faults_explained
from divshift.udfs.sources.exports.tables.table import ROWS_AT_ONCE, Batch, Table, flattened, titled
from divshift.udfs.sources.source import RunTasks

PIECE_BYTES = 256 << 20
SAMPLE_ROWS = 10_000
# Under this share of the rows, it pays to decode only those that are wanted.
SPARSE = 0.2


@dataclass(frozen=True)
class Part:
    """Every nth run of a file's row groups."""

    path: UPath
    size: int
    first: int = 0
    step: int = 1


@dataclass(frozen=True)
class ParquetTable(Table):
    path: UPath
    sizes: dict[UPath, int]  # Of its files.
    names: tuple[str, ...]

    @classmethod
    def of(cls, path: UPath, sizes: dict[UPath, int]) -> "ParquetTable":
        """Spark leaves some parts with no bytes at all."""
        if not (sizes := {part: size for part, size in sizes.items() if size}):
            raise InputError(f"{path}: it is empty. Check that it was written in full.")
        with open_parquet(*next(iter(sizes.items()))) as file:
            return cls(path, sizes, tuple(file.schema))

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"sizes": {}}  # A task is told its own part.

    @property
    def titles(self) -> dict[str, str]:
        return titled(self.names)

    def sample(self) -> pl.DataFrame:
        for path, size in self.sizes.items():
            with open_parquet(path, size) as file:
                if runs := file.runs(SAMPLE_ROWS):
                    return flattened(self._columns(file, runs[0], list(self.titles)).head(SAMPLE_ROWS).collect())
        return pl.DataFrame(schema=dict.fromkeys(self.titles, pl.String))

    def pieces(self, run: RunTasks) -> Sequence[Part]:
        steps = {path: 1 if zip_of(path) else ceil(size / PIECE_BYTES) for path, size in self.sizes.items()}
        return [Part(path, self.sizes[path], first, step) for path, step in steps.items() for first in range(step)]

    def batches(self, piece: Part, columns: Sequence[str], checked: Sequence[str]) -> Iterator[Batch]:
        with open_parquet(piece.path, piece.size) as file:
            for groups in file.runs(ROWS_AT_ONCE)[piece.first :: piece.step]:
                yield Batch(partial(self._read, file, groups))

    def _read(self, file: ParquetFile, groups: range, columns: Sequence[str], mask: pl.Series | None) -> pl.DataFrame:
        with parquet_faults_explained(file.path):
            if mask is not None and not mask.any():
                return flattened(self._columns(file, range(0), columns).collect())
            if mask is not None and mask.sum() < SPARSE * len(mask):
                return flattened(self._columns(file, groups, columns, mask.arg_true()).collect())
            rows = self._columns(file, groups, columns).collect()
            return flattened(rows if mask is None else rows.filter(mask))

    def _columns(
        self, file: ParquetFile, groups: range, columns: Sequence[str], rows: pl.Series | None = None
    ) -> pl.LazyFrame:
        """A column that one part lacks is blank."""
        titles = self.titles
        held = {column: titles[column] for column in columns if titles[column] in file.schema}
        blank = {column: pl.repeat(None, pl.len(), dtype=pl.String) for column in columns if column not in held}
        found = {column: cs.by_name(title).as_expr() for column, title in held.items()}
        return file.scan(groups, list(held.values()), rows).select(**found, **blank).select(columns)
