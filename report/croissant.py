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
    manifest, stored = database.manifest, database.release.tables
    origin = "synthetic" if manifest["config"]["source"]["synthetic"] else "volunteers'"
    return {
        "@context": CONTEXT,
        "@type": "sc:Dataset",
        "conformsTo": "http://mlcommons.org/croissant/1.0",
        "name": f"divshift-{manifest['release']}",
        "description": f"A benchmark of biases in biodiversity photos, built from {origin} observations.",
        "license": "Each photo has its own licence, which is in the photos table.",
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
