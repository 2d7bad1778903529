from io import BytesIO

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import transforms

from divshift.synthetic.photos import draw_flower
from divshift.training.data.batches import OnDevice, Preparation, batches

PREPARATION = Preparation(224, 0.875, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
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
    (expected,) = batches(PHOTOS, 3, PREPARATION, CPU)
    assert (OnDevice(PREPARATION, torch.device(device))(PHOTOS).inputs.cpu() - expected.inputs).abs().max() < 0.03
