"""With no shift nothing is found, and with one it is. The hits are synthetic, also on the real layouts."""

import numpy as np
import polars as pl
import pytest

import divshift
from divshift.stats.metrics import Scores
from divshift.stats.results import Experiment
from divshift.stats.study import Study
from tests.simulation import STUDY, long_tail, ranked_photos, training_labels, with_chance_hits

TOP_1 = STUDY.model_copy(update={"top": [1]})
MIX, ACCURACY = long_tail(200), np.linspace(0.8, 0.3, 200)
TRAINED = training_labels(MIX, 20_000)
TRIALS = 200


def shares_holding_zero(rows):
    matched = pl.DataFrame(rows, infer_schema_length=None).filter(comparison="matched").drop_nulls("diff")
    return dict(matched.group_by("metric").agg(pl.col("inconclusive").mean()).iter_rows())


def headline(in_domain, shifted, **options):
    return next(Scores(in_domain, shifted, TRAINED, TOP_1, pairs=13, **options).rows())


def real_pair(store, bias, train, test):
    benchmark = divshift.open(store)
    pair = Study(benchmark, benchmark.release.config(), None).pair(Experiment(bias, train, test, 0))
    return pair, *map(pair.known, pair.sides)


@pytest.mark.parametrize(("times_larger", "skill"), [(1, 0), (1, 0.2), (47, 0)])
@pytest.mark.slow
def test_with_no_shift_every_interval_holds_zero(times_larger, skill):
    random, rows = np.random.default_rng(times_larger), []
    for _ in range(TRIALS):
        sides = (ranked_photos(random, outings, MIX, ACCURACY, skill) for outings in (400 * times_larger, 400))
        rows += Scores(*sides, TRAINED, TOP_1).rows()
    shares = shares_holding_zero(rows)
    assert len(shares) == 8
    assert min(shares.values()) >= 0.92, shares


@pytest.mark.parametrize("effects", [{}, {"skill": 0.2, "luck": 0.3}], ids=["coin flips", "observers differ"])
@pytest.mark.parametrize(
    ("data", "pair"),
    [
        ("pacific", ("sociopolitical", "US-CA", "CA-BC")),
        ("pacific", ("spatial", "wilderness", "modified")),
        ("pacific", ("observer", "casual", "engaged")),
        ("redwoods", ("sociopolitical", "US-CA", "CA-BC")),
        ("redwoods", ("spatial", "wilderness", "modified")),
    ],
)
@pytest.mark.slow
def test_on_real_layouts_too(data, pair, effects, request):
    pair, in_domain, shifted = real_pair(request.getfixturevalue(data), *pair)
    random, both, rows = np.random.default_rng(0), pl.concat([in_domain, shifted]), []
    for _ in range(TRIALS):
        photos = with_chance_hits(random, both, 0.5, **effects)
        rows += Scores(photos[: len(in_domain)], photos[len(in_domain) :], pair.trained, TOP_1).rows()
    assert min((shares := shares_holding_zero(rows)).values()) >= 0.92, shares


@pytest.mark.slow
def test_a_bias_of_13_pairs_with_no_shift_is_seldom_significant():
    random, found = np.random.default_rng(0), 0
    for _ in range(TRIALS):
        for pairs in (8, 5):
            in_domain = ranked_photos(random, 300, MIX, ACCURACY, skill=0.1)
            shifted = (
                ranked_photos(random, size, MIX, ACCURACY, skill=0.1) for size in random.integers(20, 300, pairs)
            )
            if any(headline(in_domain, each)["significant"] for each in shifted):
                found += 1
                break
    assert found <= 0.05 * TRIALS


@pytest.mark.slow
def test_a_gap_of_ten_points_in_2000_photos_a_side_is_found():
    random = np.random.default_rng(0)
    sides = ([ranked_photos(random, 900, MIX, ACCURACY - gap)[:2000] for gap in (0, 0.1)] for _ in range(TRIALS))
    assert np.mean([headline(*pair)["significant"] for pair in sides]) >= 0.9


def test_three_misses_in_three_are_no_finding():
    random = np.random.default_rng(0)
    few = pl.int_range(pl.len()) < 3
    in_domain, shifted = (
        ranked_photos(random, 200, MIX, ACCURACY).with_columns(land_use=few.cast(pl.String), outing="photo_id")
        for _ in range(2)
    )
    shifted = shifted.with_columns(rank=pl.when(few).then(2).otherwise("rank"))
    in_domain = in_domain.with_columns(rank=pl.when(pl.int_range(pl.len()) < 2).then(1).otherwise("rank"))
    row = next(row for row in Scores(in_domain, shifted, TRAINED, TOP_1).rows() if row["metric"] == "top1_luc")
    assert row["diff"] < -0.25
    assert row["inconclusive"]


def test_the_interval_of_independent_photos_is_the_textbook_one():
    photos = ranked_photos(np.random.default_rng(0), 8000, long_tail(5), np.full(5, 0.7))
    photos = photos.with_columns(outing="photo_id", observer_id="photo_id")
    row = headline(photos, photos.with_columns(pl.col("photo_id", "outing", "observer_id") + 1))
    error = (row["shifted"] * (1 - row["shifted"]) / len(photos)) ** 0.5
    assert row["shifted_high"] - row["shifted"] == pytest.approx(1.96 * error, rel=0.01)
    assert (row["diff_high"], row["simultaneous_high"]) == pytest.approx(
        np.array([1.96, 2.88]) * error * 2**0.5, rel=0.01
    )


def test_two_models_on_the_same_photos_are_compared_photo_by_photo():
    photos = ranked_photos(np.random.default_rng(0), 800, MIX, ACCURACY)
    better = photos.with_columns(rank=pl.when(pl.col("photo_id") % 15 == 0).then(1).otherwise("rank"))
    row = headline(photos, better, two_models=True)
    assert row["significant"]
    assert 0 < row["diff_low"] < row["diff"] < row["diff_high"] < 0.05
