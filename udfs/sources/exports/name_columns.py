"""Chooses the columns that name a table's species. A column called `Species` may hold any kind of name."""

import polars as pl

from divshift.errors import InputError, some
from divshift.udfs.sources.exports import evidence
from divshift.udfs.sources.exports.choosing import Chooser

NAME = "scientific_name"
NAMES = {NAME, "accepted_name", "ranked_species", "species", "label", "species_id"}
# A column whose title says nothing needs nearly all its values to be Latin.
SURE_SHARE = 0.8
# One that is declared to be scientific gives way only if hardly any are.
SOME_SHARE = 0.2


def choose_names(chooser: Chooser) -> None:
    for field in ("ranked_species", "genus", "accepted_name"):
        chooser.choose(field)
    chosen = chooser.chosen
    if NAME not in chosen and not chosen.keys() & {"species", "label", "species_id"}:
        _choose_scientific_name(chooser)
    if not chosen.keys() & {"ranked_species", "species", "label"}:
        species = [*chooser.declared("species"), *chooser.hinted("species")]
        epithets = chooser.where(species, _are_epithets) if "genus" in chosen else []
        chooser.take("species", [*epithets, *chooser.fitting(NAME, species)])
    if chosen.keys() & NAMES:
        return
    _refuse_a_matrix(chooser)
    # Only the first hint says that a column is scientific. It may hold nothing but genera and families.
    called_scientific = chooser.hinted(NAME, chooser.declarations[-1].hints[NAME][:1])
    last_resorts = [
        (NAME, chooser.where(chooser.hinted(NAME, ["."]), _are_surely_scientific)),
        (NAME, chooser.where(called_scientific, len)),
        ("species_id", chooser.declared("species_id")),
        ("label", chooser.where(chooser.hinted("label"), len)),
    ]
    for field, columns in last_resorts:
        if chooser.take(field, columns):
            return


def _refuse_a_matrix(chooser: Chooser) -> None:
    """Read row by row, a table with a column for each species would seem to be of one."""
    titles = chooser.sample.titles
    numbers = chooser.where(chooser.free, lambda values: values.str.contains(r"^[\d.,]+$").all())
    species = [titles[each] for each in numbers if _are_surely_scientific(pl.Series([titles[each].replace(".", " ")]))]
    if len(species) > max(2, len(numbers) / 2):
        raise InputError(
            f"{chooser.sample.path}: it has a column for each species ({some(species)}). "
            "Reshape it to a row for each species at each place, as R's pivot_longer does."
        )


def _choose_scientific_name(chooser: Chooser) -> None:
    declared = chooser.declared(NAME)
    hinted = [] if "ranked_species" in chooser.chosen else chooser.hinted(NAME)
    values = chooser.sample.values
    plausible = [
        each for each in declared if evidence.share_scientific(values(each)) > SOME_SHARE or not len(values(each))
    ]
    chooser.take(NAME, plausible or chooser.fitting(NAME, hinted) or declared)


def _are_epithets(values: pl.Series) -> bool:
    return values.str.contains(r"^[\pL-]+\.?$").sum() > len(values) / 2 and evidence.share_latin_words(values) > 0.7


def _are_surely_scientific(values: pl.Series) -> bool:
    """People's and places' names have a second capital."""
    has_one_capital = values.str.contains(r"^\p{Lu}\p{Ll}+[ _]\p{Ll}")
    return has_one_capital.sum() > len(values) / 2 and evidence.share_scientific(values) > SURE_SHARE
