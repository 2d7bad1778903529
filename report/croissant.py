"""A release's tables in MLCommons' Croissant 1.0."""

from typing import Any

import polars as pl

from divshift.query.database import Database
from divshift.report.templates import CITATION

TABLES = {
    "observations": "A row for each kept observation, with its split and each layer's value at its place.",
    "photos": "A row for each kept photo, with its licence and whom to credit.",
    "species": "A row for each kept species.",
    "partitions": "A row for each labelled photo in each partition that it is in.",
    "funnel": "How many observations each rule dropped.",
}
LICENCES = {
    "CC0": "https://creativecommons.org/publicdomain/zero/1.0/",
    "PD": "https://creativecommons.org/publicdomain/mark/1.0/",
    **{
        f"CC-{terms.upper()}": f"https://creativecommons.org/licenses/{terms}/4.0/"
        for terms in ("by", "by-sa", "by-nd", "by-nc", "by-nc-sa", "by-nc-nd")
    },
}
UNKNOWN_RIGHTS = "https://rightsstatements.org/vocab/CNE/1.0/"
# The context that the specification asks for.
TERMS = (
    "citeAs column extract field fileProperty fileObject fileSet format includes isLiveDataset jsonPath key md5 "
    "parentField path recordSet references regex repeated replace samplingRate separator source subField transform"
)
CONTEXT = {
    "@language": "en",
    "@vocab": "https://schema.org/",
    "sc": "https://schema.org/",
    "cr": "http://mlcommons.org/croissant/",
    "rai": "http://mlcommons.org/croissant/RAI/",
    "dct": "http://purl.org/dc/terms/",
    "conformsTo": "dct:conformsTo",
    "data": {"@id": "cr:data", "@type": "@json"},
    "dataType": {"@id": "cr:dataType", "@type": "@vocab"},
    "examples": {"@id": "cr:examples", "@type": "@json"},
    **{term: f"cr:{term}" for term in TERMS.split()},
}


def croissant(database: Database) -> dict[str, Any]:
    manifest = database.manifest
    stored = database.release.tables
    about = manifest["config"].get("about", {})
    origin = "synthetic" if manifest["config"]["source"]["synthetic"] else "volunteers'"
    return {
        "@context": CONTEXT,
        "@type": "sc:Dataset",
        "conformsTo": "http://mlcommons.org/croissant/1.0",
        "name": f"divshift-{manifest['release']}",
        "description": f"A benchmark of biases in biodiversity photos, built from {origin} observations. "
        "Each photo has its own licence, which is in the photos table.",
        "license": _licences(database),
        "url": about.get("url") or ("./" if database.release.is_shared else database.release.folder.as_uri()),
        "creator": {"@type": "sc:Organization", "name": about.get("creator") or "DivShift"},
        "citeAs": CITATION,
        "datePublished": manifest["created"][:10],
        "version": f"{manifest['format']}.0.0",
        "distribution": [
            {
                "@type": "cr:FileSet",
                "@id": f"{table}-files",
                "name": f"{table}-files",
                "encodingFormat": "application/x-parquet",
                "includes": f"{table}/*.parquet",
            }
            for table in TABLES
        ],
        "recordSet": [_record_set(database, table, stored[table].partitioned_by) for table in TABLES],
    }


def _licences(database: Database) -> list[str]:
    """List the address of each licence in use. The table keeps no version, so it is the one that iNaturalist links."""
    codes = database.frame("SELECT DISTINCT license FROM photos")["license"]
    return sorted({LICENCES.get(code, UNKNOWN_RIGHTS) for code in codes}) or [UNKNOWN_RIGHTS]


def _record_set(database: Database, table: str, partitioned_by: str | None) -> dict[str, Any]:
    fields = []
    for name, kind in database.frame(f"SELECT COLUMNS(lambda c: c != 'geometry') FROM {table} LIMIT 0").schema.items():
        source: dict[str, Any] = {"fileSet": {"@id": f"{table}-files"}, "extract": {"column": name}}
        if name == partitioned_by:
            source |= {"extract": {"fileProperty": "fullpath"}, "transform": {"regex": f".*/{name}=([^/]*)/.*"}}
        fields.append(
            {"@type": "cr:Field", "@id": f"{table}/{name}", "name": name, "dataType": _type(kind), "source": source}
        )
    return {"@type": "cr:RecordSet", "@id": table, "name": table, "description": TABLES[table], "field": fields}


def _type(kind: pl.DataType) -> str:
    if kind.is_numeric():
        return "sc:Integer" if kind.is_integer() else "sc:Float"
    return {pl.Boolean: "sc:Boolean", pl.Date: "sc:Date"}.get(type(kind), "sc:Text")
