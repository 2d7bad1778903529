from dataclasses import replace
from io import BytesIO
from itertools import pairwise

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import transforms

from divshift.synthetic.photos import draw_flower
from divshift.training.data.batches import OnDevice, Preparation, batches

PREPARATION = Preparation(224, 0.875, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
AUGMENTING = replace(PREPARATION, augmentation=["crop", "flip"])
PHOTOS = [(side, draw_flower(side, 0.1, side, np.random.default_rng(0))) for side in (100, 240, 500)]
CPU = torch.device("cpu")


def test_agrees_with_torchvisions_float_transforms():
    normalise = transforms.Normalize(PREPARATION.mean, PREPARATION.deviation)
    plain = transforms.Compose([transforms.ToTensor(), transforms.Resize(256), transforms.CenterCrop(224), normalise])
    expected = torch.stack([plain(Image.open(BytesIO(data))) for _, data in PHOTOS])
    (batch,) = batches(PHOTOS, 3, PREPARATION, CPU)
    assert batch.inputs.is_contiguous(memory_format=torch.channels_last)
    # The crop falls on whole source pixels here and on whole resized pixels there, so compare neighbourhoods.
    assert torch.nn.functional.avg_pool2d(batch.inputs - expected, 8).abs().mean() < 0.03


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_resizing_on_the_device_agrees_with_the_cpus(device):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("there is no GPU")
    for preparation in (PREPARATION, *(AUGMENTING.seeded(seed) for seed in range(3))):
        (expected,) = batches(PHOTOS, 3, preparation, CPU)
        assert (OnDevice(preparation, torch.device(device))(PHOTOS).inputs.cpu() - expected.inputs).abs().max() < 0.03


def test_augmentation_is_seeded_even_and_only_for_training():
    pixels = np.zeros((100, 200, 3), np.uint8)
    crops = [AUGMENTING.seeded(0).crop(photo_id, pixels) for photo_id in range(2000)]
    areas = np.array([len(crop.pixels) for crop in crops]) ** 2 / 100**2
    assert np.quantile(areas, [0, 0.5, 1]) == pytest.approx([0.35, 0.675, 1], abs=0.03)
    assert np.mean([crop.is_mirrored for crop in crops]) == pytest.approx(0.5, abs=0.03)
    plain, *others = (
        next(batches(PHOTOS, 3, each, CPU)).inputs
        for each in (PREPARATION, AUGMENTING, *map(AUGMENTING.seeded, (0, 0, 1)))
    )
    assert [torch.equal(*pair) for pair in pairwise([plain, *others])] == [True, False, True, False]
    flipping = replace(PREPARATION, augmentation=["flip"])
    mirrored = (next(batches(PHOTOS, 3, flipping.seeded(seed), CPU)).inputs[0] for seed in range(9))
    assert {(torch.equal(each, plain[0]), torch.equal(each, plain[0].flip(2))) for each in mirrored} == {
        (True, False),
        (False, True),
    }
