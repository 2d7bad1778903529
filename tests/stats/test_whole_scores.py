"""What reweighs or averages scores gives the answer for every class, although a prediction lists only thirty."""

import numpy as np
import polars as pl
import pytest
from scipy.special import softmax

from divshift.stats.calibration import fit_temperature, matrix
from divshift.stats.challenges.pooling import Pooling
from divshift.stats.metrics import rank_of_truth
from divshift.stats.remedies.logit_adjusted import LogitAdjusted
from divshift.stats.remedies.mix_corrected import MixCorrected
from divshift.stats.remedies.place_prior import WithPlacePrior
from divshift.stats.remedies.remedy import Fitted
from divshift.stats.task import Task
from divshift.stats.whole_scores import WholeScores
from tests.simulation import long_tail, training_labels

CLASSES = 400
LISTED = 30
MIX = long_tail(CLASSES)


class Table:
    """A model whose scores are the rows of a matrix, by photo id."""

    def __init__(self, scores, of_places=None):
        self.scores = scores
        self.of_places = of_places

    def block(self, photo_ids):
        return WholeScores(photo_ids, np.arange(CLASSES), self.scores[photo_ids], LISTED)

    def read(self, task, photos, reading):
        return pl.concat(reading(self.block(ids)) for ids in np.array_split(photos["photo_id"].to_numpy(), 3))

    def predict(self, task, photos):
        return "table", self.read(task, photos, WholeScores.listed)

    def at_observations(self, task, photos):
        return self.block


def drawn(random, shifted_mix, each=2000):
    """A task whose validation photos follow the training mix, test photos of another mix, and all their labels."""
    labels = np.concatenate([random.choice(CLASSES, each, p=mix) for mix in (MIX, shifted_mix)])
    photos = pl.DataFrame({"label": labels, "split": np.repeat(["validation", "test"], each)})
    trained = training_labels(MIX).with_columns(split=pl.lit("train"))
    numbers = dict.fromkeys(["photo_id", "observation", "outing", "observer_id"], pl.int_range(pl.len()))
    photos = pl.concat([photos, trained]).with_columns(**numbers)
    test = photos.filter(split="test")
    return Task("", photos.filter(pl.col("split") != "test"), 0, unlabelled=test), test, labels


def log_likelihoods(random, labels, signal):
    return signal * (random.normal(size=(len(labels), CLASSES)) + signal * np.eye(CLASSES)[labels])


def adjusted(remedy, model, task, test):
    return remedy.adjustment(Fitted(model, task))(test, model.predict(task, test)[1])


def assert_as_good_as_bayes(test, predictions, logits, within):
    """Bayes' rule, with the true likelihoods and mix, gives these logits."""
    logits = logits[test["photo_id"]]
    true_logits = logits[np.arange(len(test)), test["label"]]
    best_ranks = (logits >= true_logits[:, None]).sum(axis=1)
    ranks = rank_of_truth(test, predictions)["rank"].fill_null(CLASSES).to_numpy()
    for top in (1, 5, LISTED):
        assert (ranks <= top).mean() == pytest.approx((best_ranks <= top).mean(), abs=within)


def test_a_list_has_the_best_classes_with_their_own_probabilities():
    scores = softmax(np.random.default_rng(0).normal(size=(7, CLASSES)), axis=1)
    listed = WholeScores(np.arange(7), np.arange(CLASSES) * 10, scores, LISTED).listed()
    assert (matrix(listed["classes"]) == np.argsort(-scores)[:, :LISTED] * 10).all()
    assert matrix(listed["scores"]) == pytest.approx(-np.sort(-scores)[:, :LISTED])


def test_the_cut_does_not_bias_the_temperature():
    random = np.random.default_rng(0)
    task, test, labels = drawn(random, MIX)
    overconfident = Table(softmax(2 * (log_likelihoods(random, labels, 2) + np.log(MIX)), axis=1))
    assert fit_temperature(test, overconfident.predict(task, test)[1]) == pytest.approx(2, rel=0.05)


@pytest.mark.parametrize("tau", [0, 0.5])
def test_logit_adjustment_finds_the_mix_and_brings_back_common_classes(tau):
    random = np.random.default_rng(0)
    mix = softmax((1 - tau) * np.log(MIX))
    task, test, labels = drawn(random, mix)
    evidence = log_likelihoods(random, labels, 1.8)
    predictions = adjusted(LogitAdjusted(), Table(softmax(evidence, axis=1)), task, test)
    assert_as_good_as_bayes(test, predictions, evidence + np.log(mix), within=0.01)


def test_a_place_raises_a_class_that_the_photo_did_not_list():
    random = np.random.default_rng(0)
    task, test, labels = drawn(random, MIX)
    of_photo, of_place = (log_likelihoods(random, labels, 1.8) for _ in range(2))
    of_places = Table(softmax(of_place + np.log(MIX), axis=1))
    predictions = adjusted(WithPlacePrior(), Table(softmax(of_photo + np.log(MIX), axis=1), of_places), task, test)
    assert_as_good_as_bayes(test, predictions, of_photo + of_place + np.log(MIX), within=0.01)


def test_a_new_mix_raises_a_class_that_the_photo_did_not_list():
    random = np.random.default_rng(0)
    mix = MIX * np.where(np.arange(CLASSES) % 10 == 5, 50, 1)
    task, test, labels = drawn(random, mix / mix.sum(), each=6000)
    model = Table(softmax(log_likelihoods(random, labels, 2) + np.log(MIX), axis=1))
    before = rank_of_truth(test, model.predict(task, test)[1])["rank"]
    after = rank_of_truth(test, adjusted(MixCorrected(), model, task, test))["rank"]
    assert after.is_not_null().mean() > before.is_not_null().mean() + 0.05


def test_pooling_averages_every_class_even_if_a_photo_never_comes():
    random = np.random.default_rng(0)
    model = Table(softmax(random.normal(size=(20, CLASSES)), axis=1))
    known = random.random(20)
    observations = np.arange(21) % 7
    pooling = Pooling(pl.DataFrame({"photo_id": range(21), "observation": observations.astype(str)}))
    for photo_ids in np.split(np.arange(20), 4):
        pooling.add(model.block(photo_ids), known[photo_ids])
    found = pooling.predictions()

    together = observations[:20, None] == observations[:20]
    weights = together / together.sum(axis=1, keepdims=True)
    means = weights @ model.scores
    assert (matrix(found["classes"]) == np.argsort(-means)[:, :LISTED]).all()
    assert matrix(found["scores"]) == pytest.approx(-np.sort(-means)[:, :LISTED], rel=1e-5)
    assert found["known"].to_numpy() == pytest.approx(weights @ known)
