"""Records whose places and dates are in a second table, of events or of cameras."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import polars as pl
from upath import UPath

from divshift.udfs.sources.exports.portals import squash
from divshift.udfs.sources.exports.tables.table import Batch, Table
from divshift.udfs.sources.source import RunTasks

OF_EVENT = "event_"
MOST_GENERATIONS = 10


@dataclass(frozen=True)
class JoinedTable(Table):
    """A column that both tables have is one column, in which the record's own value comes first."""

    path: UPath
    records: Table
    events: Table
    record_key: str
    event_key: str

    @property
    def titles(self) -> dict[str, str]:
        of_events = {ours: self.events.titles[theirs] for ours, theirs in self._from_events.items()}
        return self.records.titles | {name: title for name, title in of_events.items() if name.startswith(OF_EVENT)}

    def sample(self) -> pl.DataFrame:
        columns = list(self.titles)
        return self._read(Batch.of(self.records.sample()), self._all_events(columns, ()), columns, None)

    def pieces(self, run: RunTasks) -> Sequence[Any]:
        return self.records.pieces(run)

    def batches(self, piece: Any, columns: Sequence[str], checked: Sequence[str]) -> Iterator[Batch]:
        events = self._all_events(columns, checked)
        for batch in self.records.batches(piece, self._own(columns), checked):
            yield Batch(partial(self._read, batch, events), batch.malformed)

    @property
    def _from_events(self) -> dict[str, str]:
        """Map our name for each of the events' columns to their own."""
        shared = {squash(title): name for name, title in self.records.titles.items()}
        others = {name: title for name, title in self.events.titles.items() if name != self.event_key}
        return {shared.get(squash(title), OF_EVENT + name): name for name, title in others.items()}

    def _own(self, columns: Sequence[str]) -> list[str]:
        return list(dict.fromkeys([self.record_key, *(name for name in columns if not name.startswith(OF_EVENT))]))

    def _read(self, batch: Batch, events: pl.DataFrame, columns: Sequence[str], mask: pl.Series | None) -> pl.DataFrame:
        rows = batch.read(self._own(columns), mask)
        joined = rows.join(events, left_on=self.record_key, right_on="_key", how="left", maintain_order="left")
        return _filled(joined, [name for name in columns if name in rows.columns]).select(columns)

    def _all_events(self, columns: Sequence[str], checked: Sequence[str]) -> pl.DataFrame:
        """An event takes what it does not say from its parent, as Darwin Core has it."""
        wanted = {ours: theirs for ours, theirs in self._from_events.items() if ours in columns}
        by_title = {squash(title): name for name, title in self.events.titles.items()}
        links = {"_key": self.event_key, "_id": by_title.get("eventid", self.event_key)}
        links |= {"_parent": by_title["parenteventid"]} if "parenteventid" in by_title else {}
        read = list(dict.fromkeys([*links.values(), *wanted.values()]))
        batches = self.events.batches(None, read, [theirs for ours, theirs in wanted.items() if ours in checked])
        events = pl.concat(batch.read(read, None) for batch in batches).select(**links, **wanted)
        events = events.with_columns(pl.col(list(wanted)).replace("", None)).unique("_key", keep="first")
        parents = events.drop("_key").unique("_id", keep="first")
        for _ in range(MOST_GENERATIONS if "_parent" in links else 0):
            with_parent = events.join(parents, left_on="_parent", right_on="_id", how="left")
            events = _filled(with_parent, list(wanted)).with_columns(_parent="_parent_right").select(events.columns)
        return events.select("_key", *wanted)


def _filled(joined: pl.DataFrame, columns: Sequence[str]) -> pl.DataFrame:
    both = [name for name in columns if f"{name}_right" in joined.columns]
    return joined.with_columns(pl.col(name).replace("", None).fill_null(pl.col(f"{name}_right")) for name in both)
