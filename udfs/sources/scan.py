"""What every source's scan shares: writing the rows that may be kept, and counting the others."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import date

import polars as pl
from upath import UPath

from divshift.config import Filters, SourceConfig
from divshift.earth.space import COORDINATES
from divshift.errors import InputError
from divshift.io import files
from divshift.tables.delimited import Parsed, describe_malformed
from divshift.udfs.layers.cover import Cover
from divshift.udfs.sources.cleaning import apply_rules, taxon_rules, tidy
from divshift.udfs.sources.licences import licences
from divshift.udfs.sources.taxa import one_row_each

ROWS_PER_FILE = 1_000_000
BANDS_PER_DEGREE = 8
# With this many malformed rows, a piece that is past the limit is refused without reading on.
MALFORMED_ENOUGH = 100_000
SECONDS_BETWEEN_REPORTS = 2
# The start of the name under which a field's unreadable cells are counted.
BLANKED = "blanked "
# What an export's row may be known by, if it has no global id. The first that no two different rows share is taken.
CANDIDATES = ["_by_id", "_by_occurrence_id", "_by_values", "_by_cells"]
# An export's `taxon_id` only stands for how its taxon was named. The lookup has the real one under this name.
SETTLED_TAXON = "_settled_taxon"

Output = tuple[dict[str, pl.DataFrame], Counter[str]]


@dataclass(frozen=True)
class ScanPlan:
    source: SourceConfig
    filters: Filters
    cover: Cover
    today: date
    folder: UPath

    def raw_folder(self, table: str) -> UPath:
        return self.folder / "raw" / table

    def raw_files(self, table: str) -> list[UPath]:
        return sorted(self.raw_folder(table).glob("**/*.parquet"), key=str)

    def raw(self, table: str) -> pl.DataFrame:
        return pl.concat(map(files.read_parquet, self.raw_files(table)))


def save_taxa(plan: ScanPlan, lookup: pl.DataFrame, species: pl.DataFrame) -> None:
    files.write_parquet(plan.folder / "taxa.parquet", lookup, compression="lz4")
    files.write_parquet(plan.folder / "species" / "species.parquet", species, compression="snappy")


def save_repeating(plan: ScanPlan, candidates: list[str]) -> None:
    files.write_json(plan.folder / "raw" / "repeating.json", candidates)


def sift_file(plan: ScanPlan, path: UPath) -> Counter[str]:
    """Finish a file of streamed observations or photos, now that the taxa and the observers have been read."""
    table = path.parent.name
    sift = {"observations": _sift_observations, "photos": _sift_photos}[table]
    rows, counts = sift(plan, _with_key(plan, files.read_parquet(path)))
    files.write_parquet(plan.folder / table / path.name, rows, synced=False, **files.FOR_NEXT_STAGE)
    counts["scanned"] = len(rows)
    return Counter({f"{table}.{reason}": count for reason, count in counts.items()})


def _with_key(plan: ScanPlan, rows: pl.DataFrame) -> pl.DataFrame:
    if CANDIDATES[0] not in rows.columns:
        return rows
    repeating = files.read_json(plan.folder / "raw" / "repeating.json")
    usable = [key for key in CANDIDATES if key not in repeating]
    return rows.with_columns(pl.coalesce("observation_uuid", *usable)).drop(CANDIDATES)


def _sift_observations(plan: ScanPlan, rows: pl.DataFrame) -> tuple[pl.DataFrame, Counter[str]]:
    taxa = files.read_parquet(plan.folder / "taxa.parquet")
    rows = rows.join(taxa, on="taxon_id", how="left", maintain_order="left")
    if SETTLED_TAXON in rows.columns:
        rows = rows.with_columns(taxon_id=SETTLED_TAXON).drop(SETTLED_TAXON)
    rows, dropped = apply_rules(rows, taxon_rules(plan.filters))
    # Neighbours meet the same polygons, which then stay in the processor's cache.
    band = (pl.col("latitude") * BANDS_PER_DEGREE).floor()
    return rows.drop("in_clade").sort(band, "longitude", maintain_order=True), dropped


def _sift_photos(plan: ScanPlan, rows: pl.DataFrame) -> tuple[pl.DataFrame, Counter[str]]:
    if "attribution" not in rows.columns:
        rows = _credit(rows, one_row_each(plan.raw("observers"), "observer_id"))
    return rows, Counter()


def check_scan(plan: ScanPlan, counts: Counter[str]) -> None:
    """Refuse a table with too many malformed rows."""
    for table in [key.removesuffix(".malformed") for key in +counts if key.endswith(".malformed")]:
        examples = next(filter(len, map(files.read_parquet, plan.raw_files(f"malformed/{table}"))))
        _check_malformed(plan, counts[f"{table}.malformed"], counts[f"{table}.rows"], examples)


def save_malformed(plan: ScanPlan, folder: UPath) -> None:
    for path in plan.raw_files("malformed"):
        files.write_bytes(folder / f"{path.parent.name}-{path.name}", path.read_bytes())


def _check_malformed(plan: ScanPlan, malformed: int, rows: int, examples: pl.DataFrame) -> None:
    if malformed > (limit := plan.source.max_malformed) * rows:
        raise InputError(
            f"{examples['file'][0]}: {malformed:,} of {rows:,} rows are malformed, over the limit of "
            f"{limit:.2%}. Mend them, or raise source.max_malformed.{describe_malformed(examples)}"
        )


def output_of(table: str, parsed: Parsed) -> Output:
    malformed = len(parsed.malformed)
    counts = Counter(rows=len(parsed.rows) + parsed.passed_over + malformed, malformed=malformed)
    return {table: parsed.rows, f"malformed/{table}": parsed.malformed}, counts


def clean_observations(parsed: Parsed, rules: dict[str, pl.Expr], cover: Cover) -> Output:
    """A row that is far from every kept region is counted as outside them before any other rule."""
    frames, counts = output_of("observations", parsed)
    longitudes, latitudes = parsed.rows.select(COORDINATES)
    is_covered = cover.holds(longitudes.fill_null(0).to_numpy(), latitudes.fill_null(0).to_numpy())
    is_far = longitudes.is_not_null() & latitudes.is_not_null() & pl.Series(~is_covered)
    passing, dropped = apply_rules(parsed.rows, {"outside_regions": pl.lit(is_far)} | rules)
    frames["observations"] = tidy(passing)
    counts.update(dropped)
    return frames, counts


def _credit(photos: pl.DataFrame, observers: pl.DataFrame) -> pl.DataFrame:
    credits = observers.select("observer_id", attribution=pl.coalesce("name", "login"))
    photos = photos.with_columns(licences(photos["license"]))
    return photos.join(credits, on="observer_id", how="left").select(
        "photo_id", pl.col("observation_uuid").str.to_lowercase(), "extension", "license", "attribution"
    )


def write_all(
    plan: ScanPlan, table: str, outputs: Iterable[Output], stem: str, report: Callable[[], None] = lambda: None
) -> Counter[str]:
    """Gather a table's outputs into files, and add up their counts. A retried task writes the same names."""
    counts = Counter[str]()
    waiting_rows = Counter[str]()
    written = Counter[str]()
    waiting = defaultdict[str, list[pl.DataFrame]](list)
    reported = time.monotonic()

    def flush(name: str) -> None:
        path = plan.raw_folder(name) / f"{stem}-{written[name]:05}.parquet"
        files.write_parquet(path, pl.concat(waiting.pop(name)), synced=False, **files.FOR_NEXT_STAGE)
        written[name] += 1
        waiting_rows[name] = 0

    for frames, tally in outputs:
        counts.update(tally)
        if counts["malformed"] > MALFORMED_ENOUGH and tally["malformed"]:
            _check_malformed(plan, counts["malformed"], counts["rows"], frames[f"malformed/{table}"])
        for name, rows in frames.items():
            if len(rows) or name not in waiting:
                waiting[name].append(rows)
            waiting_rows[name] += len(rows)
            if waiting_rows[name] >= ROWS_PER_FILE:
                flush(name)
        if time.monotonic() - reported > SECONDS_BETWEEN_REPORTS:
            reported = time.monotonic()
            report()
    for name in list(waiting):
        flush(name)
    return Counter({f"{table}.{reason}": count for reason, count in counts.items()})
