"""Synthetic data in which the right answer is known."""

import numpy as np
import polars as pl
import pytest

from divshift.stats.calibration import fit_temperature
from divshift.stats.metrics import Scores, rank_of_truth
from divshift.stats.remedies.mix_corrected import MixCorrection
from tests.simulation import STUDY, as_whole, classified, long_tail, training_labels

TOP_1 = STUDY.model_copy(update={"top": [1]})
MIX = long_tail(20)
LABELS = training_labels(MIX)["label"]


def top1(truth, predictions):
    return (rank_of_truth(truth, predictions)["rank"] == 1).mean()


def corrected_by(correction, predictions):
    if (log_factors := correction.log_factors(predictions)) is None:
        return predictions
    return as_whole(predictions).reweighed(log_factors, correction.temperature).listed()


def split_of_diff(in_domain, shifted):
    rows = Scores(rank_of_truth(*in_domain), rank_of_truth(*shifted), training_labels(MIX), TOP_1).rows()
    row = next(row for row in rows if "mix" in row)
    assert row["mix"] + row["appearance"] == pytest.approx(row["diff"])
    return row


def test_a_change_of_species_is_put_down_to_the_mix_and_corrected():
    random = np.random.default_rng(0)
    in_domain, (truth, predictions) = (classified(random, 20_000, mix, MIX, 1.5) for mix in (MIX, MIX[::-1]))
    row = split_of_diff(in_domain, (truth, predictions))
    assert row["mix"] < -0.1
    assert abs(row["appearance"]) < 0.015

    assert row["cause"] == "mix"

    corrected = corrected_by(MixCorrection(LABELS, *in_domain), predictions)
    knowing_the_mix = top1(*classified(random, 20_000, MIX[::-1], MIX[::-1], 1.5))
    assert top1(truth, predictions) + 0.1 < top1(truth, corrected) == pytest.approx(knowing_the_mix, abs=0.015)


def test_a_change_of_looks_is_put_down_to_appearance():
    random = np.random.default_rng(0)
    row = split_of_diff(*(classified(random, 20_000, MIX, MIX, signal) for signal in (2.5, 1.5)))
    assert row["appearance"] < -0.1
    assert abs(row["mix"]) < 0.015
    assert row["cause"] == "appearance"


@pytest.mark.slow
def test_no_cause_is_named_when_both_weigh_alike():
    random, causes = np.random.default_rng(0), []
    for _ in range(40):
        row = split_of_diff(classified(random, 2000, MIX, MIX, 2), classified(random, 2000, MIX[::-1], MIX, 1.7))
        causes.append((row["mix"], row["appearance"], row["cause"]))
    mix, appearance, named = zip(*causes, strict=True)
    assert np.mean(mix) == pytest.approx(np.mean(appearance), abs=0.02)
    assert named.count(None) >= 36


@pytest.mark.parametrize(
    ("photos", "expected_mix", "new_signal"),
    [(100, MIX, 2), (1000, MIX, 2), (1000, np.full(20, 0.05), 2), (1000, MIX, 1)],
    ids=["few photos", "no shift", "a model that never learnt the mix", "only the looks change"],
)
@pytest.mark.slow
def test_the_correction_costs_nothing_where_the_mix_has_not_changed(photos, expected_mix, new_signal):
    random, gains = np.random.default_rng(0), []
    for _ in range(15):
        correction = MixCorrection(LABELS, *classified(random, photos // 2, MIX, expected_mix, 2))
        truth, predictions = classified(random, photos, MIX, expected_mix, new_signal)
        gains.append(top1(truth, corrected_by(correction, predictions)) - top1(truth, predictions))
    assert np.mean(gains) > -0.004


def test_overconfident_scores_are_softened():
    truth, predictions = classified(np.random.default_rng(0), 5000, MIX, MIX, 1.5)
    cubed = predictions.with_columns(pl.col("scores").list.eval(pl.element() ** 3))
    assert fit_temperature(truth, cubed) == pytest.approx(3, rel=0.1)
