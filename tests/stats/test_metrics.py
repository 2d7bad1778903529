from collections import Counter

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import accuracy_score, recall_score, top_k_accuracy_score

from divshift.stats.metrics import Scores, rank_of_truth, verdict
from tests.simulation import STUDY, classified, long_tail, ranked_photos, training_labels

SEEDS = st.integers(0, 10_000)
# Table 1 of Sierra et al.: the diffs in Obs, Spec, Wgt and LUC, and the JSD.
PAPER = [
    (-0.353, -0.154, -0.076, -0.376, 0.643),
    (-0.113, 0.068, 0.322, -0.111, 0.618),
    (-0.179, -0.100, -0.065, -0.164, 0.307),
    (0.007, 0.091, 0.200, -0.009, 0.296),
    (-0.231, -0.125, -0.067, -0.192, 0.376),
    (0.049, 0.038, 0.097, 0.29, 0.372),
    (-0.248, 0.014, 0.294, -0.336, 0.571),
    (-0.309, -0.095, 0.069, -0.284, 0.518),
]


def figures(in_domain, shifted, trained):
    return {(row["metric"], row["comparison"]): row for row in Scores(in_domain, shifted, trained, STUDY).rows()}


def by_brute_force(photos, other, trained, metric, k, matched):
    column = {"luc": "land_use", "eco": "ecoregion"}.get(metric, "label")
    groups = {}
    for group, rank in photos.select(column, "rank").drop_nulls(column).iter_rows():
        if not matched or group in other[column]:
            groups.setdefault(group, []).append(rank <= k)
    weight = {
        "obs": lambda group: len(groups[group]),
        "wgt": lambda group: 1 / (trained[group] if matched else len(groups[group])),
        "frequent": lambda group: trained[group] > 300,
        "common": lambda group: 50 <= trained[group] <= 300,
        "rare": lambda group: trained[group] < 50,
    }.get(metric, lambda group: 1)
    total = sum(map(weight, groups))
    return sum(weight(group) * np.mean(hits) for group, hits in groups.items()) / total if total else None


@settings(max_examples=15)
@given(SEEDS)
def test_every_metric_agrees_with_brute_force_in_any_row_order(seed):
    random, mix = np.random.default_rng(seed), long_tail(30)
    in_domain, shifted = (ranked_photos(random, random.integers(5, 40), mix, np.full(30, 0.2)) for _ in range(2))
    shifted = shifted.with_columns(pl.col("land_use").replace("0", None))
    trained = training_labels(mix, 3000)
    found = figures(in_domain, shifted.sample(fraction=1, shuffle=True, seed=seed), trained)
    assert len(found) == 8 * 3 * 2
    for (name, comparison), row in found.items():
        top, metric = name.split("_")
        for side, photos, other in (("in_domain", in_domain, shifted), ("shifted", shifted, in_domain)):
            rule = (Counter(trained["label"]), metric, int(top[3:]), comparison == "matched")
            assert row.get(side) == pytest.approx(by_brute_force(photos, other, *rule)), (name, comparison, side)


@given(SEEDS)
def test_agrees_with_scikit_learn(seed):
    mix = long_tail(12)
    truth, predictions = classified(np.random.default_rng(seed), 80, mix, mix, 1.5)
    ranked = rank_of_truth(truth, predictions.sample(fraction=1, shuffle=True, seed=seed))
    found = figures(ranked, ranked, training_labels(mix))
    labels, classes = truth["label"].to_numpy(), np.array(predictions["classes"].to_list())
    expected = {
        "top1_obs": accuracy_score(labels, classes[:, 0]),
        "top1_spec": recall_score(labels, classes[:, 0], labels=np.unique(labels), average="macro"),
        "top5_obs": top_k_accuracy_score(labels, -np.argsort(classes, axis=1), k=5, labels=range(12)),
    }
    assert {metric: found[metric, "paper"]["shifted"] for metric in expected} == pytest.approx(expected)


def test_the_worst_group_is_named_with_its_size():
    photos = pl.DataFrame({"label": [0, 0, 1, 1, 1], "rank": [1, 1, 1, 2, None], "outing": range(5)})
    photos = photos.with_columns(land_use=pl.lit("a"), ecoregion=pl.lit("a"), answered=True)
    photos = photos.with_columns(photo_id="outing", observer_id="outing")
    row = figures(photos, photos, photos)["top1_spec", "paper"]
    assert (row["worst_group"], row["worst_accuracy"], row["worst_photos"]) == ("1", 1 / 3, 3)


def test_all_of_the_papers_biases_are_weak():
    assert [verdict(diff, row[-1]).split()[0] for row in PAPER for diff in row[:4]] == ["weak"] * 32
    assert (verdict(-0.4, 0.3), verdict(0.1, 0.3)) == ("strong negative", "weak positive")
