"""Arrays as the pictures that endpoints take."""

import base64
import io

import numpy as np
from PIL import Image

_LONGEST_SIDE, _SHORTEST_LONG_SIDE = 1024, 128


def encode_picture(pixels: np.ndarray) -> str:
    if pixels.ndim == 3:
        pixels = pixels[..., :3] if pixels.shape[2] >= 3 else pixels[..., 0]
    image = Image.fromarray(pixels)
    image.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    if (scale := _SHORTEST_LONG_SIDE // max(image.size)) > 1:  # JPEG would blur the cells of a small map
        image = image.resize((image.width * scale, image.height * scale), Image.Resampling.NEAREST)
    with io.BytesIO() as file:
        image.save(file, "JPEG", quality=90)
        return base64.b64encode(file.getvalue()).decode()
