"""On synthetic records, whose truth is known."""

import numpy as np
import polars as pl
import pytest
from scipy import stats

from divshift.stats.audit import cells, shares
from divshift.stats.audit.gaps import rank_gaps
from divshift.stats.audit.subjects import Subject, period_of
from tests.audit.simulated import audited, records


def trials(count, **sampling):
    return [audited(records(np.random.default_rng(seed), **sampling)) for seed in range(count)]


@pytest.mark.parametrize("people", [15, 300])
@pytest.mark.slow
def test_uniform_sampling_gives_no_finding(people):
    found = [
        each.shares["significant"].any() or each.effort["significant"].any() or each.turnout.significant
        for each in trials(60, people=people)
    ]
    assert np.mean(found) <= 0.05


@pytest.mark.slow
def test_a_few_keen_observers_who_stay_near_home_are_no_bias_of_place():
    found = trials(40, people=100, keen=1.5, roam=0.03)
    assert np.mean([each.shares["significant"].any() or each.effort["significant"].any() for each in found]) <= 0.05
    assert all(each.turnout.significant for each in found)


@pytest.mark.slow
def test_towns_are_not_taken_for_the_layers_that_they_happen_to_lie_in():
    found = trials(40, people=400, keen=1, roam=0.02, towns=40)
    assert np.mean([each.effort["significant"].any() for each in found]) <= 0.05


@pytest.mark.slow
def test_a_pull_towards_roads_is_recovered():
    terms = pl.concat(each.effort for each in trials(20, people=500, pull_m=300))
    roads = terms.filter(layer="road")
    metres = float(roads["value"][0].replace(",", "")) - float(roads["reference"][0])
    assert roads["significant"].all()
    assert ((roads["low"] < np.exp(-metres / 300)) & (roads["high"] > np.exp(-metres / 300))).all()
    assert -metres / roads["ratio"].log().mean() == pytest.approx(300, rel=0.05)
    assert terms.filter(pl.col("layer") != "road")["significant"].sum() <= 1


def test_independent_records_get_the_exact_binomial_interval():
    rows = pl.DataFrame({"observer_id": range(5000), "outing": range(5000)}).with_columns(
        observed_on=pl.date(2020, 1, 1)
    )
    subject = Subject("year", "", ["a", "b"], pl.col("outing") >= 1000, np.array([1, 1]))
    (sums,) = shares.tally(shares.coded(rows, [subject]), [subject])
    found = shares.compare(subject, sums, 0.05, 5).select("low", "high").row(0)
    assert found == pytest.approx(tuple(stats.binomtest(1000, 5000).proportion_ci()), abs=2e-5)


def counted(visits):
    """From each cell's visits, each a string of its species."""
    rows = [
        (cell, n, ord(species)) for cell, own in enumerate(visits) for n, seen in enumerate(own) for species in seen
    ]
    frame = pl.DataFrame(rows, ["cell", "outing", "species_id"], orient="row")
    frame = frame.with_columns(observer_id="outing", observed_on=pl.date(2020, 1, 1), positional_accuracy=1.0)
    return cells.with_completeness(cells.count_cells(cells.sightings(frame, 1000))).sort("cell")


def test_completeness_is_richness_over_chao2():
    found = counted([["aabc", "abd", "ae", "af", "ad"], ["ab", "ac", "ad", "a", "a", "a"], ["a", "b"]])
    # Chao (1987): S + (m - 1) / m * Q1^2 / 2 Q2, or with no duplicates, S + (m - 1) / m * Q1 (Q1 - 1) / 2.
    assert found["completeness"].to_list() == [6 / (6 + 4 / 5 * 9 / 4), 4 / (4 + 5 / 6 * 3), None]
    assert found.select("records", "visits", "richness", "uniques", "duplicates").row(0) == (13, 5, 6, 3, 2)


def test_gaps_are_remote_spread_out_and_on_land():
    strip = pl.DataFrame({"cell": range(21), "grid_column": range(21), "visits": [9] + [0] * 20})
    blank = dict.fromkeys(["grid_row", "longitude", "latitude", "uniques", "richness", "new_climate"], 0)
    strip = strip.with_columns(**blank, finds="visits", completeness=None, land=(pl.col("cell") <= 16).cast(pl.Float64))
    gaps = rank_gaps(strip, 500, 2)
    assert gaps["cell"].to_list() == [16, 8]
    assert gaps["reason"][0] == "It has no records. The nearest cell with any is 8 km away."


@pytest.mark.parametrize(
    ("records", "period"),
    [
        ({1921: 1, 2020: 30, 2021: 30}, (2020, 2021)),
        ({1921: 2, 1990: 1, 2010: 400, 2011: 1, 2025: 1}, (2010, 2011)),
        ({1921: 5, 2020: 30}, (1921, 2020)),
        ({1990: 1, 2020: 1}, (1990, 2020)),
    ],
)
def test_a_mistyped_year_does_not_stretch_the_period(records, period):
    years = pl.DataFrame({"year": list(records), "records": list(records.values())})
    first, last = period_of(years.with_columns(first=pl.date("year", 2, 1), last=pl.date("year", 11, 1)))
    assert (first.year, last.year) == period
