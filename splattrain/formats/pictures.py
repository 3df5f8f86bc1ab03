"""Still pictures."""

import re
from pathlib import Path, PurePosixPath

import numpy as np
from PIL import Image

from splattrain.files import atomic_write

STILLS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG"}
_JPEG_QUALITY = 95
_LONGEST_STEM = 80
_RAMPS_PER_UNIT_ERROR = 10  # red, green and blue fill up in turn, each over an error of 0.1


def save_picture(path: Path, pixels: np.ndarray) -> None:
    with atomic_write(path) as file:
        Image.fromarray(pixels).save(file, STILLS[path.suffix.lower()], quality=_JPEG_QUALITY)


def file_name(index: int, view: str) -> str:
    """A name for a view's picture that stays in its folder, whatever the scene calls the view."""
    stem = re.sub(r"[^A-Za-z0-9_-]+", "_", PurePosixPath(view).stem)
    return f"{index:04d}_{stem[:_LONGEST_STEM]}.png"


def with_error(photo: np.ndarray, render: np.ndarray) -> np.ndarray:
    """Photo, render and error side by side. The error runs through red and yellow to white at 0.3."""
    error = np.abs(photo.astype(np.float32) - render).mean(2, keepdims=True) / 255
    heat = (error * _RAMPS_PER_UNIT_ERROR - np.arange(3)).clip(0, 1)
    return np.hstack([photo, render, (heat * 255).astype(np.uint8)])
