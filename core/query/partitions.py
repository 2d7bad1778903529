"""A release's partitions as frames of labelled photos, which is what training and scoring work on."""

from collections.abc import Iterable, Sequence
from functools import cached_property, lru_cache

import polars as pl

from divshift.config import Config
from divshift.errors import InputError, suggest
from divshift.photos.statuses import Status
from divshift.query import catalog
from divshift.query.database import Database
from divshift.query.sql import identifier, literal

TRAIN = pl.col("split") == "train"
VALIDATION = pl.col("split") == "validation"
TEST = pl.col("split") == "test"
FETCHED = pl.col("status").eq_missing(Status.OK.value)
STILL_FETCHABLE = pl.col("status").is_null() | (pl.col("status") == Status.UNAVAILABLE.value)
UNLABELLED = "unlabelled"
OBSERVATION_NUMBER = catalog.OBSERVATION_NUMBER["duckdb"]


class Partitions:
    def __init__(self, database: Database, config: Config, needs_photos: bool = True) -> None:
        """If nothing `needs_photos`, a shared release's photos stand as they did when it was shared."""
        self.database = database
        self.config = config
        self.statuses = statuses_of(database, config.photos.size, needs_photos)
        # A study goes through one training partition's pairs in turn.
        self.photos = lru_cache(maxsize=3)(self._read)

    def _read(self, name: str) -> pl.DataFrame:
        """Read a row for each photo, in id order. `label` is the id of its taxon at the rank being learnt."""
        names = self.database.manifest["partitions"]
        if name not in names and self.config.partition_rule(name) is None:
            raise InputError(f"{self.database.release.folder}: there is no partition {name}. {suggest(name, names)}")
        members = self.database.frame(f"SELECT {self._key} AS key, split FROM partitions WHERE name = ?", [name])
        members = members.cast({"split": pl.Categorical}).sort("key")
        photos = self.labelled[self.labelled["key"].search_sorted(members["key"])]
        assert photos["key"].equals(members["key"]), "a partition holds only labelled photos"
        photos = photos.drop("key").insert_column(1, members["split"])
        return as_places(photos) if self.config.training.of_places else photos

    def unlabelled(self, name: str, required: bool = False) -> pl.DataFrame:
        """Give the fetched photos of a partition's unlabelled observations, each with its `file`. None is in test."""
        if UNLABELLED not in self.database.tables:
            if required:
                raise InputError(
                    f"{self.database.release.folder}: it does not list its unlabelled photos. Build again."
                )
            return pl.DataFrame(schema={"photo_id": pl.Int64, "file": pl.String, "bytes": pl.Int64})
        query = f"""
            SELECT photo_id, file, bytes, status
            FROM photos LEFT JOIN (FROM downloads WHERE size = ?) USING (photo_id)
            SEMI JOIN (FROM {UNLABELLED} WHERE name = ? AND split != 'test') USING (observation_uuid)
            WHERE NOT contested ORDER BY photo_id
        """
        photos = self.database.frame(query, [self.config.photos.size, name])
        require_fetched(photos, name, self.database)
        return photos.filter(FETCHED).drop("status")

    @property
    def group_columns(self) -> list[str]:
        """List the columns of `observations` that make the groups of a worst-group accuracy, and of GroupDRO."""
        study = self.config.study
        check_columns(self.database, study.group_by, "study.group_by")
        if study.group_by:
            return study.group_by
        has_land_use = study.land_use_layer in self.database.manifest["layers"]
        return [study.land_use_layer if has_land_use else "region"]

    @property
    def _has_photos(self) -> bool:
        return self.database.manifest["input_rows"]["photos"] > 0

    @property
    def _key(self) -> str:
        """Where a source has no photos, each observation stands for one."""
        return "photo_id" if self._has_photos else OBSERVATION_NUMBER

    @cached_property
    def labelled(self) -> pl.DataFrame:
        """This has every photo that a partition may hold, in order of `key`.

        Thus they are joined to observations only once.
        """
        one_each = "(SELECT NULL::BIGINT AS photo_id, observation_uuid, species_id FROM observations)"
        return self._described("photos" if self._has_photos else one_each)

    def tested(self, names: Iterable[str]) -> pl.DataFrame:
        """Give the test photos of some partitions, each once, in order of `key`. It is far quicker than `labelled`."""
        return self._described(f"""(
            SELECT DISTINCT photo_id, observation_uuid, species_id FROM partitions
            WHERE split = 'test' AND name IN ({", ".join(map(literal, names))})
        )""").with_columns(split=pl.lit("test"))

    def _described(self, photos: str) -> pl.DataFrame:
        study = self.config.study
        rows = self.database.frame(f"""
            SELECT {self._key} AS key, photo_id, species_id, o.* EXCLUDE observation_uuid FROM {photos} JOIN (
                SELECT observation_uuid, {OBSERVATION_NUMBER} AS observation, outing, observer_id, latitude, longitude,
                    {self._group(study.land_use_layer)} AS land_use, {self._group(study.ecoregion_layer)} AS ecoregion,
                    {" || ', ' || ".join(map(self._text, self.group_columns))} AS study_group
                FROM observations AS o WHERE labelled
            ) AS o USING (observation_uuid)
        """)
        rows = rows.join(self._labels.select("species_id", "label"), on="species_id")
        rows = rows.join(self.database.frame(self.statuses), on="photo_id", how="left")
        return rows.cast(dict.fromkeys(["land_use", "ecoregion", "study_group", "status"], pl.Categorical)).sort("key")

    @cached_property
    def _labels(self) -> pl.DataFrame:
        """A taxon that has no genus or family stands for itself."""
        rank = self.config.training.rank
        columns = f"species_id, coalesce({rank}_id, species_id) AS label, coalesce({rank}, species) AS name"
        return self.database.frame(f"SELECT {columns} FROM species ORDER BY ALL")

    def label_names(self) -> dict[int, str]:
        return dict(self._labels.select("label", "name").iter_rows())

    def _group(self, layer: str) -> str:
        return self._text(layer) if layer in self.database.manifest["layers"] else "NULL::VARCHAR"

    def _text(self, column: str) -> str:
        """Write the SQL for a column's value as text, or null for water."""
        value = f"o.{identifier(column)}"
        water = self.config.layers[column].water if column in self.config.layers else []
        is_water = " OR ".join(f"{value} = try(cast_to_type({literal(str(each))}, {value}))" for each in water)
        return f"CASE WHEN {is_water or 'false'} THEN NULL ELSE {value}::VARCHAR END"


def statuses_of(database: Database, size: str, needs_photos: bool) -> str:
    """Write a query for each `photo_id` that has been tried, with its `status`."""
    if database.release.is_shared and not needs_photos:
        return "SELECT photo_id, shared_status AS status FROM photos WHERE shared_status IS NOT NULL"
    return f"SELECT photo_id, status FROM downloads WHERE size = {literal(size)}"


def check_columns(database: Database, columns: Sequence[str], key: str) -> None:
    if not columns:
        return
    known = database.frame("SELECT column_name FROM (DESCRIBE observations)").to_series().to_list()
    if unknown := [name for name in columns if name not in known or name == "geometry"]:
        raise InputError(f"{key}: observations has no column {unknown[0]} to group by. {suggest(unknown[0], known)}")


def as_places(photos: pl.DataFrame) -> pl.DataFrame:
    """Keep one row for each observation, whose number stands in for `photo_id`."""
    places = photos.with_columns(photo_id="observation", status=pl.lit(Status.OK.value))
    return places.sort("photo_id", "split").unique("photo_id", keep="first", maintain_order=True)


def require_fetched(photos: pl.DataFrame, name: str, database: Database) -> None:
    """A run must not quietly miss photos that a second try would bring."""
    if photos["photo_id"].has_nulls():
        raise InputError(f"{database.release.dump}: it has no photos. Use --labels-only, or --recipe covariates.")
    if missing := len(photos.filter(STILL_FETCHABLE)):
        raise InputError(
            f"{database.release.store.root}: {missing:,} of the {len(photos):,} photos of {name} have not been "
            "fetched, and may still be. Run `divshift photos` first."
        )
