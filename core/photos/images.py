"""Decodes photos. Fetching and training share this, so a photo that is `ok` can be trained on."""

from contextlib import suppress
from io import BytesIO

import numpy as np
import simplejpeg
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps

Pixels = NDArray[np.uint8]

ORIENTATION = ExifTags.Base.Orientation
# In the names of embeddings and runs. It goes up when any photo decodes differently.
DECODING = 2
EXIF_WITHIN_BYTES = 1 << 17


def decode(data: bytes, at_least: int = 0) -> Pixels:
    """Decode a photo upright, as height x width x RGB.

    A JPEG is shrunk as it is decoded, while both sides stay `at_least` long.
    """
    has_exif = data.find(b"Exif\0\0", 0, EXIF_WITHIN_BYTES) >= 0
    is_upright = not has_exif or open_image(data).getexif().get(ORIENTATION, 1) == 1
    if is_upright:
        with suppress(ValueError):
            return simplejpeg.decode_jpeg(data, min_height=at_least, min_width=at_least, min_factor=2)
    # PNG, GIF and WebP turn up under any extension, and Pillow forgives a JPEG's harmless flaws.
    image = open_image(data)
    if at_least:
        image.draft(None, (at_least, at_least))
    upright = ImageOps.exif_transpose(image)
    if upright.mode.startswith("I"):  # Pillow would clip 16 bits of grey, not scale them.
        upright = Image.fromarray((np.asarray(upright).clip(0, 65535) >> 8).astype(np.uint8))
    return np.array(upright.convert("RGB"))


def dimensions(data: bytes) -> tuple[int, int]:
    """Read the width and height from the header alone."""
    try:
        height, width, _, _ = simplejpeg.decode_jpeg_header(data)
        return width, height
    except (ValueError, KeyError):
        return open_image(data).size


def open_image(data: bytes) -> Image.Image:
    """Read an image's header, in the formats that cameras and phones upload."""
    if data[4:8] == b"ftyp":  # Its decoder is slow to load, and few photos need it.
        from pillow_heif import register_heif_opener

        register_heif_opener()
        return Image.open(BytesIO(data), formats=("HEIF",))
    return Image.open(BytesIO(data), formats=("JPEG", "PNG", "GIF", "WEBP", "BMP", "TIFF"))
