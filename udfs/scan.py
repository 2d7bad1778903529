"""Streams a piece of the dump, and writes the few rows that may be kept as Parquet.

An archive's tables come in any order, so reading observations does not wait for the taxa.
`sift_file` applies what could not be known while streaming.
"""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from datetime import date
from functools import partial
from itertools import chain
from typing import Any

import polars as pl
from upath import UPath

from divshift import files
from divshift.config import Filters, Source
from divshift.delimited import Parsed, describe_malformed
from divshift.errors import InputError
from divshift.lines import Block
from divshift.threads import map_ahead, usable_cores
from divshift.udfs.cleaning import TAXON_RULES, apply_rules, row_rules, tidy
from divshift.udfs.cover import Cover
from divshift.udfs.dump import OpenTable, Piece, open_tables
from divshift.udfs.key_filter import KeyFilter
from divshift.udfs.taxa import one_row_each, roll_up

ROWS_PER_FILE = 1_000_000
# Inflating takes one thread, and about this many parsers keep up with it.
MAX_PARSERS = 3
# With this many malformed rows, a piece that is past the limit is refused without reading on.
MALFORMED_ENOUGH = 100_000
SECONDS_BETWEEN_REPORTS = 2

Output = tuple[dict[str, pl.DataFrame], Counter[str]]


@dataclass(frozen=True)
class ScanPlan:
    source: Source
    filters: Filters
    cover: Cover
    today: date
    folder: UPath

    def raw_files(self, table: str) -> list[UPath]:
        return files.parquet_files(self.folder / "raw" / table)

    def raw(self, table: str) -> pl.DataFrame:
        return pl.concat(map(files.read_parquet, self.raw_files(table)))


def scan_piece(plan: ScanPlan, photos_only: bool, piece: Piece) -> Counter[str]:
    """Read a piece. The counts are keyed `table.reason`, and `table.rows` is the whole."""
    counts, position = Counter[str](), list[Any]()
    for table in open_tables(piece, plan.source.date_order, position):
        is_photos = table.name == "photos"
        # Photos that come before their observations are left for a second pass.
        if (photos_only and not is_photos) or (is_photos and not (photos_only or "observations.rows" in counts)):
            continue
        taxa_known = photos_only or "taxa.rows" in counts
        process = _processor(plan, table, taxa_known)
        report = partial(_report, plan, piece, position[0])
        # The empty block gives every output its schema, even if the table has no rows.
        outputs = map_ahead(process, chain(table.blocks, [Block(b"", None)]), min(MAX_PARSERS, usable_cores()))
        tally = write_all(plan, table.name, table.reader.where, outputs, piece.name, report)
        counts.update({f"{table.name}.{reason}": count for reason, count in tally.items()})
        if table.name == "taxa":
            save_taxa(plan, *roll_up(plan.raw("taxa"), plan.filters.taxon))
        if photos_only:
            break
    return counts


def save_taxa(plan: ScanPlan, lookup: pl.DataFrame, species: pl.DataFrame) -> None:
    files.write_parquet(plan.folder / "taxa.parquet", lookup, compression="lz4")
    files.write_parquet(plan.folder / "species" / "species.parquet", species, compression="snappy")


def sift_file(plan: ScanPlan, path: UPath) -> Counter[str]:
    """Finish a file of streamed rows, now that every table has been read."""
    rows, table = files.read_parquet(path), path.parent.name
    if table == "photos":
        if "attribution" not in rows.columns:
            rows = _credit(rows, one_row_each(plan.raw("observers"), "observer_id"))
        counts = Counter[str]()
    else:
        taxa = files.read_parquet(plan.folder / "taxa.parquet")
        rows, dropped = apply_rules(rows.join(taxa, on="taxon_id", how="left"), TAXON_RULES)
        counts = Counter({f"observations.{reason}": count for reason, count in dropped.items()})
        rows = rows.drop("in_clade")
    if table == "observations":
        # Neighbours meet the same polygons, which then stay in the processor's cache.
        rows = rows.sort((pl.col("latitude") * 8).floor(), "longitude")
    if table == "far":
        counts["observations.outside_regions"] = len(rows)
    else:
        files.write_parquet(plan.folder / table / path.name, rows, compression="snappy", row_group_size=100_000)
        counts[f"{table}.scanned"] = len(rows)
    return counts


def check_malformed(where: str, counts: Counter[str], limit: float, examples: pl.DataFrame) -> None:
    if counts["malformed"] > limit * counts["rows"]:
        raise InputError(
            f"{where}: {counts['malformed']:,} of {counts['rows']:,} rows are malformed, over the limit of "
            f"{limit:.2%}. Mend them, or raise source.max_malformed.{describe_malformed(examples)}"
        )


def _processor(plan: ScanPlan, table: OpenTable, taxa_known: bool) -> Callable[[Block], Output]:
    reader = table.reader
    if table.name == "observations":
        rules = row_rules(plan.filters, plan.today)
        return lambda block: clean_observations(reader.parse(block), rules, plan.cover)
    if table.name == "photos":
        column = reader.header.columns.index("observation_uuid")
        select = partial(KeyFilter(_wanted_uuids(plan, taxa_known)).select, column=column)
        return lambda block: _output("photos", reader.parse(block, select))
    return lambda block: _output(table.name, reader.parse(block))


def _output(table: str, parsed: Parsed) -> Output:
    malformed = len(parsed.malformed)
    counts = Counter(rows=len(parsed.rows) + parsed.passed_over + malformed, malformed=malformed)
    return {table: parsed.rows, f"malformed/{table}": parsed.malformed}, counts


def clean_observations(parsed: Parsed, rules: dict[str, pl.Expr], cover: Cover) -> Output:
    frames, counts = _output("observations", parsed)
    passing, dropped = apply_rules(parsed.rows, rules)
    near = cover.holds(passing["longitude"].to_numpy(), passing["latitude"].to_numpy())
    frames["observations"] = tidy(passing.filter(near))
    # Of a far-away row only the taxon matters, to say which rule it failed first.
    frames["far"] = passing.select("taxon_id").filter(~near)
    counts.update(dropped)
    return frames, counts


def _wanted_uuids(plan: ScanPlan, taxa_known: bool) -> Iterator[pl.Series]:
    clade = files.read_parquet(plan.folder / "taxa.parquet").filter("in_clade") if taxa_known else None
    for path in plan.raw_files("observations"):
        rows = files.read_parquet(path, ["observation_uuid", "taxon_id"])
        yield (rows if clade is None else rows.join(clade, on="taxon_id", how="semi"))["observation_uuid"]


def _credit(photos: pl.DataFrame, observers: pl.DataFrame) -> pl.DataFrame:
    credits = observers.select("observer_id", attribution=pl.coalesce("name", "login"))
    return photos.join(credits, on="observer_id", how="left").select(
        "photo_id",
        pl.col("observation_uuid").str.to_lowercase(),
        "extension",
        pl.col("license").str.to_uppercase(),
        "attribution",
    )


def write_all(
    plan: ScanPlan,
    table: str,
    where: str,
    outputs: Iterable[Output],
    stem: str,
    report: Callable[[], None] = lambda: None,
) -> Counter[str]:
    """Gather outputs into files. A retried task writes the same names, so nothing is doubled."""
    counts, waiting_rows, written = Counter[str](), Counter[str](), Counter[str]()
    waiting = defaultdict[str, list[pl.DataFrame]](list)
    reported = time.monotonic()

    def flush(name: str) -> None:
        path = plan.folder / "raw" / name / f"{stem}-{written[name]:05}.parquet"
        files.write_parquet(path, pl.concat(waiting.pop(name)), compression="snappy", statistics=False)
        written[name], waiting_rows[name] = written[name] + 1, 0

    for frames, tally in outputs:
        counts.update(tally)
        if counts["malformed"] > MALFORMED_ENOUGH and tally["malformed"]:
            check_malformed(where, counts, plan.source.max_malformed, frames[f"malformed/{table}"])
        for name, rows in frames.items():
            if len(rows) or name not in waiting:
                waiting[name].append(rows)
            waiting_rows[name] += len(rows)
            if waiting_rows[name] >= ROWS_PER_FILE * (16 if name == "far" else 1):
                flush(name)
        if time.monotonic() - reported > SECONDS_BETWEEN_REPORTS:
            reported = time.monotonic()
            report()
    for name in list(waiting):
        flush(name)
    return counts


def _report(plan: ScanPlan, piece: Piece, file: Any) -> None:
    files.write_json(plan.folder / "progress" / f"{piece.name}.json", file.tell() - piece.start)
