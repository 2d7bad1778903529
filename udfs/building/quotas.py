"""Draws the partitions that take only some of each species. Every draw is a seeded hash."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import polars as pl

from divshift.config import CapSampler, ImagenetSampler, Inat2021Sampler, Sampler, ThinSampler
from divshift.earth.space import COORDINATES
from divshift.udfs.building.splits import SPLITS
from divshift.udfs.hashes import xxhash64

# Each row's place among those of its species, in the frame's order.
RANK_IN_SPECIES = pl.int_range(pl.len()).over("species_id")
DRAWS = {"_observation_draw": "observation_uuid", "_observer_draw": "observer_id", "_photo_draw": "photo_id"}
BY_OBSERVATION = ["_observation_draw", "_photo_draw"]
BY_PHOTO = ["_photo_draw", "_observation_draw"]

Samplers = Mapping[str, Sampler | None]  # By the column that has each member's split.


class Quota:
    """A sampler's draw. It is given a partition's members in order of `BY_OBSERVATION`, each with its `split`."""

    def draw(self, photos: pl.DataFrame) -> pl.DataFrame:
        """Keep the photos that are drawn, with the splits that they are drawn for. `photos` holds whole species."""
        raise NotImplementedError

    def shortlist(self, photos: pl.DataFrame) -> pl.DataFrame:
        """Of some of a species' observations, keep all that can bear on its draw, whatever the others are."""
        return photos

    def is_exempt(self, split: pl.Expr) -> pl.Expr:
        """Tell whether a photo is a member without any draw."""
        return pl.lit(False)


@dataclass(frozen=True)
class Thin(Quota):
    """Whether a photo stays depends on all of its neighbours, so there is no shortlist."""

    sampler: ThinSampler

    def draw(self, photos: pl.DataFrame) -> pl.DataFrame:
        from divshift.earth.thinning import thinned  # Numba is slow to load.

        return thinned(photos, "_observation_draw", self.sampler.metres)


@dataclass(frozen=True)
class Cap(Quota):
    sampler: CapSampler

    def draw(self, photos: pl.DataFrame) -> pl.DataFrame:
        return pl.concat([self.shortlist(photos), photos.filter(self.is_exempt(pl.col("split")))])

    def shortlist(self, photos: pl.DataFrame) -> pl.DataFrame:
        return photos.filter(split="train").sort(BY_PHOTO).filter(RANK_IN_SPECIES.lt(self.sampler.train))

    def is_exempt(self, split: pl.Expr) -> pl.Expr:
        return split != "train"


@dataclass(frozen=True)
class Imagenet(Quota):
    sampler: ImagenetSampler

    def draw(self, photos: pl.DataFrame) -> pl.DataFrame:
        sampler = self.sampler
        left = photos.filter(pl.col("_observation_draw").n_unique().over("species_id") >= sampler.min_observations)
        drawn = []
        for split, quota in (("test", sampler.test), ("validation", sampler.validation), ("train", sampler.train)):
            drawn.append(left.filter(RANK_IN_SPECIES.lt(quota)).with_columns(split=pl.lit(split, SPLITS)))
            # If a quota fills in the middle of an observation, its other photos go to no split.
            left = left.join(drawn[-1], on="_observation_draw", how="anti", maintain_order="left")
        return pl.concat(drawn)

    def shortlist(self, photos: pl.DataFrame) -> pl.DataFrame:
        sampler = self.sampler
        observations = max(sampler.min_observations, sampler.test + sampler.validation + sampler.train)
        return photos.filter(pl.col("_observation_draw").rank("dense").over("species_id") <= observations)


@dataclass(frozen=True)
class Inat2021(Quota):
    sampler: Inat2021Sampler

    def draw(self, photos: pl.DataFrame) -> pl.DataFrame:
        sampler = self.sampler
        pooled = self._is_in_test_pool
        qualifies = (
            (pooled.sum() >= sampler.test)
            & (pl.col("observer_id").filter(pooled).drop_nulls().n_unique() >= sampler.min_test_observers)
            & ((~pooled).sum() >= sampler.min_other)
        )
        eligible = _first_photos(photos).filter(qualifies.over("species_id"))
        test = _observers_in_turn(eligible.filter(pooled), sampler.test).with_columns(split=pl.lit("test", SPLITS))
        others = _observers_in_turn(eligible.filter(~pooled), sampler.max_other).sort(BY_PHOTO)
        split = pl.when(RANK_IN_SPECIES.lt(sampler.validation)).then(pl.lit("validation")).otherwise(pl.lit("train"))
        others = others.with_columns(split=split.cast(SPLITS))
        quota = sampler.validation + (sampler.train or sampler.max_other)
        return pl.concat([test, others.filter(RANK_IN_SPECIES.lt(quota))])

    def shortlist(self, photos: pl.DataFrame) -> pl.DataFrame:
        sampler = self.sampler
        observations = _first_photos(photos)
        # The blank observer takes a turn, and does not count as one.
        for_test = max(sampler.test, sampler.min_test_observers + 1)
        for_others = max(sampler.max_other, sampler.min_other)
        test = _observers_in_turn(observations.filter(self._is_in_test_pool), for_test)
        others = _observers_in_turn(observations.filter(~self._is_in_test_pool), for_others)
        return pl.concat([test, others])

    @property
    def _is_in_test_pool(self) -> pl.Expr:
        return pl.col("observed_on").is_between(*self.sampler.test_dates)


QUOTAS: dict[type, Callable[[Any], Quota]] = {
    CapSampler: Cap,
    ImagenetSampler: Imagenet,
    Inat2021Sampler: Inat2021,
    ThinSampler: Thin,
}


def draw_quotas(photos: pl.DataFrame, samplers: Samplers, seed: int) -> pl.DataFrame:
    """Replace each member's split with the split that it is drawn for, or with null. `photos` holds whole species."""
    return _picked(photos, samplers, seed, lambda quota, members: quota.draw(members))


def shortlist_quotas(photos: pl.DataFrame, samplers: Samplers, seed: int) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Divide a share of some species into the memberships that need no draw, and a shortlist for `draw_quotas`."""
    quotas = _quotas(samplers)
    settled = photos.with_columns(
        pl.when(quota.is_exempt(pl.col(column))).then(column) for column, quota in quotas.items()
    )
    listed = _picked(photos, samplers, seed, lambda quota, members: quota.shortlist(members))
    listed = listed.with_columns(pl.lit(None, SPLITS).alias(column) for column in samplers if column not in quotas)
    return settled, listed.filter(pl.any_horizontal(pl.col(list(samplers)).is_not_null()))


def columns_to_thin_by(samplers: Iterable[Sampler | None]) -> list[str]:
    return COORDINATES if any(isinstance(each, ThinSampler) for each in samplers) else []


def _quotas(samplers: Samplers) -> dict[str, Quota]:
    return {column: QUOTAS[type(each)](each) for column, each in samplers.items() if type(each) in QUOTAS}


def _picked(
    photos: pl.DataFrame, samplers: Samplers, seed: int, pick: Callable[[Quota, pl.DataFrame], pl.DataFrame]
) -> pl.DataFrame:
    """Leave each quota's column set only in the rows that `pick` keeps."""
    if not (quotas := _quotas(samplers)):
        return photos
    keys = ["species_id", "observer_id", "observed_on", *columns_to_thin_by(samplers.values())]
    hashes = {draw: xxhash64(photos[key], seed) for draw, key in DRAWS.items()}
    rows = photos.select(*keys, *quotas, **hashes).with_row_index("row").sort(BY_OBSERVATION)
    for column, quota in quotas.items():
        picked = pick(quota, rows.select("row", *keys, *DRAWS, split=column).drop_nulls("split"))
        splits = pl.repeat(None, len(rows), dtype=SPLITS, eager=True).scatter(picked["row"], picked["split"])
        photos = photos.with_columns(splits.alias(column))
    return photos


def _first_photos(photos: pl.DataFrame) -> pl.DataFrame:
    return photos.unique("_observation_draw", keep="first", maintain_order=True)


def _observers_in_turn(observations: pl.DataFrame, quota: int) -> pl.DataFrame:
    turn = pl.int_range(pl.len()).over("species_id", "observer_id")
    return observations.sort(turn, "_observer_draw", "_observation_draw").filter(RANK_IN_SPECIES.lt(quota))
