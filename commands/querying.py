"""SQL over a store."""

from __future__ import annotations

from typing import TYPE_CHECKING

import divshift
from divshift.io.files import Place, locate
from divshift.query.definitions import for_hive, for_spark
from divshift.query.output import write_rows

if TYPE_CHECKING:
    import pyarrow as pa


def sql(
    query: str, store: Place, release: str | None = None, output: Place | None = None, format: str = "csv"
) -> pa.Table | None:
    """A query's rows. With `output`, they are streamed to that file instead, as csv, json or parquet."""
    with divshift.open(store, release).relation(query) as rows:
        if output is None:
            return rows.to_arrow_table()
        write_rows(rows, locate(output), format)
        return None


def definitions(store: Place, engine: str) -> list[str]:
    """The statements that define the tables in spark, athena or trino."""
    return list({"spark": for_spark, "athena": for_hive, "trino": for_hive}[engine](divshift.open(store).release))
