"""Checks that an export's columns hold what the filters and partitions need."""

import re
from collections.abc import Iterator

from upath import UPath

from divshift.config import EVERY_TAXON, Config, Filters, Inat2021Sampler, SourceConfig
from divshift.config_file import read_preset
from divshift.errors import InputError
from divshift.udfs.sources.exports.layouts import Layout

# For each thing that may be needed, the fields of which one will do.
FIELDS_FOR = {
    "grade": ("quality_grade", "occurrence_id", "institution_code"),
    "accuracy": ("positional_accuracy", "public_positional_accuracy"),
    "date": ("observed_on", "day"),
    "observer": ("observer", "user_id"),
}


def clade_name(config_taxon: int | str) -> tuple[str, str | None]:
    """Return the clade's name, and its rank if that is known."""
    clades = read_preset("clades.named")
    for number, (name, rank) in clades.items():
        if str(config_taxon).lower() in (number, name.lower()):
            return name, rank
    if isinstance(config_taxon, int):
        raise InputError(
            f"filters.taxon: without source.taxa, the id {config_taxon} means nothing. Write its name instead."
        )
    return config_taxon, None


def check_needs(table: UPath, layout: Layout, has_licences: bool, config: Config) -> list[str]:
    """Refuse a table that lacks what a filter needs, and return remarks on the partitions that will be empty."""
    lacks = {need for need, fields in FIELDS_FOR.items() if not any(field in layout for field in fields)}
    if layout.portal.has_every_grade and "quality_grade" not in layout:  # Its own addresses say nothing of a grade.
        lacks.add("grade")
    faults = list(_filter_faults(layout, has_licences, lacks, config.filters, config.source))
    if faults:
        raise InputError("\n".join(f"{table}: {fault}" for fault in faults))
    return [f"{table.name} {remark}" for remark in _empty_partitions(lacks, config)]


def _filter_faults(
    layout: Layout, has_licences: bool, lacks: set[str], filters: Filters, source: SourceConfig
) -> Iterator[str]:
    needs = {
        "grade": (filters.grades and not source.grade, 'Set source.grade = "research" to trust every record'),
        "accuracy": (filters.needs_accuracy, "Set filters.keep_blank_accuracy = true"),
        "date": (filters.years or filters.min_years, "Set filters.years = [] and filters.min_years = 0"),
    }
    for need, (needed, fix) in needs.items():
        if needed and need in lacks:
            yield f"it has no column {FIELDS_FOR[need][0]}, which a filter needs. {fix}, or name one in source.columns."
    if filters.licenses is not None and not has_licences:
        yield "it does not give its photos' licences. Leave filters.licenses out."
    if not source.taxa:
        name, rank = clade_name(filters.taxon)
        # The iconic taxon of every plant and fungus is its kingdom.
        iconic = "iconic_taxon_name" in layout and rank in ("kingdom", "class") and name != "Animalia"
        if rank and rank not in layout and not iconic:
            yield (
                f"it has no column for the {rank}, so it cannot say what is in {name}. Set source.taxa to "
                f'iNaturalist\'s taxa.csv, or filters.taxon to a wider clade, such as "Plantae" or "{EVERY_TAXON}".'
            )


def _empty_partitions(lacks: set[str], config: Config) -> Iterator[str]:
    words = {
        "observer": ["observer_id", "observer_observations"],
        "date": ["observed_on", "year", "weekday", *config.events],
    }
    if "grade" in lacks and not config.source.grade:
        yield 'has no grades, so nothing is labelled for a study. To trust every record, set source.grade = "research".'
    for need in sorted(lacks & words.keys()):
        needing = [
            name
            for name, rule in config.partitions.items()
            if isinstance(rule.sampler, Inat2021Sampler) or set(re.findall(r"\w+", rule.where)) & set(words[need])
        ]
        if needing:
            yield (
                f"has no {need}, so {', '.join(needing)} will be empty, and each observation is an outing of its own. "
                f"Export it with that column, or set partitions.{needing[0]} = false and so on."
            )
