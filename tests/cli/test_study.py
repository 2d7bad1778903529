import json
import shutil

import numpy as np
import pytest

import divshift
from divshift.training import loop
from divshift.training.photos.embeddings import Embeddings
from tests.inputs import SMALL_RECIPE


@pytest.mark.slow
def test_each_remedy_and_seed_has_its_row(cli, embedded):
    assert cli("study", "spatial", "--frozen", "--set=study.seeds=2", "--store", embedded).out.count("\n") < 30
    query = "FROM results WHERE metric = 'top1_obs' AND comparison = 'matched'"
    rows = divshift.open(embedded).frame(query)
    assert len(rows) == rows.n_unique(["train", "remedy", "seed"]) == 2 * 10 * 2
    sizes = {(train, remedy): size for train, remedy, size in rows.select("train", "remedy", "train_photos").rows()}
    both = sizes["modified", "none"], sizes["wilderness", "none"]
    assert sizes["modified", "size_matched"] == sizes["wilderness", "size_matched"] == min(both)
    assert sizes["modified", "joint"] == sum(both)


def test_the_taxonomic_bias_compares_two_models_on_one_test_set(cli, embedded):
    pairs = '--set=biases.own.pairs=[["taxonomic_unbalanced", "taxonomic_unbalanced"]]'
    cli("study", "taxonomic", "own", "--frozen", pairs, "--store", embedded)
    query = "FROM results WHERE metric = 'top1_spec' AND comparison = 'paper' ORDER BY bias"
    unbalanced, compared = divshift.open(embedded).frame(query).to_dicts()
    assert (compared["in_domain"], compared["in_domain_photos"]) == (unbalanced["shifted"], compared["photos"])


@pytest.mark.parametrize(("rank", "classes"), [("genus", 4), ("family", 2)])
def test_the_label_may_be_coarser(cli, embedded, rank, classes):
    cli("train", "random", "--frozen", f"--set=training.rank={rank}", "--store", embedded)
    assert divshift.open(embedded).frame("SELECT DISTINCT species FROM results").item() == classes


def test_labels_only_needs_no_photos(cli, fresh):
    shutil.rmtree(fresh / "photos/small")
    assert "jsd floor" in cli("study", "spatial", "--labels-only", "--store", fresh).out
    assert divshift.open(fresh).frame("SELECT count(jsd), count(shifted) FROM results").row(0) == (2, 0)


@pytest.mark.slow
def test_a_later_release_reuses_the_embeddings(cli, world, embedded, monkeypatch):
    cli("train", "random", "--frozen", "--store", embedded)
    changes = [*SMALL_RECIPE, "partitions.weekday.where=weekday < 6"]
    cli("build", world, "--store", embedded, *(f"--set={change}" for change in changes))
    monkeypatch.delattr(Embeddings, "_embed")
    assert "Top1-Obs" in cli("train", "weekday", "--frozen", "--store", embedded).out


@pytest.mark.slow
def test_a_transformer_trains_at_another_size(cli, fresh):
    model = ["--set=training.model=test_vit", "--set=training.pretrained=false"]
    assert "Top1-Obs" in cli("train", "XX-03", "--recipe=vit_b16", *model, "--store", fresh).out


@pytest.mark.slow
def test_correcting_for_the_mix_costs_no_more_than_noise_on_real_photos(cli, redwoods, tmp_path):
    copy = shutil.copytree(redwoods, tmp_path / "store")
    quick = ["--set=training.image_size=96", '--set=study.remedies=["mix_corrected"]']
    cli("study", "spatial", "sociopolitical", "--frozen", *quick, "--store", copy)
    query = """
        SELECT count(*), min(least(gain_high, in_domain_gain_high)) > 0 FROM results
        WHERE remedy = 'mix_corrected' AND headline
    """
    assert divshift.open(copy).frame(query).row(0) == (4, True)


def test_the_place_prior_needs_no_recipe_of_covariates(cli, embedded):
    manifest = divshift.open(embedded).release.folder / "manifest.json"
    built = json.loads(manifest.read_text())
    built["config"]["recipes"] = {}
    manifest.write_text(json.dumps(built))
    cli("study", "spatial", "--frozen", '--set=study.remedies=["place_prior"]', "--store", embedded)
    assert divshift.open(embedded).frame("SELECT count(gain) FROM results WHERE headline").item() == 2


def test_water_is_left_out_of_the_land_use_metric(cli, embedded):
    benchmark = divshift.open(embedded)
    wet = benchmark.frame("SELECT mode(land_use) FROM observations WHERE land_use != 0").item()
    for water in ("[]", f"[{wet}]"):
        cli("train", "random", "--frozen", f"--set=layers.land_use.water={water}", "--store", embedded)
    query = f"""
        SELECT count_if(value = '{wet}'), avg(g.shifted) - any_value(r.shifted)
        FROM group_results AS g JOIN results AS r USING (recipe)
        WHERE kind = 'land_use' AND metric = 'top1_luc' AND comparison = 'paper' GROUP BY settings ORDER BY 1
    """
    assert benchmark.frame(query).rows() == [(0, pytest.approx(0)), (1, pytest.approx(0))]


def test_class_balanced_draws_every_species_equally_often(cli, embedded, monkeypatch):
    seen, steps = [], loop._steps

    def note_targets(learner, rows, *more):
        seen.append(np.bincount(rows["target"]))
        return steps(learner, rows, *more)

    monkeypatch.setattr(loop, "_steps", note_targets)
    changes = ['study.remedies=["class_balanced"]', 'biases.spatial.pairs=[["modified", "wilderness"]]']
    changes += ["training.head_epochs=1", "training.seed=9"]
    cli("study", "spatial", "--frozen", *(f"--set={each}" for each in changes), "--store", embedded)
    plain, balanced = seen
    assert plain.max() > 2 * plain.min()
    assert balanced.max() < 1.3 * balanced.min()
    assert balanced.sum() == pytest.approx(plain.sum(), rel=0.1)
