import numpy as np
import pytest
from scipy.special import softmax

from divshift.stats.metrics import rank_of_truth
from divshift.stats.remedies.place_prior import PlacePrior
from divshift.stats.whole_scores import WholeScores
from tests.simulation import as_whole, classified, long_tail, training_labels

MIX = long_tail(20)


def top1(truth, predictions):
    return (rank_of_truth(truth, predictions)["rank"] == 1).mean()


def test_independent_evidence_gets_full_weight_and_helps():
    truth, seen = classified(np.random.default_rng(0), 5000, MIX, MIX, 1.5)
    noise = np.random.default_rng(1).normal(size=(5000, 20))
    logits = 1.5 * (noise + 1.5 * np.eye(20)[truth["label"]]) + np.log(MIX)

    def at(photo_ids):
        return WholeScores(photo_ids, np.arange(20), softmax(logits[photo_ids], axis=1), 20)

    prior = PlacePrior.fit(training_labels(MIX), truth, seen, at)
    assert prior.strength == pytest.approx(1, abs=0.1)
    weighed = as_whole(seen).reweighed(prior.log_factors(at(np.arange(5000))))
    assert top1(truth, weighed.listed()) > top1(truth, seen) + 0.1
    assert PlacePrior.fit(training_labels(MIX), truth, seen, lambda ids: at(4999 - ids)).strength < 0.05
