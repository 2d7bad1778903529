import numpy as np
import polars as pl
import pytest

from divshift.stats.metrics import rank_of_truth
from divshift.stats.remedies.place_prior import PlacePrior
from tests.simulation import classified, long_tail, training_labels

MIX = long_tail(20)


def top1(truth, predictions):
    return (rank_of_truth(truth, predictions)["rank"] == 1).mean()


def test_independent_evidence_gets_full_weight_and_helps():
    truth, seen = classified(np.random.default_rng(0), 5000, MIX, MIX, 1.5)
    noise = np.random.default_rng(1).normal(size=(5000, 20))
    logits = 1.5 * (noise + 1.5 * np.eye(20)[truth["label"]]) + np.log(MIX)
    order = np.argsort(-logits, axis=1)
    places = pl.DataFrame({"classes": order, "scores": np.exp(np.take_along_axis(logits, order, 1))})
    places = places.with_columns(pl.all().arr.to_list())
    prior = PlacePrior.fit(training_labels(MIX), truth, seen, places)
    assert prior.strength == pytest.approx(1, abs=0.1)
    assert top1(truth, prior.apply(seen, places)) > top1(truth, seen) + 0.1
    assert PlacePrior.fit(training_labels(MIX), truth, seen, places.reverse()).strength < 0.05
