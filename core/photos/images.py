"""Decodes photos. Fetching and training share this, so a photo that is `ok` can be trained on."""

from io import BytesIO

import numpy as np
import simplejpeg
from numpy.typing import NDArray
from PIL import Image

Pixels = NDArray[np.uint8]


def decode(data: bytes, at_least: int = 0) -> Pixels:
    """Height x width x RGB. A JPEG is shrunk as it is decoded, while both sides stay `at_least` long."""
    try:
        return simplejpeg.decode_jpeg(data, min_height=at_least, min_width=at_least, min_factor=2)
    except ValueError:
        # PNG, GIF and WebP turn up under any extension, and Pillow forgives a JPEG's harmless flaws.
        return np.array(open_image(data).convert("RGB"))


def dimensions(data: bytes) -> tuple[int, int]:
    """Width and height, from the header alone."""
    try:
        height, width, _, _ = simplejpeg.decode_jpeg_header(data)
        return width, height
    except (ValueError, KeyError):
        return open_image(data).size


def open_image(data: bytes) -> Image.Image:
    """Read an image's header, in the formats that cameras and phones upload."""
    return Image.open(BytesIO(data), formats=("JPEG", "PNG", "GIF", "WEBP", "BMP", "TIFF"))
