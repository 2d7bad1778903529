"""A release's partitions as frames of labelled photos, which is what training and scoring work on."""

from functools import cached_property, lru_cache

import polars as pl

from divshift.config import Config
from divshift.errors import InputError, suggest
from divshift.photos.statuses import Status
from divshift.query import catalog
from divshift.query.database import Database
from divshift.query.sql import identifier, literal

TRAIN, VALIDATION, TEST = (pl.col("split") == split for split in ("train", "validation", "test"))
FETCHED = pl.col("status").eq_missing(Status.OK.value)
STILL_FETCHABLE = pl.col("status").is_null() | (pl.col("status") == Status.UNAVAILABLE.value)
OBSERVATION_NUMBER = catalog.OBSERVATION_NUMBER["duckdb"]


class Partitions:
    def __init__(self, database: Database, config: Config) -> None:
        self.database, self.config = database, config
        # A study goes through one training partition's pairs in turn.
        self.photos = lru_cache(maxsize=3)(self._read)

    def _read(self, name: str) -> pl.DataFrame:
        """A row a photo, in id order. `label` is the id of its taxon at the rank being learnt."""
        names = self.database.manifest["partitions"]
        if name not in names and self.config.partition_rule(name) is None:
            raise InputError(f"{self.database.release.folder}: there is no partition {name}. {suggest(name, names)}")
        members = self.database.frame(f"SELECT {self._key} AS key, split FROM partitions WHERE name = ?", [name])
        members = members.cast({"split": pl.Categorical}).sort("key")
        photos = self._labelled[self._labelled["key"].search_sorted(members["key"])]
        assert photos["key"].equals(members["key"]), "a partition holds only labelled photos"
        photos = photos.drop("key").insert_column(1, members["split"])
        return as_places(photos) if self.config.training.of_places else photos

    @property
    def _has_photos(self) -> bool:
        return self.database.manifest["input_rows"]["photos"] > 0

    @property
    def _key(self) -> str:
        """Where a source has no photos, each observation stands for one."""
        return "photo_id" if self._has_photos else OBSERVATION_NUMBER

    @cached_property
    def _labelled(self) -> pl.DataFrame:
        """Every photo that a partition may hold, in order of `key`. So they are joined to observations only once."""
        study = self.config.study
        photos = (
            "photos"
            if self._has_photos
            else "(SELECT NULL::BIGINT AS photo_id, observation_uuid, species_id FROM observations)"
        )
        rows = self.database.frame(f"""
            SELECT {self._key} AS key, photo_id, species_id, o.* EXCLUDE observation_uuid FROM {photos} JOIN (
                SELECT observation_uuid, {OBSERVATION_NUMBER} AS observation, outing, observer_id, latitude, longitude,
                    {self._group(study.land_use_layer)} AS land_use, {self._group(study.ecoregion_layer)} AS ecoregion
                FROM observations AS o WHERE labelled
            ) AS o USING (observation_uuid)
        """)
        rows = rows.join(self._labels.select("species_id", "label"), on="species_id")
        rows = rows.join(self._statuses, on="photo_id", how="left")
        return rows.cast(dict.fromkeys(["land_use", "ecoregion", "status"], pl.Categorical)).sort("key")

    @cached_property
    def _statuses(self) -> pl.DataFrame:
        return self.database.frame("SELECT photo_id, status FROM downloads WHERE size = ?", [self.config.photos.size])

    @cached_property
    def _labels(self) -> pl.DataFrame:
        """A taxon that has no genus or family stands for itself."""
        rank = self.config.training.rank
        columns = f"species_id, coalesce({rank}_id, species_id) AS label, coalesce({rank}, species) AS name"
        return self.database.frame(f"SELECT {columns} FROM species ORDER BY ALL")

    def label_names(self) -> dict[int, str]:
        return dict(self._labels.select("label", "name").iter_rows())

    def _group(self, layer: str) -> str:
        """A layer's value as text, or null for water."""
        if layer not in self.database.manifest["layers"]:
            return "NULL::VARCHAR"
        value = f"o.{identifier(layer)}"
        water = self.config.layers[layer].water if layer in self.config.layers else []
        is_water = " OR ".join(f"{value} = try(cast_to_type({literal(str(each))}, {value}))" for each in water)
        return f"CASE WHEN {is_water or 'false'} THEN NULL ELSE {value}::VARCHAR END"


def as_places(photos: pl.DataFrame) -> pl.DataFrame:
    """A row an observation."""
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
