"""A table's first rows, by which its columns are judged."""

from functools import cache

import polars as pl

from divshift.tables.conversion import as_text
from divshift.tables.kind import BLANKS
from divshift.udfs.sources.exports.portals import squash, words_of
from divshift.udfs.sources.exports.tables.table import Table

MOST_VALUES = 300


class Sample:
    def __init__(self, table: Table) -> None:
        self.path = table.path
        self.rows = table.sample()
        self.titles = readable_titles(table)
        self.squashed = {column: squash(title) for column, title in self.titles.items()}
        self.words = {column: words_of(title) for column, title in self.titles.items()}
        self.values = cache(self._values)

    def named(self, title: str) -> list[str]:
        """List the columns with this title, however it is spelt."""
        return [column for column, squashed in self.squashed.items() if squashed == squash(title)]

    def _values(self, column: str) -> pl.Series:
        """Give some of a column's distinct values that are not blank, beginning with its first."""
        text = as_text(self.rows[column]).drop_nulls().unique(maintain_order=True).str.strip_chars(' \t\r"')
        text = text.filter(~text.str.to_lowercase().is_in(BLANKS))
        return text.gather_every(len(text) // MOST_VALUES + 1)


def readable_titles(table: Table) -> dict[str, str]:
    """iNaturalist's `private_` columns give hidden places away, and are never read."""
    return {column: title for column, title in table.titles.items() if not squash(title).startswith("private")}
