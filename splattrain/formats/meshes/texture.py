"""A mesh's texture as a file."""

import io

import numpy as np
from PIL import Image

_JPEG_QUALITY = 92


def jpeg_of(texture: np.ndarray, comment: str = "") -> bytes:
    """With colour at full resolution, since unlike charts lie side by side."""
    file = io.BytesIO()
    Image.fromarray(texture).save(file, "JPEG", quality=_JPEG_QUALITY, subsampling=0, comment=comment)
    return file.getvalue()


def from_bottom_left(uvs: np.ndarray) -> np.ndarray:
    """As OBJ and USD count them."""
    return np.stack([uvs[..., 0], 1 - uvs[..., 1]], -1)
