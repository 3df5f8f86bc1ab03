"""Writes SOG version 2: a ZIP of lossless WebP pictures with one pixel for each Gaussian.

gaussforge can write it too, but takes over ten minutes for 100,000 Gaussians.
"""

import io
import json
import math
import zipfile
from collections.abc import Sequence
from typing import Any, BinaryIO

import numpy as np
from PIL import Image
from scipy.special import expit

from splattrain.camera import Camera
from splattrain.formats.palette import build_codebook, build_palette
from splattrain.formats.sightlines import as_base_colour
from splattrain.gaussians import Gaussians

PALETTE_SIZE = 65_536  # a label has 16 bits
_ENTRIES_IN_A_ROW = 64


def _picture(pixels: np.ndarray, width: int) -> bytes:
    """`[N, 2 to 4]` bytes, row by row."""
    canvas = np.full((-(-len(pixels) // width) * width, 4), (0, 0, 0, 255), np.uint8)
    canvas[: len(pixels), : pixels.shape[1]] = pixels
    data = io.BytesIO()
    Image.fromarray(canvas.reshape(-1, width, 4)).save(data, "WEBP", lossless=True, exact=True, quality=25, method=2)
    return data.getvalue()


def _smallest_three(quaternions: np.ndarray) -> np.ndarray:
    """The other components of a unit quaternion whose largest is positive, then 252 + which that is."""
    largest = np.abs(quaternions).argmax(1)[:, None]
    scaled = quaternions / np.take_along_axis(quaternions, largest, 1)
    others = (scaled / np.linalg.norm(scaled, axis=1, keepdims=True))[np.arange(4) != largest].reshape(-1, 3)
    return np.hstack([np.rint(127.5 + 127.5 * math.sqrt(2) * others).clip(0, 255), 252 + largest])


def _prominence(splat: Gaussians) -> np.ndarray:
    """About how much of the pictures each Gaussian colours, for a viewer near the middle of the scene.

    A far one looks smaller by the square of its distance, and is in fewer pictures too.
    """
    distances = np.linalg.norm(splat.means.astype(np.float64) - np.median(splat.means, 0), axis=1)
    distances = np.maximum(distances, np.quantile(distances, 0.25) or 1)
    log_scales = np.sort(splat.log_scales.astype(np.float64), 1).clip(-30, 30)
    area = np.exp(log_scales[:, 1:].sum(1)) / distances**3
    return np.asarray(expit(splat.logit_opacities.clip(-20, 20)) * np.minimum(area, np.quantile(area, 0.99)))


def write_sog(file: BinaryIO, splat: Gaussians, cameras: Sequence[Camera]) -> None:
    width = 4 * math.ceil(math.sqrt(len(splat)) / 4)
    meta: dict[str, Any] = {"version": 2, "asset": {"generator": "splattrain"}, "count": len(splat)}
    with zipfile.ZipFile(file, "w") as archive:

        def add(part: str, name: str, pixels: np.ndarray, across: int = width, **fields: Any) -> None:
            archive.writestr(zipfile.ZipInfo(f"{name}.webp"), _picture(pixels, across))
            meta.setdefault(part, {"files": [], **fields})["files"].append(f"{name}.webp")

        squeezed = np.sign(splat.means) * np.log1p(np.abs(splat.means.astype(np.float64)))
        low, high = squeezed.min(0), squeezed.max(0)
        places = np.rint((squeezed - low) / np.where(high > low, high - low, 1) * 65535).astype(np.uint16)
        add("means", "means_l", places & 255, mins=low.tolist(), maxs=high.tolist())
        add("means", "means_u", places >> 8)
        add("quats", "quats", _smallest_three(splat.quaternions))
        levels, codes = build_codebook(splat.log_scales)
        add("scales", "scales", codes, codebook=levels.tolist())
        base, rest = splat.sh[:, 0], splat.sh[:, 1:]
        if splat.sh_degree:
            entries, labels = build_palette(rest.reshape(len(splat), -1), _prominence(splat), PALETTE_SIZE)
            if cameras and len(entries) < len(splat):  # the base colour makes up for what the palette gets wrong
                base = base + as_base_colour(splat.means, rest - entries[labels].reshape(rest.shape), cameras)
            levels, codes = build_codebook(entries.reshape(-1, 3))
            across, fields = (
                _ENTRIES_IN_A_ROW * entries.shape[1] // 3,
                {"count": len(entries), "bands": splat.sh_degree},
            )
            add("shN", "shN_centroids", codes, across, codebook=levels.tolist(), **fields)
            add("shN", "shN_labels", np.column_stack([labels & 255, labels >> 8]))
        levels, codes = build_codebook(base)
        opacities = np.rint(255 * expit(splat.logit_opacities))
        add("sh0", "sh0", np.column_stack([codes, opacities]), codebook=levels.tolist())
        archive.writestr(zipfile.ZipInfo("meta.json"), json.dumps(meta))
