"""Reads PlantCLEF's folder of `<MediaId>.jpg` and `<MediaId>.xml` as a row for each photo."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import polars as pl
from upath import UPath

from divshift.config import Config
from divshift.config_file import config_from, read_preset
from divshift.errors import InputError
from divshift.tables import values
from divshift.tables.cells import MALFORMED
from divshift.tables.delimited import Parsed
from divshift.tables.plantclef_xml import read_records
from divshift.udfs.sources.scan import ScanPlan, check_scan, output_of, write_all
from divshift.udfs.sources.source import FinishedSource, RunTasks

REGION = "world"


def plantclef_config(folder: UPath, overrides: Sequence[str]) -> Config:
    preset = read_preset("nawc")
    own = {"source": dict.fromkeys(["dump", "photos"], str(folder)), "regions": {"path": str(folder), "keep": [REGION]}}
    others = {name: False for name in preset["partitions"] if name != "random"}
    rules = {"split": {"by": "observation"}, "partitions": others, "events": dict.fromkeys(preset["events"], False)}
    return config_from(preset, own | rules, overrides, str(folder))


@dataclass(frozen=True)
class PlantClefFolder(FinishedSource):
    path: UPath

    def check(self, thorough: bool = False) -> list[str]:
        _list_xml(self.path)
        return []

    def partitions(self) -> list[str]:
        return ["random"]

    def files(self) -> list[UPath]:
        return [self.path]

    def scan(self, plan: ScanPlan, run: RunTasks) -> Counter[str]:
        return run(partial(_convert, plan), [self.path])


def _list_xml(folder: UPath) -> list[str]:
    names = sorted(name.removeprefix(f"{folder.path}/") for name in folder.fs.find(folder.path))
    xml = [name for name in names if name.endswith(".xml") and "/." not in f"/{name}"]
    if not xml:
        raise InputError(f"{folder}: there is no XML file in it. Give the folder of <MediaId>.jpg and <MediaId>.xml.")
    return xml


def _convert(plan: ScanPlan, folder: UPath) -> Counter[str]:
    names = _list_xml(folder)
    records, malformed = read_records(folder, names)
    id_in_file_name = pl.col("xml").str.extract(r"(\d+)\.xml$").cast(pl.Int64, strict=False)
    records = records.with_columns(pl.col("mediaid").fill_null(id_in_file_name))
    nameless = [
        (str(folder / name), None, "it has no MediaId", "")
        for name in records.filter(pl.col("mediaid").is_null())["xml"]
    ]
    malformed = pl.concat([malformed, pl.DataFrame(nameless, MALFORMED, orient="row")])
    rows = (
        records.with_columns(observer_id=values.stable_ids(records["author"]))
        .drop_nulls("mediaid")
        .select(
            "observer_id",
            "latitude",
            "longitude",
            "genus",
            "family",
            photo_id="mediaid",
            observation_uuid=pl.coalesce(
                pl.format("plantclef:{}", "observationid"), pl.format("plantclef-image:{}", "mediaid")
            ),
            taxon_id="classid",
            label=pl.col("classid").cast(pl.String),
            species=pl.when(pl.col("classid").is_not_null()).then(
                pl.coalesce("species", pl.format("class {}", "classid"))
            ),
            observed_on="date",
            positional_accuracy=pl.lit(None, pl.Float64),
            quality_grade=pl.lit(None, pl.String),
            license=pl.lit(None, pl.String),
            region=pl.lit(REGION),
            extension=pl.lit("jpg"),
            attribution="author",
            path=pl.col("xml").str.replace(r"\.xml$", ".jpg"),
        )
    )
    counts = write_all(plan, "photos", [output_of("photos", Parsed(rows, malformed, list))], "folder")
    check_scan(plan, counts)
    if not rows["label"].count():
        raise InputError(
            f"{folder}: no file has a ClassId. Import the training folder, and give this one to `predict`."
        )
    return counts
