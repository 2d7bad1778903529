"""Two months of a synthetic dump, as dated archives."""

import gzip
import shutil

import polars as pl

from divshift.synthetic.dump import write_archive

TEXT = {"separator": "\t", "quote_char": None, "infer_schema": False}


def publish(dump, folder, date):
    folder.mkdir(exist_ok=True)
    write_archive(dump, folder / f"inaturalist-open-data-{date}.tar.gz")
    return f"--set=source.dump={folder}/inaturalist-open-data-*.tar.gz"


def changed(dump, target, **changes):
    """A copy of a dump, with a function applied to some of its tables."""
    shutil.copytree(dump, target)
    for table, change in changes.items():
        rows = change(pl.read_csv(dump / f"{table}.csv.gz", **TEXT).with_row_index("n")).drop("n")
        text = rows.write_csv(separator="\t", quote_style="never")
        (target / f"{table}.csv.gz").write_bytes(gzip.compress(text.encode()))
    return target


def month_one(dump, target):
    """It lacks the last 3% of the observations."""
    return changed(dump, target, observations=lambda rows: rows.head(len(rows) * 97 // 100))


def month_two(dump, target):
    """Of every hundred rows, one is deleted, and another is relabelled or relicensed."""
    n = pl.col("n") % 100

    def edit(column, value):
        return lambda rows: rows.filter(n != 0).with_columns(pl.when(n != 1).then(column).otherwise(pl.lit(value)))

    return changed(dump, target, observations=edit("taxon_id", "1000004"), photos=edit("license", "PD"))
