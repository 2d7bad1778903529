"""Chooses the columns that hold a table's places, or says why none will do."""

import json
import re
from collections.abc import Sequence
from functools import partial

import polars as pl

from divshift.config import SourceConfig
from divshift.errors import some
from divshift.tables.lines import MissingColumns
from divshift.udfs.layers.crs import choose_crs
from divshift.udfs.sources.exports import evidence
from divshift.udfs.sources.exports.choosing import Chooser
from divshift.udfs.sources.exports.portals import ANY, built_in, portal_of, squash, words_of

IN_A_PLANE = {"latitude": "northing", "longitude": "easting"}
# The words for each axis' positive hemisphere, and for its negative one.
SIDES = {"latitude": ("n|north|norte", "s|south|sur|sul|sud"), "longitude": ("e|east|este", "w|west|oeste|ouest")}
NEGATIVE = {"latitude": "S", "longitude": "W"}


def may_hold_places(titles: Sequence[str], source: SourceConfig) -> bool:
    """Tell by its titles alone whether a line is worth trying as the header."""
    portal = portal_of(titles, source.portal)
    fields = (*IN_A_PLANE, *IN_A_PLANE.values(), "point")
    declarations = (portal, built_in()[ANY])
    named = {squash(title) for each in declarations for field in fields for title in each.columns.get(field, ())}
    named |= {squash(title) for title, field in source.columns.items() if field in fields}
    hinted = "|".join(pattern for each in declarations for field in fields for pattern in each.hints.get(field, ()))
    is_place = [squash(title) in named or re.search(hinted, words_of(title)) for title in titles]
    return len(titles) > 1 and bool(portal.join or any(is_place))


def choose_place(chooser: Chooser, source: SourceConfig) -> str:
    """Returns the letters of the hemispheres, S or W, that hold for all degrees which have no sign."""
    path = str(chooser.sample.path)
    if source.crs and choose_crs(None, source.crs, path, "source").is_projected:
        _choose_projected(chooser)
        return ""
    for axis in IN_A_PLANE:
        _choose_degrees(chooser, axis)
    if not chooser.chosen.keys() >= IN_A_PLANE.keys():
        chooser.choose("point")
        if "point" not in chooser.chosen:
            raise MissingColumns(_refusal(chooser, source))
        return ""
    for axis in IN_A_PLANE:
        _check_readable(chooser, axis)
    return "".join(_hemisphere(chooser, axis, source) for axis in IN_A_PLANE)


def _choose_degrees(chooser: Chooser, axis: str) -> None:
    if axis not in chooser.chosen:
        declared = chooser.declared(axis)
        fitting = chooser.fitting(axis, dict.fromkeys([*declared, *chooser.hinted(axis)]))
        with_decimals = chooser.where(fitting, lambda values: not _are_whole(values))
        bare = chooser.where(chooser.hinted(IN_A_PLANE[axis]), partial(evidence.are_degrees, axis))
        blank = [column for column in declared if chooser.sample.values(column).is_empty()]
        chooser.take(axis, [*with_decimals, *fitting, *bare, *blank, *declared])
    if axis in chooser.chosen and _are_whole(chooser.values(axis)):
        chooser.choose(f"{axis}_minutes")
    if f"{axis}_minutes" in chooser.chosen:
        chooser.choose(f"{axis}_seconds")
    chooser.choose(f"{axis}_hemisphere")


def _choose_projected(chooser: Chooser) -> None:
    for axis, field in IN_A_PLANE.items():
        if axis in chooser.chosen:
            chooser.chosen[field] = chooser.chosen.pop(axis)
        if field not in chooser.chosen and not chooser.take(field, _in_a_plane(chooser, axis)):
            raise MissingColumns(
                f"{chooser.sample.path}: source.crs is projected, and no column holds {field}s, among "
                f"{some(chooser.sample.titles.values(), 20)}. Leave source.crs out, or name one in source.columns."
            )


def _in_a_plane(chooser: Chooser, axis: str) -> list[str]:
    """List the columns that look like one axis of a projection."""
    field = IN_A_PLANE[axis]
    numbers = chooser.fitting(field, [*chooser.hinted(field), *chooser.declared(axis), *chooser.hinted(axis)])
    return chooser.where(numbers, lambda values: not evidence.fits("longitude", values))


def _check_readable(chooser: Chooser, axis: str) -> None:
    values = chooser.values(axis)
    if values.is_empty() or evidence.fits(axis, values):
        return
    sample = chooser.sample
    title, other = (sample.titles[chooser.chosen[each]] for each in (axis, *IN_A_PLANE.keys() - {axis}))
    if axis == "latitude" and evidence.fits("longitude", values):
        fix = f"If the two are swapped, add this to the config:{_line({title: 'longitude', other: 'latitude'})}"
    else:
        fix = 'If they are projected, set source.crs, such as "EPSG:32633". Otherwise write them as degrees.'
    raise MissingColumns(f"{sample.path}: most of {title} is no {axis}, such as {some(values)}. {fix}")


def _hemisphere(chooser: Chooser, axis: str, source: SourceConfig) -> str:
    values = chooser.values(axis)
    if f"{axis}_hemisphere" in chooser.chosen or values.str.contains(r"^[-\u2212NSEWO]|[NSEWO]$").any():
        return ""
    letter = NEGATIVE[axis]
    if source.hemispheres:
        return letter if letter in source.hemispheres else ""
    column = chooser.chosen[axis]
    # An S in one title may stand for "start", so that counts only if the longitude's has a side too.
    if all(_says(chooser, each, "|".join(SIDES[each])) for each in {axis, "longitude"}):
        return "" if _says(chooser, axis, SIDES[axis][0]) else letter
    # Decimal degrees have a sign by convention. Those with minutes have a letter, which may have been left out.
    with_minutes = values.str.contains(r"\d[^\d.,eE-]+\d").sum() > len(values) / 2
    if with_minutes or f"{axis}_minutes" in chooser.chosen:
        raise MissingColumns(
            f"{chooser.sample.path}: {chooser.sample.titles[column]} has degrees and minutes, and no hemisphere. "
            'Set source.hemispheres to "NE", "NW", "SE" or "SW".'
        )
    return ""


def _says(chooser: Chooser, axis: str, words: str) -> bool:
    return bool(re.search(rf"\b({words})\b", chooser.sample.words[chooser.chosen[axis]]))


def _refusal(chooser: Chooser, source: SourceConfig) -> str:
    sample = chooser.sample
    lacking = [axis for axis in IN_A_PLANE if axis not in chooser.chosen]
    if all(projected := [_in_a_plane(chooser, axis) for axis in reversed(IN_A_PLANE)]):
        x, y = (sample.titles[columns[0]] for columns in projected)
        return f'{sample.path}: {x} and {y} are not degrees. Set source.crs to their projection, such as "EPSG:32633".'
    mapping = dict(source.columns)
    for axis in lacking:
        like = chooser.fitting(axis, chooser.hinted(IN_A_PLANE[axis]))
        mapping[sample.titles[like[0]] if like else f"your {axis} column"] = axis
    return (
        f"{sample.path}: no column is known as {' or '.join(lacking)}, among {some(sample.titles.values(), 20)}. "
        f"If it has them in degrees, check this line, and add it to the config:{_line(mapping)}"
    )


def _line(mapping: dict[str, str]) -> str:
    pairs = ", ".join(f'{json.dumps(title, ensure_ascii=False)} = "{field}"' for title, field in mapping.items())
    return f"\n  source.columns = {{ {pairs} }}"


def _are_whole(values: pl.Series) -> bool:
    return values.str.contains(r"^-?\d+([.,]0+|\u00b0)?$").sum() > 0.9 * len(values)
