"""A release's partitions as frames of labelled photos, which is what training and scoring work on."""

from functools import lru_cache

import polars as pl

from divshift import catalog
from divshift.benchmark import Benchmark
from divshift.config import Config
from divshift.errors import InputError, suggest
from divshift.photo_status import Status
from divshift.sql import identifier, literal

TRAIN, VALIDATION, TEST = (pl.col("split") == split for split in ("train", "validation", "test"))
FETCHED = pl.col("status").eq_missing(Status.OK.value)
STILL_FETCHABLE = pl.col("status").is_null() | (pl.col("status") == Status.UNAVAILABLE.value)
OBSERVATION_NUMBER = catalog.OBSERVATION_NUMBER["duckdb"]


class Partitions:
    def __init__(self, benchmark: Benchmark, config: Config) -> None:
        self.benchmark, self.config = benchmark, config
        # A study goes through one training partition's pairs in turn.
        self.photos = lru_cache(maxsize=3)(self._read)

    def _read(self, name: str) -> pl.DataFrame:
        """A row a photo, in id order. `label` is the id of its taxon at the rank being learnt."""
        names = self.benchmark.manifest["partitions"]
        if name not in names and self.config.partition_rule(name) is None:
            raise InputError(f"{self.benchmark.release.folder}: there is no partition {name}. {suggest(name, names)}")
        study, rank = self.config.study, self.config.training.rank
        # A taxon that has no genus or family stands for itself.
        query = f"""
            SELECT p.photo_id, p.split, p.species_id, coalesce(s.{rank}_id, p.species_id) AS label,
                {OBSERVATION_NUMBER} AS observation, o.outing, o.observer_id, o.latitude, o.longitude, d.status,
                {self._group(study.land_use_layer)} AS land_use, {self._group(study.ecoregion_layer)} AS ecoregion
            FROM partitions AS p
            JOIN observations AS o USING (observation_uuid)
            JOIN species AS s ON s.species_id = p.species_id
            LEFT JOIN (FROM downloads WHERE size = ?) AS d USING (photo_id)
            WHERE p.name = ?
            ORDER BY p.photo_id, observation
        """
        photos = self.benchmark.frame(query, [self.config.photos.size, name])
        return as_places(photos) if self.config.training.of_places else photos

    def label_names(self) -> dict[int, str]:
        rank = self.config.training.rank
        query = f"SELECT DISTINCT coalesce({rank}_id, species_id), coalesce({rank}, species) FROM species"
        return dict(self.benchmark.frame(query).iter_rows())

    def _group(self, layer: str) -> str:
        """A layer's value as text, or null for water."""
        if layer not in self.benchmark.manifest["layers"]:
            return "NULL::VARCHAR"
        value = f"o.{identifier(layer)}"
        water = self.config.layers[layer].water if layer in self.config.layers else []
        is_water = " OR ".join(f"{value} = try(cast_to_type({literal(str(each))}, {value}))" for each in water)
        return f"CASE WHEN {is_water or 'false'} THEN NULL ELSE {value}::VARCHAR END"


def as_places(photos: pl.DataFrame) -> pl.DataFrame:
    """A row an observation."""
    places = photos.with_columns(photo_id="observation", status=pl.lit(Status.OK.value))
    return places.sort("photo_id", "split").unique("photo_id", keep="first", maintain_order=True)


def require_fetched(photos: pl.DataFrame, name: str, benchmark: Benchmark) -> None:
    """A run must not quietly miss photos that a second try would bring."""
    if photos["photo_id"].has_nulls():
        raise InputError(f"{benchmark.release.dump}: it has no photos. Use --labels-only, or --recipe covariates.")
    if missing := len(photos.filter(STILL_FETCHABLE)):
        raise InputError(
            f"{benchmark.release.store.root}: {missing:,} of the {len(photos):,} photos of {name} have not been "
            "fetched, and may still be. Run `divshift photos` first."
        )
