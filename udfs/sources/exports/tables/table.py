"""What every kind of table has to give. Its columns go by their place, since titles may repeat or be empty."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import polars as pl
from upath import UPath

from divshift.tables.cells import NONE_MALFORMED
from divshift.udfs.sources.source import RunTasks

ROWS_AT_ONCE = 250_000


def column_at(place: int) -> str:
    return f"c{place}"


@dataclass(frozen=True)
class Batch:
    """Some rows. Most rows of a large source are far away, so their places can be read without the rest."""

    read: Callable[[Sequence[str], pl.Series | None], pl.DataFrame]  # Gives some columns, of the rows in a mask.
    malformed: pl.DataFrame = field(default_factory=lambda: NONE_MALFORMED)

    @classmethod
    def of(cls, rows: pl.DataFrame, malformed: pl.DataFrame = NONE_MALFORMED) -> "Batch":
        def read(columns: Sequence[str], mask: pl.Series | None) -> pl.DataFrame:
            return rows.select(columns) if mask is None else rows.select(columns).filter(mask)

        return cls(read, malformed)


class Table(Protocol):
    path: UPath

    @property
    def titles(self) -> dict[str, str]:
        """Give each column's title."""

    def sample(self) -> pl.DataFrame:
        """Read every column of the first rows."""

    def pieces(self, run: RunTasks) -> Sequence[Any]:
        """Divide the table among tasks."""
        return [None]

    def batches(self, piece: Any, columns: Sequence[str], checked: Sequence[str]) -> Iterator[Batch]:
        """Read a piece, of which only these columns will be asked for. Those that are `checked` must be good text."""


def titled(titles: Sequence[str]) -> dict[str, str]:
    return {column_at(place): title for place, title in enumerate(titles)}


def flattened(rows: pl.DataFrame) -> pl.DataFrame:
    """Keep numbers, text and dates as they are. A list of text is joined, and any other nested value is blank."""
    return rows.select(_flat(name, kind) for name, kind in rows.schema.items())


def _flat(name: str, kind: pl.DataType) -> pl.Expr:
    column = pl.col(name)
    if isinstance(kind, pl.List):  # As GBIF keeps its issues and observers, also as records of one field.
        inner = kind.inner
        if isinstance(inner, pl.Struct) and len(inner.fields) == 1:
            return column.list.eval(pl.element().struct[0].cast(pl.String)).list.join(";")
        if not inner.is_nested():
            return column.cast(pl.List(pl.String)).list.join(";")
    if kind.is_nested() or kind in (pl.Binary, pl.Duration, pl.Null):
        return pl.repeat(None, pl.len(), dtype=pl.String).alias(name)
    return column if kind.is_numeric() or kind.is_temporal() else column.cast(pl.String)
