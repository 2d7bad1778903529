from itertools import permutations

import numpy as np
import polars as pl
import pytest
import pytrec_eval
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax
from sklearn.metrics import average_precision_score, roc_auc_score

from divshift.config import StudyConfig
from divshift.config_file import read_preset
from divshift.stats.challenges.geolifeclef import accuracies
from divshift.stats.challenges.plantclef import average_precisions, mean_average_precisions
from divshift.stats.challenges.rejection import Rejection, auroc

SEEDS = st.integers(0, 10_000)


@given(SEEDS, st.integers(1, 3))
def test_top_k_is_the_mean_over_every_way_to_break_ties(seed, k):
    random = np.random.default_rng(seed)
    classes = np.array([random.permutation(4)[:3] for _ in range(2)])
    scores, truth = -np.sort(-random.integers(0, 3, (2, 3))).astype(float), random.integers(0, 4, 2)
    cells, adaptive, top = list(np.ndindex(2, 3)), [], []
    for order in permutations(cells):
        ranked = sorted(order, key=lambda cell: -scores[cell])
        adaptive.append(sum(classes[cell] == truth[cell[0]] for cell in ranked[: 2 * k]) / 2)
        top.append(np.mean([truth[row] in [classes[cell] for cell in ranked if cell[0] == row][:k] for row in (0, 1)]))
    found = accuracies(truth, classes, scores, k)
    assert (found.adaptive, found.top) == pytest.approx((np.mean(adaptive), np.mean(top)))
    assert found.set_size == (scores >= np.sort(scores, axis=None)[-2 * k]).sum() / 2


def test_equal_scores_gain_nothing():
    classes = np.tile(np.arange(150), (10, 1))
    found = accuracies(np.zeros(10), classes, np.ones((10, 150)))
    assert (found.adaptive, found.top) == pytest.approx((0.2, 0.2))
    truth = pl.DataFrame({"image": range(10), "true_class": [1, 1, *[None] * 8]})
    constant = pl.DataFrame({"image": range(10), "class": 1, "probability": 1.0})
    assert mean_average_precisions(constant, truth) == {"map_open": 0.2, "map_invasive": None, "map_closed": 1}


def random_run(seed, distinct):
    random = np.random.default_rng(seed)
    truth = pl.DataFrame({"image": range(20), "true_class": random.integers(0, 6, 20)})
    truth = truth.with_columns(pl.col("true_class").replace(5, None))
    lines = pl.DataFrame(
        [(image, label) for image in range(20) for label in range(4)], ["image", "class"], orient="row"
    )
    lines = lines.with_columns(probability=random.permutation(80) % distinct / distinct)
    return lines.sample(50, shuffle=True, seed=seed), truth


@given(SEEDS)
def test_map_agrees_with_trec_eval(seed):
    lines, truth = random_run(seed, distinct=80)
    relevant, run = {}, {}
    for image, label in truth.drop_nulls().rows():
        relevant.setdefault(str(label), {})[str(image)] = 1
    for image, label, probability in lines.rows():
        run.setdefault(str(label), {})[str(image)] = probability
    scored = pytrec_eval.RelevanceEvaluator(relevant, {"map"}).evaluate(run)
    expected = {int(label): scored.get(label, {"map": 0})["map"] for label in relevant}
    assert average_precisions(lines, truth) == pytest.approx(expected)


@given(SEEDS)
def test_with_ties_all_three_agree_with_brute_force(seed):
    lines, truth = random_run(seed, distinct=4)

    def expected(truth, classes):
        figures = []
        for label in set(classes) & set(truth["true_class"]):
            own = lines.filter(pl.col("class") == label).join(truth, on="image")
            hits = own["true_class"].eq_missing(label).to_numpy()
            found = hits.sum() and average_precision_score(hits, own["probability"]) * hits.sum()
            figures.append(found / (truth["true_class"] == label).sum())
        return np.mean(figures) if figures else None

    figures = expected(truth, range(5)), expected(truth, [1, 4]), expected(truth.drop_nulls(), range(5))
    assert tuple(mean_average_precisions(lines, truth, [1, 4]).values()) == pytest.approx(figures)


@given(SEEDS)
def test_auroc_agrees_with_scikit_learn(seed):
    scores, positive = np.random.default_rng(seed).integers(0, 5, 30), np.arange(30) % 3 == 0
    assert auroc(scores, positive) == pytest.approx(roc_auc_score(positive, scores))


@pytest.mark.parametrize("size", [30, 100, 1000])
def test_new_photos_of_known_species_are_kept_as_validation_ones_are(size):
    random, study = np.random.default_rng(size), StudyConfig(**read_preset("nawc")["study"])

    def evidence(photos):
        labels, listed = random.integers(0, 5, photos), np.tile(np.arange(5), (photos, 1))
        logits, likeness, closeness = random.normal(3 * (listed == labels[:, None]), 1, (3, photos, 5))
        lists = {"classes": listed, "scores": softmax(logits, axis=1), "likeness": likeness, "closeness": closeness}
        return pl.DataFrame({"photo_id": range(photos), "label": labels, **lists}).with_columns(
            pl.col(list(lists)).arr.to_list()
        )

    rules = [Rejection.fit(rows, rows.drop("label"), study) for rows in map(evidence, [size] * 40)]
    kept = np.mean([np.mean(rule.known(evidence(1000)) >= rule.threshold) for rule in rules])
    assert kept == pytest.approx(0.95 - 1 / size, abs=0.02)
