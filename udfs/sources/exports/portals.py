"""Reads the declarations in `conf/portals`, and finds the one that a header belongs to."""

import re
import tomllib
import unicodedata
from collections.abc import Collection, Mapping
from functools import cache
from importlib.resources import files as package_files
from typing import Literal

import polars as pl
from pydantic import BaseModel, ValidationError, field_validator

from divshift.config import Section
from divshift.errors import InputError, first_line, suggest
from divshift.io import files
from divshift.udfs.sources.exports.fields import FIELDS, UNUSED

ANY = "any"

Code = Literal["absent", "rejected", "not_wild", "wrong_place", "no_day"]


class Join(Section):
    table: str  # The name of a file beside it, with the same ending.
    on: str


class Portal(BaseModel):
    model_config = Section.model_config

    title: str
    known_by: list[list[str]] = []  # A header has all the titles of one of these lists,
    unless: list[str] = []  # and none of these.
    known_by_only: list[list[str]] = []  # Or it has the first or second title of a list, and nothing outside it.
    prefix: str = "portal:"  # Of its `global_id`.
    local_prefix: str = "record:"  # Of its `id`.
    names_have_authors: bool = True
    has_every_grade: bool = False  # iNaturalist hands only research grade to others.
    utc_is_local: bool = False
    join: Join | None = None
    columns: dict[str, list[str]] = {}
    hints: dict[str, list[str]] = {}
    unlike: dict[str, str] = {}
    codes: dict[Code, dict[str, str]] = {}

    @field_validator("columns", "hints", "unlike")
    @classmethod
    def _of_known_fields(cls, by_field: Mapping[str, object]) -> Mapping[str, object]:
        if unknown := [field for field in by_field if field not in (*FIELDS, UNUSED)]:
            raise ValueError(f"there is no field {unknown[0]}. {suggest(unknown[0], FIELDS)}")
        return by_field

    @field_validator("codes")
    @classmethod
    def _of_patterns(cls, codes: dict[Code, dict[str, str]]) -> dict[Code, dict[str, str]]:
        for pattern in (pattern for columns in codes.values() for pattern in columns.values()):
            try:
                pl.Series([""]).str.contains(pattern)
            except pl.exceptions.ComputeError:
                raise ValueError(f"{pattern} is no regular expression") from None
        return codes

    def signs_in(self, header: Collection[str]) -> int:
        """Count the titles by which a header of squashed titles is known to be this portal's."""
        if any(squash(title) in header for title in self.unless):
            return 0
        whole = [len(titles) for titles in self.known_by if all(squash(title) in header for title in titles)]
        lists = ([squash(title) for title in titles] for titles in self.known_by_only)
        only = [len(header) for titles in lists if set(header) <= set(titles) and set(header) & set(titles[:2])]
        return max([*whole, *only], default=0)


def portal_of(titles: Collection[str], chosen: str | None) -> Portal:
    """Give the portal that `source.portal` names, or else the one of which the header has the most signs."""
    if chosen:
        return _chosen(chosen)
    header = set(map(squash, titles))
    best = max(built_in().values(), key=lambda portal: portal.signs_in(header))
    return best if best.signs_in(header) else built_in()[ANY]


@cache
def built_in() -> dict[str, Portal]:
    found = sorted(package_files("divshift.conf.portals").iterdir(), key=lambda file: file.name)
    declarations = (file for file in found if file.name.endswith(".toml"))
    return {file.name.removesuffix(".toml"): _parse(file.read_bytes(), file.name) for file in declarations}


def _chosen(name: str) -> Portal:
    if not name.endswith(".toml"):
        if name not in built_in():
            raise InputError(f"source.portal: there is no portal {name}. {suggest(name, built_in())}")
        return built_in()[name]
    if not (path := files.locate(name)).is_file():
        raise InputError(f"{path}: there is no such file. Check source.portal.")
    return _parse(path.read_bytes(), name)


def _parse(text: bytes, where: str) -> Portal:
    try:
        return Portal.model_validate(tomllib.loads(text.decode("utf-8-sig")))
    except ValidationError as error:
        fault = error.errors()[0]
        raise InputError(f"{where}: {'.'.join(map(str, fault['loc']))}: {fault['msg']}") from None
    except ValueError as error:
        raise InputError(f"{where}: not valid TOML: {first_line(error)}. Mend it and save it as UTF-8.") from None


def squash(title: str) -> str:
    """Drop a title's case and punctuation, and the prefix or address that a Darwin Core term may come with."""
    return re.sub(r"[\W_]", "", _without_namespace(title).lower())


def words_of(title: str) -> str:
    """Spell a title as words in lower case and without accents, so that `LatDD_Início` is `lat dd inicio`."""
    letters = unicodedata.normalize("NFKD", _without_namespace(title))
    plain = "".join(letter for letter in letters if not unicodedata.combining(letter))
    parted = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})|(?<=[^\W\d])(?=\d)", " ", plain)
    return " ".join(re.findall(r"[^\W_]+", parted.lower()))


def _without_namespace(title: str) -> str:
    return re.sub(r"(?i)^(dwc|dc|dcterms|gbif|ac|idigbio|symbiota)[:.]|^https?://.*/", "", title.strip())
