"""What changed from one release to another. `diff` shows these figures, and the gates of `refresh` judge them."""

from dataclasses import dataclass

import polars as pl

from divshift.query.database import Database
from divshift.query.sql import DRIVER_MEMORY, identifier
from divshift.stats.jsd import jsd
from divshift.store import Release

KEYS = {"observations": "observation_uuid", "photos": "photo_id", "species": "species_id"}


@dataclass(frozen=True)
class ColumnChange:
    """How one column differs among the records that both releases hold."""

    table: str
    column: str
    records: int
    changed: int
    # These two leave out the records of the one species that lost most of them in a taxonomic change.
    other_records: int
    other_changed: int

    @property
    def name(self) -> str:
        return f"{self.table}.{self.column}"

    @property
    def share(self) -> float:
        return self.changed / self.records


@dataclass(frozen=True)
class RecordChanges:
    counts: dict[str, int]
    columns: list[ColumnChange]


@dataclass(frozen=True)
class Changes(RecordChanges):
    old: str
    new: str
    species_in: list[str]
    species_out: list[str]
    partitions: list[tuple[str, int, int, float | None]]  # Name, photos before, photos after, JSD.


def changes(old: Release, new: Release) -> Changes:
    database = Database(new)
    before = identifier(old.name)

    def species(of: str, not_in: str) -> list[str]:
        query = f"SELECT species FROM {of}.species ANTI JOIN {not_in}.species AS other USING (species_id) ORDER BY 1"
        return database.frame(query).to_series().to_list()

    sizes = database.frame(f"""
        SELECT name, count(*) FILTER (old) AS before, count(*) FILTER (NOT old) AS after
        FROM (
            SELECT name, species_id, true AS old FROM {before}.partitions
            UNION ALL SELECT name, species_id, false FROM partitions
        )
        GROUP BY name, species_id ORDER BY name, species_id
    """)
    records = record_changes(old, new)
    partitions = [_partition(rows) for rows in sizes.partition_by("name")]
    entered = species("main", not_in=before)
    left = species(before, not_in="main")
    return Changes(records.counts, records.columns, old.name, new.name, entered, left, partitions)


def record_changes(old: Release, new: Release) -> RecordChanges:
    """Compare every column of the observations, photos and species that both releases hold."""
    tallies = {table: _tally(old, new, table) for table in KEYS}
    columns = [change for table, rows in tallies.items() for change in _column_changes(table, rows)]
    changed = {(each.table, each.column): each.changed for each in columns}

    def only_in(release: Release, table: str) -> int:
        return release.manifest["rows"][table] - int(tallies[table]["_records"].sum())

    photos_relicensed = changed["photos", "license"]
    counts = {
        "observations added": only_in(new, "observations"),
        "observations removed": only_in(old, "observations"),
        "observations relabelled": _relabelled(tallies["observations"]),
        "observations in another split": changed["observations", "split"],
        "observations relicensed": _observations_relicensed(old, new) if photos_relicensed else 0,
        "photos added": only_in(new, "photos"),
        "photos removed": only_in(old, "photos"),
        "photos relicensed": photos_relicensed,
    }
    return RecordChanges(counts, columns)


def _tally(old: Release, new: Release, table: str) -> pl.DataFrame:
    """Count the `_records` in common and the changes in each column, by their old `_species` and whether they `_moved`.

    A move is `_plausible` for a split or a lump if it is to a new species, to one of the same genus or to none.
    """
    before = identifier(old.name)
    old_types = _column_types(old, table)
    new_types = _column_types(new, table)
    common = [name for name in new_types if name in old_types and name not in (KEYS[table], "geometry")]

    def changes_in(name: str) -> str:
        column = identifier(name) if old_types[name] == new_types[name] else f"{identifier(name)}::VARCHAR"
        return f"count(*) FILTER (a.{column} IS DISTINCT FROM b.{column}) AS {identifier(name)}"

    query = f"""
        SET memory_limit = '{DRIVER_MEMORY}';
        SELECT a.species_id AS _species, a.species_id IS DISTINCT FROM b.species_id AS _moved,
            coalesce(goal.species_id IS NULL OR goal.genus_id = origin.genus_id, false) AS _plausible,
            count(*) AS _records, {", ".join(map(changes_in, common))}
        FROM {before}.{table} AS a JOIN main.{table} AS b USING ({KEYS[table]})
        LEFT JOIN {before}.species AS origin ON origin.species_id = a.species_id
        LEFT JOIN {before}.species AS goal ON goal.species_id = b.species_id
        GROUP BY ALL
    """
    return Database(new).frame(query)


def _column_types(release: Release, table: str) -> dict[str, str]:
    return dict(Database(release).frame(f"SELECT column_name, column_type FROM (DESCRIBE {table})").rows())


def _column_changes(table: str, tallies: pl.DataFrame) -> list[ColumnChange]:
    revised = tallies.filter("_moved", "_plausible", pl.col("_species").is_not_null())
    largest = revised.sort("_records", "_species").tail(1)
    counts = pl.exclude("_species", "_moved", "_plausible")
    totals = tallies.select(counts.sum()).row(0, named=True)
    excused = largest.select(counts.sum()).row(0, named=True)
    records = totals.pop("_records")
    return [
        ColumnChange(table, column, records, changed, records - excused["_records"], changed - excused[column])
        for column, changed in totals.items()
    ]


def _relabelled(tallies: pl.DataFrame) -> int:
    """An observation is relabelled if it has another species, or has gained or lost its label."""
    return tallies.select(pl.when("_moved").then("_records").otherwise("labelled").sum()).item()


def _observations_relicensed(old: Release, new: Release) -> int:
    query = f"""
        SELECT count(DISTINCT b.observation_uuid)
        FROM {identifier(old.name)}.photos AS a JOIN photos AS b USING (photo_id)
        WHERE a.license IS DISTINCT FROM b.license
    """
    return Database(new).frame(query).item()


def _partition(rows: pl.DataFrame) -> tuple[str, int, int, float | None]:
    before = rows["before"].to_numpy()
    after = rows["after"].to_numpy()
    return rows["name"][0], int(before.sum()), int(after.sum()), jsd(before, after, over="all")
