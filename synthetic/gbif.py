"""Synthetic records in the layouts of GBIF's simple download and of its monthly snapshot."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow.parquet as pq

PARK = (-122.0, 36.0, -120.0, 38.0)  # West, south, east and north.
TITLES = """
    gbifID datasetKey occurrenceID kingdom phylum class order family genus species infraspecificEpithet taxonRank
    scientificName verbatimScientificName verbatimScientificNameAuthorship countryCode locality stateProvince
    occurrenceStatus individualCount publishingOrgKey decimalLatitude decimalLongitude coordinateUncertaintyInMeters
    coordinatePrecision elevation elevationAccuracy depth depthAccuracy eventDate day month year taxonKey speciesKey
    basisOfRecord institutionCode collectionCode catalogNumber recordNumber identifiedBy dateIdentified license
    rightsHolder recordedBy typeStatus establishmentMeans lastInterpreted mediaType issue
""".split()  # noqa: SIM905
LISTS = ("identifiedBy", "recordedBy", "typeStatus", "mediaType", "issue")
ISSUES = ["CONTINENT_DERIVED_FROM_COORDINATES", "COORDINATE_ROUNDED;TAXON_MATCH_FUZZY", None, "ZERO_COORDINATE"]
SPECIES = 100_000
OBSERVERS = 200_000
ROWS_A_PART = 500_000


def records(rows: int, in_park: float) -> Iterator[pl.DataFrame]:
    """Yield parts of a table. Species and observers have long tails, and the park's share is mixed among the rest."""
    taxa = _taxa()
    people = pl.select(pl.format("Synthetic O. Number{}", pl.int_range(OBSERVERS))).to_series()
    for first in range(0, rows, ROWS_A_PART):
        random = np.random.default_rng(first)
        count = min(ROWS_A_PART, rows - first)
        west, south, east, north = np.where(random.random((count, 1)) < in_park, PARK, (-100, -50, 170, 70)).T
        drawn = {
            "number": np.arange(first, first + count) + 4_000_000_000,
            "decimalLatitude": random.uniform(south, north).round(6),
            "decimalLongitude": random.uniform(west, east).round(6),
            "coordinateUncertaintyInMeters": random.lognormal(3, 2, count).round(),
            "eventDate": np.datetime64("2000-01-01", "ms") + random.integers(0, 8 * 10**8, count) * 1000,
            "recordedBy": people.gather(_long_tail(random, OBSERVERS, count)),
            "issue": pl.Series(ISSUES).gather(random.choice(len(ISSUES), count, p=[0.6, 0.2, 0.199, 0.001])),
            "dataset": _long_tail(random, 500, count),
        }
        yield _with_every_column(taxa[_long_tail(random, SPECIES, count)].hstack(pl.DataFrame(drawn)))


def write_download(path: Path, rows: int) -> None:
    with path.open("wb") as file:
        for number, part in enumerate(records(rows, in_park=1)):
            options = {"separator": "\t", "quote_style": "never", "datetime_format": "%Y-%m-%dT%H:%M:%S"}
            part.write_csv(file, include_header=number == 0, **options)  # type: ignore[call-overload]


def write_snapshot(folder: Path, rows: int, in_park: float) -> None:
    (parts := folder / "occurrence.parquet").mkdir(parents=True)
    (parts / "000000").touch()
    for number, part in enumerate(records(rows, in_park), start=1):
        table = part.with_columns(pl.col(LISTS).str.split(";")).rename(str.lower).to_arrow()
        pq.write_table(table, parts / f"{number:06}", store_schema=False)
    (folder / "citation.txt").write_text(f"Synthetic records ({folder.name}) in the layout of GBIF's snapshots.\n")


def _long_tail(random: np.random.Generator, among: int, count: int) -> np.ndarray:
    return (among ** random.random(count)).astype(np.int64) - 1


def _taxa() -> pl.DataFrame:
    def word(number: pl.Expr, start: str, ending: str) -> pl.Expr:
        return start + number.cast(pl.String).str.replace_many(list("0123456789"), list("bacedifolu")) + ending

    key = pl.int_range(SPECIES) + 1000
    names = pl.select(
        genus=word(key // 5, "Synth", "ia"), family=word(key // 100, "Synth", "aceae"), epithet=word(key, "fict", "us")
    )
    species = pl.format("{} {}", "genus", "epithet")
    return names.with_columns(
        species=species,
        scientificName=species + " (L.) Synth., 1899",
        verbatimScientificName=species,
        taxonKey=key,
        speciesKey=key,
    )


def _with_every_column(rows: pl.DataFrame) -> pl.DataFrame:
    day = pl.col("eventDate").dt
    dataset = pl.format("{}-0000-4000-8000-000000000000", pl.col("dataset").cast(pl.String).str.zfill(8))
    same = {"kingdom": "Plantae", "phylum": "Tracheophyta", "class": "Magnoliopsida", "order": "Synthetales"}
    same |= {"taxonRank": "SPECIES", "countryCode": "XX", "stateProvince": "Nowhere", "occurrenceStatus": "PRESENT"}
    same |= {"basisOfRecord": "HUMAN_OBSERVATION", "institutionCode": "SYNTH", "collectionCode": "Observations"}
    same |= {"license": "CC_BY_NC_4_0", "mediaType": "StillImage", "lastInterpreted": "2026-11-01T00:00:00.000Z"}
    rows = rows.with_columns(
        *(pl.lit(value).alias(title) for title, value in same.items()),
        gbifID=pl.col("number").cast(pl.String),
        occurrenceID=pl.format("https://example.org/records/{}", "number"),
        catalogNumber=pl.col("number").cast(pl.String),
        datasetKey=dataset,
        publishingOrgKey=dataset,
        identifiedBy="recordedBy",
        day=day.day().cast(pl.Int32),
        month=day.month().cast(pl.Int32),
        year=day.year(),
    )
    return rows.select(title if title in rows.columns else pl.lit(None, pl.String).alias(title) for title in TITLES)
