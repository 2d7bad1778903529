"""One release's tables, with the photos, runs and results that its store holds."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from divshift.errors import InputError, suggest
from divshift.query import catalog, sql
from divshift.store import Release

if TYPE_CHECKING:
    import duckdb
    import polars as pl
    import pyarrow as pa


class Database:
    def __init__(self, release: Release) -> None:
        self.release = release

    def __repr__(self) -> str:
        return f"<DivShift release {self.release.name} in {self.release.store.root}>"

    @property
    def manifest(self) -> dict[str, Any]:
        return self.release.manifest

    @property
    def tables(self) -> list[str]:
        return sorted({*self.release.tables, *catalog.views(self.release)})

    def table(self, name: str) -> pa.Table:
        """A whole table, in memory."""
        if name not in self.tables:
            raise InputError(f"{self.release.folder}: there is no table {name}. {suggest(name, self.tables)}")
        return self.sql(f"FROM {name}")

    def sql(self, query: str, parameters: Sequence[Any] = ()) -> pa.Table:
        """The result of a DuckDB query. Each `?` in it stands for one of the parameters."""
        with self.relation(query, parameters) as rows:
            return rows.to_arrow_table()

    @contextmanager
    def relation(self, query: str, parameters: Sequence[Any] = ()) -> Iterator[duckdb.DuckDBPyRelation]:
        """The same, unread, for a result that is too large for memory."""
        with sql.connect(self.release, query) as connection, sql.query_errors():
            rows = connection.sql(query, params=list(parameters) or None)
            yield connection.sql("SELECT true AS done") if rows is None else rows

    def frame(self, query: str, parameters: Sequence[Any] = ()) -> pl.DataFrame:
        """The same as `sql`, as a Polars frame."""
        import polars as pl

        return pl.DataFrame(self.sql(query, parameters))
