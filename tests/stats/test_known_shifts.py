"""Synthetic data in which the right answer is known."""

import numpy as np
import polars as pl
import pytest

from divshift.stats.metrics import Scores, rank_of_truth
from divshift.stats.mix_correction import correct_for_mix, fit_temperature
from tests.simulation import STUDY, classified, long_tail, ranked_photos, training_labels

TOP_1 = STUDY.model_copy(update={"top": [1]})
MIX = long_tail(20)


@pytest.mark.parametrize("times_larger", [1, 47])
def test_with_no_shift_the_interval_holds_zero_in_95_percent_of_trials(times_larger):
    random, mix = np.random.default_rng(times_larger), long_tail(200)
    accuracy, trained, rows = np.linspace(0.8, 0.3, 200), training_labels(mix, 20_000), []
    for _ in range(200):
        home, away = (ranked_photos(random, outings, mix, accuracy) for outings in (400 * times_larger, 400))
        rows += Scores(home, away, trained, TOP_1).rows()
    holds = ((pl.col("diff_low") <= 0) & (pl.col("diff_high") >= 0)).mean()
    shares = dict(pl.DataFrame(rows).filter(comparison="matched").group_by("metric").agg(holds).iter_rows())
    assert len(shares) == 8
    assert all(0.90 <= share <= 0.99 for share in shares.values())  # Three standard errors of 200 trials.


def split_of_diff(home, away):
    rows = Scores(rank_of_truth(*home), rank_of_truth(*away), training_labels(MIX), TOP_1).rows()
    row = next(row for row in rows if "mix" in row)
    assert row["mix"] + row["appearance"] == pytest.approx(row["diff"])
    return row


def test_a_change_of_species_is_put_down_to_the_mix_and_corrected():
    random = np.random.default_rng(0)
    home, (truth, predictions) = (classified(random, 20_000, mix, MIX, 1.5) for mix in (MIX, MIX[::-1]))
    row = split_of_diff(home, (truth, predictions))
    assert row["mix"] < -0.1
    assert abs(row["appearance"]) < 0.015

    def top1(truth, predictions):
        return (rank_of_truth(truth, predictions)["rank"] == 1).mean()

    corrected = correct_for_mix(predictions, training_labels(MIX), fit_temperature(*home))
    knowing_the_mix = top1(*classified(random, 20_000, MIX[::-1], MIX[::-1], 1.5))
    assert top1(truth, predictions) + 0.1 < top1(truth, corrected) == pytest.approx(knowing_the_mix, abs=0.015)


def test_a_change_of_looks_is_put_down_to_appearance():
    random = np.random.default_rng(0)
    row = split_of_diff(*(classified(random, 20_000, MIX, MIX, signal) for signal in (2.5, 1.5)))
    assert row["appearance"] < -0.1
    assert abs(row["mix"]) < 0.015


def test_overconfident_scores_are_softened():
    truth, predictions = classified(np.random.default_rng(0), 5000, MIX, MIX, 1.5)
    cubed = predictions.with_columns(pl.col("scores").list.eval(pl.element() ** 3))
    assert fit_temperature(truth, cubed) == pytest.approx(3, rel=0.1)
