"""What changed from one release to another."""

from dataclasses import dataclass

import polars as pl

from divshift.query.database import Database
from divshift.query.sql import identifier
from divshift.stats.jsd import jsd
from divshift.store import Release


@dataclass(frozen=True)
class Changes:
    old: str
    new: str
    counts: dict[str, int]
    species_in: list[str]
    species_out: list[str]
    partitions: list[tuple[str, int, int, float | None]]  # Name, photos before, photos after, JSD.


def changes(old: Release, new: Release) -> Changes:
    database, before = Database(new), identifier(old.name)
    observations = f"""
        SELECT count_if(a.labelled IS NULL) AS "observations added",
            count_if(b.labelled IS NULL) AS "observations removed",
            count_if(a.labelled IS NOT NULL AND b.labelled IS NOT NULL AND (
                a.species_id IS DISTINCT FROM b.species_id OR a.labelled != b.labelled
            )) AS "observations relabelled",
            count(*) FILTER (a.split != b.split) AS "observations in another split"
        FROM {before}.observations AS a FULL JOIN observations AS b USING (observation_uuid)
    """
    relicensed = "a.photo_id = b.photo_id AND a.license IS DISTINCT FROM b.license"
    photos = f"""
        SELECT count(DISTINCT b.observation_uuid) FILTER ({relicensed}) AS "observations relicensed",
            count_if(a.photo_id IS NULL) AS "photos added", count_if(b.photo_id IS NULL) AS "photos removed",
            count(*) FILTER ({relicensed}) AS "photos relicensed"
        FROM {before}.photos AS a FULL JOIN photos AS b ON a.photo_id = b.photo_id
    """
    rows = (database.sql(query).to_pylist()[0] for query in (observations, photos))
    counts = {name: int(count or 0) for row in rows for name, count in row.items()}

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
    return Changes(
        old.name,
        new.name,
        counts,
        species("main", before),
        species(before, "main"),
        [*map(_partition, sizes.partition_by("name"))],
    )


def _partition(rows: pl.DataFrame) -> tuple[str, int, int, float | None]:
    before, after = rows["before"].to_numpy(), rows["after"].to_numpy()
    return rows["name"][0], int(before.sum()), int(after.sum()), jsd(before, after, over="all")
