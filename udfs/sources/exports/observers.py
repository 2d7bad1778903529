"""Gives one id to all the spellings of an observer's name."""

import polars as pl

from divshift.udfs.hashes import xxhash64

NOBODY = (
    r"^(unknown|unk|anonymous|anon|anonym|anonyme|anonimo|anonymi[sz]ed|desconocido|desconhecido|inconnu|unbekannt"
    r"|onbekend|none|nan|null|na|nd|sc|sn|sincolector|semcoletor|withheld|redacted|undisclosed|various"
    r"|(not|un)(recorded|specified|stated|known|given|available|provided|applicable)|no(data|collector|observer|name))"
    r"(collectors?|observers?|recorders?)?$|^(collector|observer|recorder)s?(unknown|notspecified|notrecorded)$|^[^\pL\d]*$"
)
# Ids lie above any of iNaturalist's, and a float holds them exactly.
LEAST_ID = 1 << 52


def observer_ids(names: pl.Series) -> pl.Series:
    """Spacing, capitals, accents and the marks around initials do not count."""
    distinct = names.drop_nulls().unique()
    plain = distinct.str.normalize("NFKD").str.to_lowercase().str.replace_all(r"""[\s.,"'()\[\]/\p{Mn}]""", "")
    ids = (xxhash64(plain) % LEAST_ID + LEAST_ID).set(plain.str.contains(NOBODY), None)
    return names.replace_strict(distinct, ids, default=None, return_dtype=pl.Int64)
