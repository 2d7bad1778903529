"""Finds the species in a scientific name as people write it: with authors, ranks, doubts and hybrids."""

import re
import unicodedata
from dataclasses import dataclass
from functools import lru_cache

CROSS = "\u00d7"
EPITHET = re.compile(r"[a-z][a-z-]+")
# Authors' particles look like epithets.
NOT_EPITHETS = {"auct", "da", "de", "del", "der", "du", "et", "ex", "hort", "in", "la", "le", "sensu", "van", "von"}
BELOW_SPECIES = {"subsp.", "ssp.", "subsp", "ssp", "var.", "var", "subvar.", "f.", "fo.", "forma"}
# Ser. with a capital is an author. Further on, a group is one of subspecies, and a ? is a damaged letter.
DOUBT = re.compile(
    r"(?i:\b(?:spp?|spec|cfr?|aff|nr|near|indet|agg|aggr|aggregate|complex|species|sect|section|subsect|subg|subgen"
    r"|subgenus|hybrid)\b(?!-))|\bser\.|\bseries\b|^\S*\?|^\S+ \S*[?/]|^\S+ \S+ (?:\?|(?i:group)\b)"
)
# What people write in place of a genus.
UNNAMED = re.compile(
    r"(?i)(un(id|ident\w*|kn?|known|det\w*|named|specified|recogni\w*)|in(det\w*|connue?|certae)|no[nt]?|none|other"
    r"|nil|blank|empty|desconocid[oa]|sin|sem|unbekannt|unbestimmt|onbekend)\W*"
)
WITH_AUTHOR = re.compile(r"^\S+ [a-z-]+ .*[A-Z]")
ABOVE_SPECIES = re.compile(
    r"(?i)kingdom|phylum|division|class|order|family|tribe|genus|section|series|complex|aggregate|group"
)


@dataclass(frozen=True)
class Name:
    genus: str | None = None
    species: str | None = None
    doubtful: bool = False  # It says that it is no one species.
    formula: bool = False  # It names a hybrid by its parents.


@lru_cache(maxsize=1 << 18)
def parse_name(text: str | None, has_authors: bool = True) -> Name:
    words = _words(text or "", has_authors)
    if words[:1] == [CROSS]:  # A hybrid genus.
        words = [" ".join(words[:2]), *words[2:]]
    if words and UNNAMED.fullmatch(words[0]):
        return Name(doubtful=True)
    if not words or not re.match(rf"({CROSS} )?[^\W\d]", words[0]) or DOUBT.fullmatch(words[0].rstrip(".")):
        return Name(doubtful=bool(DOUBT.search(" ".join(words))))
    genus = words[0]
    rest = words[1:]
    # Doubt about a variety leaves its species sure.
    sure = next((place for place, word in enumerate(rest) if word in BELOW_SPECIES and place), len(rest))
    if DOUBT.search(" ".join([genus, *rest[:sure]])):
        return Name(genus, doubtful=True)
    if rest[:1] == [CROSS]:
        named = _epithet(rest[1:])
        return Name(genus, f"{genus} {CROSS} {named}" if named else None)
    epithet = _epithet(rest)
    if not epithet:
        return Name(genus)
    if CROSS not in rest:
        return Name(genus, f"{genus} {epithet}")
    return _formula(genus, epithet, rest)


def _formula(genus: str, epithet: str, words: list[str]) -> Name:
    first, *others = (part.split() for part in " ".join(words).split(CROSS))
    is_below_species = bool(_epithet(first[1:]) or BELOW_SPECIES & set(first))
    parents = [f"{genus} {epithet}"]
    for other in others:
        other_genus = other[0] if other and other[0][0].isupper() else None
        other_epithet = _epithet(other[1:] if other_genus else other)
        if not other_epithet:
            if not is_below_species:
                return Name(genus, doubtful=True)
        elif other_genus and other_genus not in (genus, f"{genus[0]}."):
            parents.append(f"{other_genus} {other_epithet}")
        elif other_epithet != epithet and (other_genus or not is_below_species):
            parents.append(other_epithet)
    return Name(genus, f" {CROSS} ".join(parents), formula=len(parents) > 1)


def _epithet(words: list[str]) -> str | None:
    """Return the first word, or the one after a subgenus, if it can be an epithet."""
    first = next((word for word in words[:2] if not re.fullmatch(r"\([A-Z]\w+\)", word)), "")
    return first if EPITHET.fullmatch(first) and first not in NOT_EPITHETS | BELOW_SPECIES else None


def _words(text: str, has_authors: bool) -> list[str]:
    """Split a name into words, without markup, and with a hybrid's sign as a word of its own."""
    if not text.isascii():
        # The Codes allow only a diaeresis, and that is optional.
        letters = unicodedata.normalize("NFKD", text).replace(CROSS, f" {CROSS} ")
        text = "".join(letter for letter in letters if not unicodedata.combining(letter))
    text = re.sub(r"^([A-Za-z]{3,})\.([a-z]{3,})$", r"\1 \2", text)  # As R makes a name of it.
    text = re.sub(r"(?:[\s_*]|</?(?:i|em)>)+", " ", text).strip()
    # Where the case says nothing, only the genus gets a capital.
    if text.isupper() or text.islower() or (text.istitle() and not has_authors):
        text = re.sub(r"\b(?!x )\w", lambda letter: letter[0].upper(), text.lower(), count=1)
    elif re.match(r"[a-z]{4,} [a-z]", text):
        text = text[0].upper() + text[1:]
    return [CROSS if word in ("x", "X") else word for word in text.split()]
