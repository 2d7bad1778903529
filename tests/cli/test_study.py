import json
import shutil

import pytest

import divshift
from divshift.training.embeddings import Embeddings
from tests.inputs import SMALL_RECIPE


def test_each_remedy_and_seed_has_its_row(cli, fresh):
    assert cli("study", "spatial", "--frozen", "--set=study.seeds=2", "--store", fresh).out.count("\n") < 30
    query = "FROM results WHERE metric = 'top1_obs' AND comparison = 'matched'"
    rows = divshift.open(fresh).frame(query)
    assert len(rows) == rows.n_unique(["train", "remedy", "seed"]) == 2 * 6 * 2
    sizes = {(train, remedy): size for train, remedy, size in rows.select("train", "remedy", "train_photos").rows()}
    both = sizes["modified", "none"], sizes["wilderness", "none"]
    assert sizes["modified", "size_matched"] == sizes["wilderness", "size_matched"] == min(both)
    assert sizes["modified", "joint"] == sum(both)


def test_the_taxonomic_bias_compares_two_models_on_one_test_set(cli, fresh):
    pairs = '--set=biases.own.pairs=[["taxonomic_unbalanced", "taxonomic_unbalanced"]]'
    cli("study", "taxonomic", "own", "--frozen", pairs, "--store", fresh)
    query = "FROM results WHERE metric = 'top1_spec' AND comparison = 'paper' ORDER BY bias"
    unbalanced, compared = divshift.open(fresh).frame(query).to_dicts()
    assert (compared["in_domain"], compared["in_domain_photos"]) == (unbalanced["shifted"], compared["photos"])


@pytest.mark.parametrize(("rank", "classes"), [("genus", 4), ("family", 2)])
def test_the_label_may_be_coarser(cli, fresh, rank, classes):
    cli("train", "random", "--frozen", f"--set=training.rank={rank}", "--store", fresh)
    assert divshift.open(fresh).frame("SELECT DISTINCT species FROM results").item() == classes


def test_labels_only_needs_no_photos(cli, fresh):
    shutil.rmtree(fresh / "photos/small")
    assert "jsd floor" in cli("study", "spatial", "--labels-only", "--store", fresh).out
    assert divshift.open(fresh).frame("SELECT count(jsd), count(shifted) FROM results").row(0) == (2, 0)


def test_a_later_release_reuses_the_embeddings(cli, world, fresh, monkeypatch):
    cli("train", "random", "--frozen", "--store", fresh)
    changes = [*SMALL_RECIPE, "partitions.weekday.where=weekday < 6"]
    cli("build", world, "--store", fresh, *(f"--set={change}" for change in changes))
    monkeypatch.delattr(Embeddings, "_embed")
    assert "Top1-Obs" in cli("train", "weekday", "--frozen", "--store", fresh).out


def test_a_transformer_trains_at_another_size(cli, fresh):
    model = ["--set=training.model=test_vit", "--set=training.pretrained=false"]
    assert "Top1-Obs" in cli("train", "XX-03", "--recipe=vit_b16", *model, "--store", fresh).out


def test_correcting_for_the_mix_costs_no_more_than_noise_on_real_photos(cli, redwoods):
    quick = ["--set=training.image_size=96", '--set=study.remedies=["mix_corrected"]']
    cli("study", "spatial", "sociopolitical", "--frozen", *quick, "--store", redwoods)
    query = """
        SELECT count(*), min(least(gain_high, in_domain_gain_high)) > 0 FROM results
        WHERE remedy = 'mix_corrected' AND headline
    """
    assert divshift.open(redwoods).frame(query).row(0) == (4, True)


def test_the_place_prior_needs_no_recipe_of_covariates(cli, fresh):
    manifest = divshift.open(fresh).release.folder / "manifest.json"
    built = json.loads(manifest.read_text())
    built["config"]["recipes"] = {}
    manifest.write_text(json.dumps(built))
    cli("study", "spatial", "--frozen", '--set=study.remedies=["place_prior"]', "--store", fresh)
    assert divshift.open(fresh).frame("SELECT count(gain) FROM results WHERE headline").item() == 2
