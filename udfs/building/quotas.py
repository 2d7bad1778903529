"""Draws the partitions that take only some of each species. Every draw is a seeded hash."""

from collections.abc import Iterable, Mapping
from typing import Any

import polars as pl

from divshift.config import CapSampler, ImagenetSampler, Inat2021Sampler, Sampler, ThinSampler
from divshift.udfs.building.hashes import xxhash64
from divshift.udfs.building.splits import SPLITS

# Each row's place among those of its species, in the frame's order.
RANK_IN_SPECIES = pl.int_range(pl.len()).over("species_id")
DRAWS = {"_observation_draw": "observation_uuid", "_observer_draw": "observer_id", "_photo_draw": "photo_id"}
BY_OBSERVATION = ["_observation_draw", "_photo_draw"]


def draw_quotas(photos: pl.DataFrame, samplers: Mapping[str, Sampler | None], seed: int) -> pl.DataFrame:
    """Replace each sampler's column, a member's split, with the split that it is drawn for, or with null.

    `photos` holds whole species.
    """
    draws: dict[type, Any] = {
        CapSampler: _cap,
        ImagenetSampler: _imagenet,
        Inat2021Sampler: _inat2021,
        ThinSampler: _thin,
    }
    quotas = {column: sampler for column, sampler in samplers.items() if type(sampler) in draws}
    if not quotas:
        return photos
    keys = ["species_id", "observer_id", "observed_on", *columns_to_thin_by(quotas.values())]
    hashes = {draw: xxhash64(photos[key], seed) for draw, key in DRAWS.items()}
    rows = photos.select(*keys, *quotas, **hashes).with_row_index("row").sort(BY_OBSERVATION)
    for column, sampler in quotas.items():
        drawn = draws[type(sampler)](rows.select("row", *keys, *DRAWS, split=column).drop_nulls("split"), sampler)
        splits = pl.repeat(None, len(rows), dtype=SPLITS, eager=True).scatter(drawn["row"], drawn["split"])
        photos = photos.with_columns(splits.alias(column))
    return photos


def columns_to_thin_by(samplers: Iterable[Sampler | None]) -> list[str]:
    return ["longitude", "latitude"] if any(isinstance(each, ThinSampler) for each in samplers) else []


def _thin(photos: pl.DataFrame, sampler: ThinSampler) -> pl.DataFrame:
    from divshift.earth.thinning import thinned  # Numba is slow to load.

    return thinned(photos, "_observation_draw", sampler.metres)


def _cap(photos: pl.DataFrame, sampler: CapSampler) -> pl.DataFrame:
    train = (
        photos.filter(split="train").sort("_photo_draw", "_observation_draw").filter(RANK_IN_SPECIES.lt(sampler.train))
    )
    return pl.concat([train, photos.filter(pl.col("split") != "train")])


def _imagenet(photos: pl.DataFrame, sampler: ImagenetSampler) -> pl.DataFrame:
    left = photos.filter(pl.col("_observation_draw").n_unique().over("species_id") >= sampler.min_observations)
    drawn = []
    for split, quota in (("test", sampler.test), ("validation", sampler.validation), ("train", sampler.train)):
        drawn.append(left.filter(RANK_IN_SPECIES.lt(quota)).with_columns(split=pl.lit(split, SPLITS)))
        # If a quota fills in the middle of an observation, its other photos go to no split.
        left = left.join(drawn[-1], on="_observation_draw", how="anti", maintain_order="left")
    return pl.concat(drawn)


def _inat2021(photos: pl.DataFrame, sampler: Inat2021Sampler) -> pl.DataFrame:
    pooled = pl.col("observed_on").is_between(*sampler.test_dates)
    qualifies = (
        (pooled.sum() >= sampler.test)
        & (pl.col("observer_id").filter(pooled).drop_nulls().n_unique() >= sampler.min_test_observers)
        & ((~pooled).sum() >= sampler.min_other)
    )
    one_each = photos.unique("_observation_draw", keep="first", maintain_order=True)
    eligible = one_each.filter(qualifies.over("species_id"))
    test = _observers_in_turn(eligible.filter(pooled), sampler.test).with_columns(split=pl.lit("test", SPLITS))
    others = _observers_in_turn(eligible.filter(~pooled), sampler.max_other).sort("_photo_draw", "_observation_draw")
    others = others.with_columns(
        split=pl.when(RANK_IN_SPECIES.lt(sampler.validation))
        .then(pl.lit("validation"))
        .otherwise(pl.lit("train"))
        .cast(SPLITS)
    )
    return pl.concat(
        [test, others.filter(RANK_IN_SPECIES.lt(sampler.validation + (sampler.train or sampler.max_other)))]
    )


def _observers_in_turn(observations: pl.DataFrame, quota: int) -> pl.DataFrame:
    turn = pl.int_range(pl.len()).over("species_id", "observer_id")
    return observations.sort(turn, "_observer_draw", "_observation_draw").filter(RANK_IN_SPECIES.lt(quota))
