"""Gives each field a column: the one that the config names, or a declared one, or one whose title and values suit."""

import re
from collections.abc import Callable, Iterable

import polars as pl

from divshift.config import SourceConfig
from divshift.errors import InputError, suggest
from divshift.udfs.sources.exports import evidence
from divshift.udfs.sources.exports.fields import FIELDS, RANKS, UNUSED
from divshift.udfs.sources.exports.portals import ANY, Portal, built_in
from divshift.udfs.sources.exports.sample import Sample

# A column called `day` may hold anything from weekdays to whole dates, and one called `class` may hold 0 and 1.
ONLY_IF_FITTING = ("year", "month", "day", "point", *RANKS)


class Chooser:
    def __init__(self, sample: Sample, portal: Portal, source: SourceConfig) -> None:
        self.sample = sample
        self.portal = portal
        self.declarations = (portal, built_in()[ANY])
        self.chosen: dict[str, str] = {}
        self.unused = {column for title in portal.columns.get(UNUSED, ()) for column in sample.named(title)}
        for title, field in source.columns.items():
            if field not in (*FIELDS, UNUSED):
                raise InputError(f"source.columns: DivShift has no column {field}. {suggest(field, FIELDS)}")
            for column in sample.named(title)[:1]:
                if field == UNUSED:
                    self.unused.add(column)
                else:
                    self.chosen[field] = column

    def choose(self, field: str) -> None:
        if field in self.chosen:
            return
        declared = self.declared(field)
        blank = [column for column in declared if self.sample.values(column).is_empty()]
        unfit = [] if field in ONLY_IF_FITTING else declared
        self.take(field, [*self.fitting(field, declared), *blank] or self.fitting(field, self.hinted(field)) or unfit)

    def take(self, field: str, columns: Iterable[str]) -> bool:
        """Give a field the first of some columns, if there is one."""
        if column := next(iter(columns), None):
            self.chosen[field] = column
        return column is not None

    def declared(self, field: str) -> list[str]:
        own, usual = ([*portal.columns.get(field, ())] for portal in self.declarations)
        for_others = [title for other, titles in self.portal.columns.items() if other != field for title in titles]
        claimed = {column for title in for_others for column in self.sample.named(title)}
        columns = [column for title in own for column in self.sample.named(title)]
        columns += [column for title in usual for column in self.sample.named(title) if column not in claimed]
        return [column for column in dict.fromkeys(columns) if column in self.free]

    def hinted(self, field: str, patterns: Iterable[str] | None = None) -> list[str]:
        """List the free columns whose titles suggest a field, the likeliest first."""
        patterns = patterns or [pattern for portal in self.declarations for pattern in portal.hints.get(field, ())]
        unlike = [portal.unlike[field] for portal in self.declarations if field in portal.unlike]
        words = {column: self.sample.words[column] for column in self.free}
        words = {column: text for column, text in words.items() if not any(re.search(each, text) for each in unlike)}
        return list(dict.fromkeys(column for each in patterns for column in words if re.search(each, words[column])))

    def fitting(self, field: str, columns: Iterable[str]) -> list[str]:
        return self.where(columns, lambda values: evidence.fits(field, values))

    def where(self, columns: Iterable[str], passes: Callable[[pl.Series], object]) -> list[str]:
        return [column for column in columns if len(values := self.sample.values(column)) and passes(values)]

    def values(self, field: str) -> pl.Series:
        return self.sample.values(self.chosen[field])

    @property
    def free(self) -> list[str]:
        taken = {*self.unused, *self.chosen.values()}
        return [column for column in self.sample.titles if column not in taken]
