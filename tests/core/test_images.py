from io import BytesIO

import numpy as np
import pytest
from PIL import ExifTags, Image

from divshift.photos.images import decode

TURNS = {3: Image.Transpose.ROTATE_180, 6: Image.Transpose.ROTATE_90, 8: Image.Transpose.ROTATE_270}
UPRIGHT = np.kron(np.arange(6).reshape(2, 3) * 40, np.ones((32, 32))).astype(np.uint8)


def saved(image, kind, **options):
    image.save(buffer := BytesIO(), kind, **options)
    return buffer.getvalue()


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize("orientation", TURNS)
def test_a_photo_is_turned_upright(orientation, kind):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    stored = Image.fromarray(UPRIGHT).convert("RGB").transpose(TURNS[orientation])
    assert np.abs(decode(saved(stored, kind, exif=exif))[..., 0] - UPRIGHT.astype(int)).mean() < 2


@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
def test_sixteen_bits_are_scaled(kind):
    assert (decode(saved(Image.fromarray(UPRIGHT.astype(np.uint16) * 257), kind))[..., 0] == UPRIGHT).all()
