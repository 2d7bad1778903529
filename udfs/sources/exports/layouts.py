"""Finds which of a table's columns holds each thing that is read, and gives an account of it."""

import re
from dataclasses import dataclass

from divshift.config import SourceConfig
from divshift.errors import InputError, some, suggest
from divshift.udfs.sources.carried import carried_names
from divshift.udfs.sources.exports.choosing import Chooser
from divshift.udfs.sources.exports.fields import FIELDS, PLACE
from divshift.udfs.sources.exports.name_columns import NAMES, choose_names
from divshift.udfs.sources.exports.place_columns import choose_place
from divshift.udfs.sources.exports.portals import ANY, Code, Portal, built_in, portal_of
from divshift.udfs.sources.exports.sample import Sample
from divshift.udfs.sources.exports.tables.table import Table

# What is worth a second look if it goes unused, with the words that its titles have.
WATCHED = {
    "dates": r"date|datum|fecha|\bdata\b|\bday\b|\bdia\b|time",
    "observers": r"observer|observad|observat(eu|o)r|recorder|collect(or|eur)|\bby\b|user|\bleg\b|person",
    "counts": r"\bcount\b|abund|quantity|individ|densit|^(number|total|n)$",
    "accuracy": r"accura|uncert|precis|error|resolution",
}
ENDS = r"start|begin|earliest|latest|end|\b(from|to|debut|fin|final|inicio|inicial|von|bis)\b"
LONGEST_SHOWN = 40


@dataclass(frozen=True)
class Layout:
    portal: Portal
    columns: dict[str, str]  # Of each field that the table has.
    codes: dict[Code, dict[str, str]]  # For each reason, a pattern for each column that can give it.
    carried: dict[str, str]  # The column of each name that `source.keep` makes.
    crs: str | None
    hemispheres: str
    has_global_ids: bool  # In all of its first rows.
    account: str

    def __contains__(self, field: str) -> bool:
        return field in self.columns

    @property
    def has_names(self) -> bool:
        return any(field in self for field in (*NAMES, "taxon_id"))


def layout_of(table: Table, source: SourceConfig) -> Layout:
    sample = Sample(table)
    portal = portal_of(list(table.titles.values()), source.portal)
    chooser = Chooser(sample, portal, source)
    hemispheres = choose_place(chooser, source)
    if lacking := [title for title in (*source.columns, *source.keep) if not sample.named(title)]:
        raise InputError(f"{table.path}: it has no column {lacking[0]}. {suggest(lacking[0], sample.titles.values())}")
    chooser.choose("occurrence_status")
    choose_names(chooser)
    if source.taxa and not sample.named("decimalLatitude"):  # Darwin Core's taxonID is its publisher's own.
        chooser.take("taxon_id", [column for column in sample.named("taxon_id") if column in chooser.free])
    for field in FIELDS:
        if field not in (*PLACE, *NAMES, "last_day"):
            chooser.choose(field)
    _choose_last_day(chooser)

    codes: dict[Code, dict[str, str]] = {}
    for reason, patterns in (each for declared in reversed(chooser.declarations) for each in declared.codes.items()):
        named = {column: pattern for title, pattern in patterns.items() for column in sample.named(title)}
        codes[reason] = codes.get(reason, {}) | {column: named[column] for column in named.keys() - chooser.unused}
    carried = {name: sample.named(title)[0] for title, name in carried_names(source).items()}
    ids = [chooser.chosen[field] for field in ("uuid", "gbif_id", "global_id") if field in chooser.chosen]
    has_global_ids = any(not sample.rows[column].has_nulls() for column in ids)
    account = _account(chooser, codes, hemispheres)
    return Layout(portal, chooser.chosen, codes, carried, source.crs, hemispheres, has_global_ids, account)


def _choose_last_day(chooser: Chooser) -> None:
    """An end belongs to the start with the same title, and not to any other date of the row."""

    def stem(column: str) -> str:
        return re.sub(ENDS, "", chooser.sample.words[column]).replace(" ", "")

    if (start := chooser.chosen.get("observed_on")) and "last_day" not in chooser.chosen:
        alike = [column for column in chooser.hinted("last_day") if stem(column) == stem(start)]
        chooser.take("last_day", [*chooser.declared("last_day"), *chooser.fitting("last_day", alike)])


def _account(chooser: Chooser, codes: dict[Code, dict[str, str]], hemispheres: str) -> str:
    """Say which column was taken for what, with a value, and which of the others might have been."""
    sample = chooser.sample
    uses = [(field, chooser.chosen[field]) for field in FIELDS if field in chooser.chosen]
    uses += [(f"whether {reason}", column) for reason, columns in codes.items() for column in sorted(columns)]
    rows = [(use, sample.titles[column], next(iter(sample.values(column)), "(blank)")) for use, column in uses]
    use_width, title_width = (max(len(row[place]) for row in rows) for place in range(2))
    lines = [f"{sample.path.name} is read as {chooser.portal.title}:"]
    lines += [f"  {use:{use_width}}  {title:{title_width}}  {_shown(value)}" for use, title, value in rows]

    lines += [f"Degrees with no sign are taken as {letter}." for letter in hemispheres]
    if "label" in chooser.chosen:
        lines.append("No column has scientific names, so each label counts as a species.")
    elif not chooser.chosen.keys() & {*NAMES, "taxon_id"}:
        lines.append("No column names a species.")
    coded = {column for columns in codes.values() for column in columns}
    spare = chooser.where([column for column in chooser.free if column not in coded], len)
    alike = {
        kind: [sample.titles[column] for column in spare if re.search(pattern, sample.words[column])]
        for kind, pattern in WATCHED.items()
    }
    if chooser.portal is built_in()[ANY] and "occurrence_status" not in chooser.chosen:
        either = chooser.where(spare, lambda values: set(values) == {"0", "1"})
        alike["presences and absences"] = [sample.titles[column] for column in either]
    lines += [f"Not used, though they may be {kind}: {some(titles, 6)}." for kind, titles in alike.items() if titles]
    lines.append('To read it otherwise, set source.columns, as in { "A title" = "observed_on", Another = "unused" }.')
    return "\n".join(lines)


def _shown(value: str) -> str:
    text = " ".join(value.split())
    return text if len(text) <= LONGEST_SHOWN else f"{text[: LONGEST_SHOWN - 3]}..."
