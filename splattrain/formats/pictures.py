"""Still pictures."""

import re
from pathlib import Path, PurePosixPath
from typing import BinaryIO

import cv2
import numpy as np
from PIL import Image, PngImagePlugin

from splattrain.formats.seal import BLANK_SEAL, PNG_KEYWORD, fill_seal

STILLS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG"}
GEOTIFFS = (".tif", ".tiff")  # for maps alone
_JPEG_QUALITY = 95
GDAL_NO_DATA = 42113  # the TIFF tag that names the value of a pixel without data
_LONGEST_STEM = 80
_RAMPS_PER_UNIT_ERROR = 10  # red, green and blue fill up in turn, each over an error of 0.1
_DEPTH_QUANTILES = (0.02, 0.98)


def write_picture(file: BinaryIO, path: Path, pixels: np.ndarray, note: str = "") -> None:
    """In the format of `path`, sealed, with a `note` in its metadata. A .tif takes floats, with NaN for no data."""
    picture = Image.fromarray(pixels)
    match STILLS.get(path.suffix.lower(), "TIFF"):
        case "PNG":
            texts = PngImagePlugin.PngInfo()
            texts.add_text(PNG_KEYWORD, BLANK_SEAL)
            if note:
                texts.add_text("Comment", note)
            picture.save(file, "PNG", pnginfo=texts)
        case "JPEG":
            picture.save(file, "JPEG", quality=_JPEG_QUALITY, comment=f"{BLANK_SEAL} {note}".strip())
        case _:
            picture.save(file, "TIFF", software=f"{BLANK_SEAL} {note}".strip(), tiffinfo={GDAL_NO_DATA: "nan"})
    fill_seal(file)


def depth_range(depths: np.ndarray) -> tuple[float, float]:
    known = depths[np.isfinite(depths)]
    near, far = np.quantile(known, _DEPTH_QUANTILES).tolist() if len(known) else (1, 1)
    return near, far


def coloured_depth(depths: np.ndarray, span: tuple[float, float]) -> np.ndarray:
    """From red for near to blue for far, evenly in inverse depth. Black where nothing is."""
    near, far = span
    nearness = np.nan_to_num(np.interp(1 / depths, [1 / far, 1 / near], [0, 255]))
    colours = cv2.applyColorMap(nearness.astype(np.uint8), cv2.COLORMAP_TURBO)[..., ::-1]
    return np.where(np.isfinite(depths)[..., None], colours, np.uint8(0))


def file_name(index: int, view: str) -> str:
    """A name for a view's picture that stays in its folder, whatever the scene calls the view."""
    stem = re.sub(r"[^A-Za-z0-9_-]+", "_", PurePosixPath(view).stem)
    return f"{index:04d}_{stem[:_LONGEST_STEM]}.png"


def is_numbered_name(name: str) -> bool:
    """Whether it begins as those of `file_name` do."""
    return re.match(r"\d{4,}_", name) is not None


def error_picture(photo: np.ndarray, render: np.ndarray) -> np.ndarray:
    """The error runs through red and yellow to white at 0.3."""
    error = np.abs(photo.astype(np.float32) - render).mean(2, keepdims=True) / 255
    heat = (error * _RAMPS_PER_UNIT_ERROR - np.arange(3)).clip(0, 1)
    return np.asarray(heat * 255, np.uint8)


def with_error(photo: np.ndarray, render: np.ndarray) -> np.ndarray:
    """Photo, render and error side by side."""
    return np.hstack([photo, render, error_picture(photo, render)])
