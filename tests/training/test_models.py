import json
import re
from io import BytesIO
from pathlib import Path

import numpy as np
import open_clip
import pytest
import safetensors.torch
import timm
import torch
from PIL import Image
from timm.models import save_for_hf
from torch.utils.data import DataLoader, WeightedRandomSampler

import divshift
from divshift import InputError, commands
from divshift.config import Training
from divshift.config_file import read_preset
from divshift.training.models import create_model, preparation_for
from tests.inputs import streamed

TEXT = {"context_length": 4, "vocab_size": 8, "width": 8, "heads": 1, "layers": 1}
VIT = {"image_size": 32, "layers": 2, "width": 32, "head_width": 16, "patch_size": 8}
TOWERS = {
    "a transformer, as BioCLIP's is": {"vision_cfg": VIT},
    "OpenAI's": {"vision_cfg": VIT | {"mlp_ratio": 2.0}, "quick_gelu": True},
    "pooled": {"vision_cfg": VIT | {"no_ln_pre": True, "pool_type": "avg", "final_ln_after_pool": True}},
    "scaled": {"vision_cfg": VIT | {"ls_init_value": 0.1}},
    "timm's": {
        "vision_cfg": {"image_size": 32, "timm_model_name": "test_convnext", "timm_pool": "", "timm_proj": "linear"}
    },
    "a ResNet": {"vision_cfg": {"image_size": 32, "layers": [3, 4, 6, 3], "width": 64}},
}


def recipe(model, **changes):
    return Training(**read_preset("nawc")["training"] | {"model": model, "image_size": 32} | changes)


@pytest.mark.parametrize("name", TOWERS)
def test_an_open_clip_tower_gives_open_clips_own_features(name, tmp_path):
    """These are small and have random weights, in the layout of the real ones."""
    config = {"embed_dim": 16, "text_cfg": TEXT} | TOWERS[name]
    torch.manual_seed(0)
    theirs = open_clip.CLIP(**config).eval()
    safetensors.torch.save_model(theirs, str(tmp_path / "open_clip_model.safetensors"))
    (tmp_path / "open_clip_config.json").write_text(
        json.dumps({"model_cfg": config, "preprocess_cfg": {"mean": [0.5] * 3}})
    )
    images, tower = torch.randn(2, 3, 32, 32), theirs.visual
    if name == "a ResNet":
        tower.attnpool = torch.nn.Sequential(torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten())
    elif name == "timm's":
        tower = tower.trunk
    else:
        tower.proj = None
    model = f"local-dir:{tmp_path}"
    torch.testing.assert_close(create_model(recipe(model), 0, True).eval()(images), tower(images), atol=1e-4, rtol=1e-3)
    assert create_model(recipe(model, image_size=64), 5, True)(torch.randn(2, 3, 64, 64)).shape == (2, 5)
    save_for_hf(ours := create_model(recipe(model), 5, True).eval(), tmp_path / "exported", safe_serialization=True)
    assert torch.equal(
        timm.create_model(f"local-dir:{tmp_path}/exported", pretrained=True).eval()(images), ours(images)
    )
    assert preparation_for(recipe(model)).mean == (0.5, 0.5, 0.5)


@pytest.fixture(scope="module")
def transformer(tmp_path_factory):
    """Saved at 160 pixels, and with a mean and a deviation of a half."""
    torch.manual_seed(0)
    save_for_hf(timm.create_model("test_vit"), folder := tmp_path_factory.mktemp("vit"), safe_serialization=True)
    return f"local-dir:{folder}"


def test_a_folder_with_no_model_is_named(tmp_path):
    with pytest.raises(InputError, match=r"neither timm's config\.json nor open_clip_config"):
        create_model(recipe(f"local-dir:{tmp_path}"), 0, True)


@pytest.mark.parametrize("frozen", [True, False])
def test_an_exported_model_gives_the_runs_predictions_in_plain_timm(frozen, transformer, cli, fresh, tmp_path):
    settings = [f"training.model={transformer}", "training.image_size=64", "training.crop_share=0.8"]
    settings += ["training.optimiser=adamw", "training.learning_rate=0.001", 'training.augmentation=["crop", "flip"]']
    run = commands.train("XX-02", fresh, frozen, overrides=settings).results["run"][0]
    cli("export-model", tmp_path / "model", "--run", run, "--store", fresh)
    assert "already is something" in cli("export-model", tmp_path / "model", "--run", run, "--store", fresh, code=2).err

    model, benchmark = timm.create_model(f"local-dir:{tmp_path}/model", pretrained=True).eval(), divshift.open(fresh)
    images, _, photo_ids = next(iter(DataLoader(benchmark.dataset("XX-02", "test", overrides=settings), 40)))
    stored = benchmark.frame(
        "SELECT photo_id, classes[1], scores[1] FROM predictions WHERE run = ?", [run]
    ).rows_by_key("photo_id")
    names = dict(benchmark.frame("SELECT species_id, species FROM species").rows())
    scores, best = model(images).softmax(1).max(1)
    assert scores.tolist() == pytest.approx([stored[each][0][1] for each in photo_ids.tolist()], abs=0.02)
    said = [model.pretrained_cfg["label_names"][each] for each in best]
    assert (
        np.mean([name == names[stored[each][0][0]] for name, each in zip(said, photo_ids.tolist(), strict=True)]) > 0.9
    )
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    theirs = transform(Image.open(BytesIO(streamed(benchmark)[photo_ids[0].item()])))
    assert (theirs - images[0]).abs().mean() < 0.05


def test_an_indexed_dataset_takes_a_sampler_and_carries_groups(fresh):
    benchmark = divshift.open(fresh)
    photos = benchmark.dataset("random", groups=["region", "hfi"], indexed=True)
    expected = benchmark.frame(
        "SELECT photo_id, o.species_id, region, hfi FROM photos JOIN observations AS o USING (observation_uuid)"
    )
    expected, weights = (
        expected.rows_by_key("photo_id"),
        photos.groups["region"] == photos.group_values["region"].index("XX-03"),
    )
    images, targets, photo_ids, groups = next(
        iter(DataLoader(photos, 30, sampler=WeightedRandomSampler(weights, 30), num_workers=1))
    )
    for target, photo_id, region, hfi in zip(targets, photo_ids.tolist(), groups["region"], groups["hfi"], strict=True):
        assert expected[photo_id] == [(photos.classes[target], "XX-03", hfi)]
        assert photos.group_values["region"][region] == "XX-03"
    in_order = {photo_id: image for image, _, photo_id in benchmark.dataset("XX-03")}
    assert all(
        torch.equal(in_order[photo_id], image) for photo_id, image in zip(photo_ids.tolist(), images, strict=True)
    )
    with pytest.raises(InputError, match="Did you mean region"):
        benchmark.dataset("random", groups=["regions"])


def test_the_unlabelled_split_is_what_a_partition_has_besides(fresh):
    benchmark = divshift.open(fresh)
    query = """
        SELECT photo_id FROM photos JOIN observations USING (observation_uuid)
        WHERE hfi >= 4 AND NOT labelled AND split != 'test' AND NOT contested ORDER BY 1
    """
    items = list(benchmark.dataset("modified", "unlabelled"))
    assert sorted(photo_id for *_, photo_id in items) == benchmark.frame(query)["photo_id"].to_list()
    assert {target for _, target, _ in items} == {-100}


@pytest.mark.slow
def test_the_docs_own_method_runs(fresh, monkeypatch):
    page = (Path(__file__).parents[2] / "docs/benchmark.md").read_text()
    code = (
        re.search(r"```python\n(import divshift.*?)```", page, re.S)[1]
        .replace("US-CA", "XX-01")
        .replace("CA-BC", "XX-02")
    )
    monkeypatch.chdir(fresh.parent)
    exec(code, found := {})
    assert set(found["results"]["test"]) == {"XX-01", "XX-02"}
    assert found["results"].filter("headline", test="XX-01")["shifted"].item() > 0.3  # Chance is 1 in 8.
