"""SQL over a store."""

from __future__ import annotations

from typing import TYPE_CHECKING

import divshift
from divshift.io.files import Place, locate
from divshift.query.definitions import for_hive, for_spark
from divshift.query.output import FORMATS, write_rows

if TYPE_CHECKING:
    import pyarrow as pa


def sql(
    query: str, store: Place, release: str | None = None, output: Place | None = None, format: str | None = None
) -> pa.Table | None:
    """Give a query's rows. With `output`, they are streamed to that file instead, as csv, json or parquet.

    With no `format`, it is that of the file's suffix, or else csv.
    """
    with divshift.open(store, release).relation(query) as rows:
        if output is None:
            return rows.to_arrow_table()
        suffix = locate(output).suffix.lower().removeprefix(".")
        write_rows(rows, locate(output), format or (suffix if suffix in FORMATS else "csv"))
        return None


def definitions(store: Place, engine: str) -> list[str]:
    """Give the statements that define the tables in spark, athena or trino."""
    definer = {"spark": for_spark, "athena": for_hive, "trino": for_hive}[engine]
    return list(definer(divshift.open(store).release))
