"""A source's scan without Spark."""

from collections import Counter
from datetime import date

import polars as pl

from divshift.config_file import config_from, read_preset
from divshift.io import files
from divshift.udfs.layers.cover import Cover
from divshift.udfs.sources.registry import find_source
from divshift.udfs.sources.scan import ScanPlan, check_scan, sift_file

WIDE = ["filters.years=[]", "filters.min_years=0", "filters.taxon=Life", "filters.keep_blank_accuracy=true"]


def config_for(path, settings, grade="research"):
    own = {"source": {"dump": str(path), "grade": grade}, "regions": {"path": ""}}
    return config_from(read_preset("nawc"), own, [*WIDE, *settings], "")


def account_of(path, *settings):
    return "\n".join(find_source(config_for(path, settings)).check())


def scan(path, folder, *settings, grade="research"):
    """The kept observations with their species and any photo, and the counts of the dropped."""
    config = config_for(path, settings, grade)
    (source := find_source(config)).check()
    plan = ScanPlan(
        config.source, config.filters, Cover.everywhere(), date.today(), files.locate(folder) / files.unique_name()
    )
    counts = source.scan(plan, lambda work, items: total(map(work, items)))
    counts.update(source.scan_photos(plan, lambda work, items: total(map(work, items)), counts))
    check_scan(plan, counts)
    for table in ("observations", "photos"):
        for raw in plan.raw_files(table):
            counts.update(sift_file(plan, raw))
    rows, species, photos = (pl.read_parquet(plan.folder / table) for table in ("observations", "species", "photos"))
    rows = rows.join(species, on="species_id", how="left").join(photos, on="observation_uuid", how="left")
    dropped = {
        key.removeprefix("observations."): count for key, count in counts.items() if count and key.startswith("obs")
    }
    return rows.sort("observation_uuid", "photo_id"), {
        key: count for key, count in dropped.items() if key not in ("rows", "scanned")
    }


def total(counters):
    summed = Counter()
    for each in counters:
        summed.update(each)
    return summed
