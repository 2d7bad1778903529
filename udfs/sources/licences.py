"""Recognises open licences in free text. Text that says anything more, or anything else, is no open licence."""

import re
import unicodedata
from collections.abc import Iterable

import polars as pl

from divshift.errors import InputError, suggest

ADDRESS = re.compile(r"(?:https?://)?(?:www\.)?creativecommons\.org/(?:licenses|publicdomain)/([a-z-]+)(?:/[\w./-]*)?")
WORDS = {
    "creative ?commons": "cc",
    "attribution": "by",
    "non ?commercial": "nc",
    "share ?alike": "sa",
    "no ?deriv(?:s|atives?)(?: works)?": "nd",
    "public ?domain(?: mark)?": "pd",
    "cc (?:0|zero)": "cc0",
}
VERSION = r"(?: \d(?: \d)?)?(?: (?:international|unported|generic|universal|licen[cs]e|deed|legalcode|pd|dedication))*"
CODE = re.compile(rf"(cc0|pd|cc ?by(?: nc| nd| sa)*){VERSION}")
RESTRICTION = re.compile(r"\b(?:all rights|nc|not?|only|except|permission)\b")
OPEN = {"CC0", "PD", "CC-BY", "CC-BY-SA", "CC-BY-ND", "CC-BY-NC", "CC-BY-NC-SA", "CC-BY-NC-ND"}


def check_licences(wanted: Iterable[str]) -> None:
    for name in wanted:
        if not licence(name):
            raise InputError(f"filters.licenses: {name} is no open licence. {suggest(name, OPEN)}")


def licences(texts: pl.Series) -> pl.Series:
    distinct = texts.drop_nulls().unique()
    return texts.replace_strict(distinct, pl.Series(map(licence, distinct), dtype=pl.String), default=None)


def licence(text: str) -> str | None:
    """Return an open licence's code. It may stand in brackets after a credit, as iNaturalist and Flickr put it."""
    text = unicodedata.normalize("NFKC", text).lower().strip()
    if bracketed := re.fullmatch(r"(.+)\(([^()]+)\)\.?", text):
        before = _words(bracketed[1])
        code = licence(bracketed[2])
        restrictions = set(RESTRICTION.findall(before.replace("no rights reserved", "")))
        # The credit may not restrict the use any further than the licence does.
        allowed = {"nc"} if code and "NC" in code else set()
        return code if restrictions <= allowed else None
    if address := ADDRESS.fullmatch(text):
        text = "pd" if address[1] in ("mark", "publicdomain") else f"cc {address[1]}"
    words = re.sub("^(?=by )", "cc ", _words(text))
    found = CODE.fullmatch(words)
    if not found:
        return None
    terms = found[1].replace("ccby", "cc by").upper().split()
    code = "-".join([*terms[:2], *sorted(terms[2:])])
    return code if code in OPEN else None


def _words(text: str) -> str:
    plain = re.sub(r"[\W_]+", " ", text).strip()
    for spelt, term in WORDS.items():
        plain = re.sub(rf"\b(?:{spelt})\b", term, plain)
    return plain
