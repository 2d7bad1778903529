"""Each sentence against the rows that it speaks of. The predictions are synthetic."""

import re
import shutil
import zlib

import numpy as np
import polars as pl
import pytest

import divshift
from divshift.report.concentration import concentration
from divshift.report.findings import findings
from divshift.report.studied import Studied
from divshift.stats.study import Study, plan_study


class Guesser:
    """Right as often as `accuracy` says, which is given the task and the photos with their region."""

    title, identity, needs_photos, guesses = "guesser", None, False, 1

    def __init__(self, benchmark, accuracy):
        self.regions = benchmark.frame("SELECT photo_id, region FROM photos JOIN observations USING (observation_uuid)")
        self.accuracy = accuracy

    def predict(self, task, photos):
        photos = photos.join(self.regions, on="photo_id")
        draw = np.random.default_rng(zlib.crc32(task.title.encode())).random(100_003)[photos["photo_id"] % 100_003]
        guess = pl.when(pl.Series(draw) < self.accuracy(task)).then("label").otherwise(-1)
        return task.title, photos.select("photo_id", classes=pl.concat_list(guess))


@pytest.fixture
def copy(pacific, tmp_path):
    return divshift.open(shutil.copytree(pacific, tmp_path / "store"))


def study(benchmark, bias, accuracy, remedies=(), overrides=()):
    config = benchmark.release.config(overrides)
    results = Study(benchmark, config, Guesser(benchmark, accuracy)).run(list(plan_study(config, [bias], remedies)))
    return results, dict(findings(Studied(benchmark, results)))


def worse_in_bc(task):
    return pl.when(region="CA-BC").then(0.8 if " and " in task.title else 0.4).otherwise(0.8)


def test_a_finding_quotes_its_own_rows(copy):
    only = ['biases.sociopolitical.pairs=[["US-CA", "CA-BC"], ["US-CA", "US-OR"]]']
    results, said = study(copy, "sociopolitical", worse_in_bc, ["joint", "class_balanced"], only)
    plain = results.filter(test="CA-BC", metric="top1_obs", remedy="none")
    matched, paper = (plain.filter(comparison=kind).row(0, named=True) for kind in ("matched", "paper"))
    text = said[f"The sociopolitical bias costs {-100 * matched['diff']:.1f} points from US-CA to CA-BC."]
    assert f"between {100 * matched['simultaneous_low']:+.1f} and {100 * matched['simultaneous_high']:+.1f}" in text
    assert f"{100 * paper['diff']:+.1f} points against a JSD of {paper['jsd']:.2f}" in text
    assert f"the paper's verdict is {paper['verdict']}" in text
    assert "More of the change comes from how often the same species are named right" in text
    assert re.search(
        r"both partitions changes .* by \+\d\d\.\d points on CA-BC and by .* on US-CA \(within noise", text
    )
    assert "Class-balanced" not in text


def test_the_papers_verdict_is_that_of_the_papers_comparison(copy):
    results, _ = study(copy, "sociopolitical", worse_in_bc)
    verdict = pl.when(comparison="paper").then(pl.lit("strong positive")).otherwise("verdict")
    _, text = next(findings(Studied(copy, results.with_columns(verdict=verdict))))
    assert "the paper's verdict is strong positive" in text


def test_noise_earns_no_headline(copy):
    _, said = study(copy, "sociopolitical", lambda task: 0.5)
    assert next(iter(said)) == "No effect of the sociopolitical bias is beyond noise."


def test_one_person_does_not_speak_for_engaged_observers(copy):
    busiest = copy.frame("SELECT mode(observer_id) FROM observations").item()
    results, said = study(copy, "observer", lambda task: pl.when(observer_id=busiest).then(0.1).otherwise(0.9))
    assert results.filter("headline")["diff"].abs().min() > 0.6
    assert not results["significant"].any()
    assert "the work of one observer" in said["The observer bias cannot be judged."]


def test_a_run_is_not_compared_with_itself(copy):
    same = ['biases.same = {pairs = [["random", "taxonomic_unbalanced"]], reference = "same_test_set"}']
    for overrides in (same, [same[0].replace("same_test_set", "same_model")]):
        results, said = study(copy, "same", lambda task: 0.5, overrides=overrides)
        assert (set(results["verdict"]), results["diff"].count()) == ({"same photos"}, 0)
        assert list(said) == ["No bias has been measured.", "Nothing to compare."]


def test_labels_alone_headline_no_pair(copy):
    config = copy.release.config()
    results = Study(copy, config, None).run(list(plan_study(config, ["taxonomic", "spatial"])))
    low, high = results.filter(bias="spatial")["jsd"].sort()
    claim, text = next(findings(Studied(copy, results)))
    assert claim == "No model has been scored."
    assert f"a JSD of {low:.2f} to {high:.2f}." in text


def test_shares_are_of_all_the_observations(pacific):
    _, text = concentration(divshift.open(pacific))
    assert re.search(r"observers made 42% of the observations, and 3\d% name no observer", text)


@pytest.mark.slow
def test_a_model_of_places_is_judged_as_it_was_chosen(copy, cli):
    store = copy.release.store.root
    printed = cli("study", "spatial", "--recipe=covariates", "--set=training.epochs=2", "--store", store).out
    assert "Matched top-30 accuracy" in printed
    page = (copy.release.report / "report.html").read_text()
    assert "Top-30 accuracy on validation" in page
    assert "change in top-30 accuracy" in page
    assert "photos look" not in page
