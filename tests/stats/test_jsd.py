import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import entropy

from divshift.stats.jsd import jsd, jsd_floor, label_counts
from tests.simulation import long_tail, ranked_photos

LABELS = st.lists(st.integers(0, 8), min_size=1, max_size=60)


def test_the_worked_example():
    counts = (50, 30, 20, 0), (10, 40, 0, 50)
    assert (jsd(*counts), jsd(*counts, over="first")) == pytest.approx((0.373649, 0.482664), abs=1e-6)


@given(LABELS, LABELS)
def test_agrees_with_the_definition(first, second):
    found = jsd(*label_counts(pl.DataFrame({"label": first}), pl.DataFrame({"label": second})))
    if shared := set(first) & set(second):
        p, q = (np.array([side.count(label) for label in shared]) for side in (first, second))
        middle = p / p.sum() + q / q.sum()
        assert found**2 == pytest.approx((entropy(p, middle, base=2) + entropy(q, middle, base=2)) / 2, abs=1e-9)
    else:
        assert found is None


def test_the_floor_is_what_no_shift_gives():
    random, mix = np.random.default_rng(0), long_tail(300)
    pairs = [[ranked_photos(random, size, mix, np.full(300, 0.5)) for size in (4000, 400)] for _ in range(10)]
    unshifted = np.mean([jsd(*label_counts(*pair)) for pair in pairs])
    assert unshifted > 0.15
    assert jsd_floor(*pairs[0]) == pytest.approx(unshifted, abs=0.02)
