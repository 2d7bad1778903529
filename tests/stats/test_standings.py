"""Synthetic models whose true order is known."""

import numpy as np
import polars as pl
import pytest

from divshift.stats.standings import Hits, overall, worst_group
from tests.simulation import long_tail, ranked_photos, with_chance_hits


def board(random, accuracies, seeds=1, luck_of_training=0.0):
    photos = ranked_photos(random, 400, long_tail(20), np.full(20, 0.5)).with_columns(study_group="land_use")
    is_easy = random.random(len(photos)) < 0.4  # All models agree on these.

    def hits(accuracy):
        own = accuracy(photos) if callable(accuracy) else accuracy
        ranked = with_chance_hits(random, photos, own + random.normal(0, luck_of_training), skill=0.05, luck=0.3)
        return is_easy | (ranked["rank"] == 1).to_numpy()

    return Hits(photos, [np.array([hits(accuracy) for _ in range(seeds)]) for accuracy in accuracies])


def called_different(standing):
    return standing.columns("it")["it_significant"].any()


@pytest.mark.parametrize(
    ("models", "seeds", "luck", "least"), [(2, 1, 0, 0.02), (8, 1, 0, 0), (2, 4, 0, 0), (2, 4, 0.06, 0.01)]
)
@pytest.mark.slow
def test_equal_models_are_seldom_called_different(models, seeds, luck, least):
    random = np.random.default_rng(0)
    share = np.mean([called_different(overall(board(random, [0.5] * models, seeds, luck), 5)) for _ in range(200)])
    print(models, seeds, luck, share)
    assert least <= share <= 0.075


def test_a_worse_model_trails_and_its_interval_holds_the_truth():
    random = np.random.default_rng(0)
    found = [overall(board(random, [0.6, 0.4]), 5) for _ in range(40)]
    assert np.mean([called_different(each) for each in found]) > 0.9
    assert np.mean([each.low[1] < -0.12 < each.high[1] for each in found]) >= 0.9


def test_a_worst_group_trails_only_if_it_is_truly_worse():
    def poor_in(group):
        return lambda photos: np.where(photos["study_group"] == group, 0.1, 0.7)

    random = np.random.default_rng(0)
    equal = [worst_group(board(random, [poor_in("0"), poor_in("1")]), 20, 5) for _ in range(40)]
    assert np.mean([called_different(each) for each in equal]) <= 0.05
    answers = board(random, [0.7, poor_in("1")])
    found = worst_group(answers, 20, 5)
    by_group = answers.photos.with_columns(hit=answers.hits[1][0]).group_by("study_group").agg(pl.col("hit").mean())
    assert (found.groups[1], found.accuracy[1], called_different(found)) == ("1", by_group["hit"].min(), True)
