"""Writes SOG version 2: lossless WebP pictures with one pixel for each Gaussian, which a `.sog` holds as a ZIP."""

import io
import json
import math
import zipfile
from collections.abc import Callable, Sequence
from typing import Any, BinaryIO

import numpy as np
from PIL import Image
from scipy.special import expit

from splattrain.formats.codes import opacity_bytes, to_codes, to_smallest_three
from splattrain.formats.palette import build_codebook, build_palette
from splattrain.formats.render_mode import SOG_ANTIALIASED
from splattrain.formats.rows import chunks_of, spans
from splattrain.formats.sightlines import as_base_colour
from splattrain.geometry.camera import Camera
from splattrain.geometry.gaussians import Gaussians, column_count

META = "meta.json"
PALETTE_SIZE = 65_536  # a label has 16 bits
ENTRIES_IN_A_ROW = 64
_WIDTH_STEP = 4  # a picture's width is a multiple of this
_OPAQUE_BLACK = (0, 0, 0, 255)
FIRST_QUATERNION_MODE = 252  # the alpha byte is this plus the index of the component that is left out
_GEOMETRY_SHARE = 0.2  # of the time
_PALETTE_SHARE = 0.6
_NEAREST_SHARE = 0.25  # of the Gaussians; all these count as equally near
_LARGEST_SHARE = 0.01  # of the Gaussians; all these count as equally large


def _picture(pixels: np.ndarray, width: int) -> bytes:
    """`[N, 2 to 4]` bytes, row by row."""
    height = math.ceil(len(pixels) / width)
    canvas = np.full((height * width, 4), _OPAQUE_BLACK, np.uint8)
    canvas[: len(pixels), : pixels.shape[1]] = pixels
    data = io.BytesIO()
    image = Image.fromarray(canvas.reshape(height, width, 4))
    image.save(data, "WEBP", lossless=True, exact=True, quality=25, method=2)  # the last two set only the effort
    return data.getvalue()


def _smallest_three(quaternions: np.ndarray) -> np.ndarray:
    """The other components of a unit quaternion whose largest is positive, then which that is."""
    largest, others = to_smallest_three(quaternions)
    return np.hstack([to_codes((others + 1) / 2), FIRST_QUATERNION_MODE + largest]).astype(np.uint8)


def _visibilities_from_middle(splat: Gaussians) -> np.ndarray:
    """A far Gaussian looks smaller by the square of its distance, and is in fewer pictures too."""
    distances = np.linalg.norm(splat.means.astype(np.float64) - np.median(splat.means, 0), axis=1)
    return np.asarray(np.maximum(distances, np.quantile(distances, _NEAREST_SHARE) or 1) ** -3)


def _prominence(splat: Gaussians, visibilities: np.ndarray | None) -> np.ndarray:
    """About how much of the pictures each Gaussian colours."""
    if visibilities is None:
        visibilities = _visibilities_from_middle(splat)
    log_scales = np.sort(splat.log_scales.astype(np.float64), 1).clip(-30, 30)
    area = np.exp(log_scales[:, 1:].sum(1)) * visibilities  # from the two longest axes
    area = np.minimum(area, np.quantile(area, 1 - _LARGEST_SHARE))
    opacities = expit(splat.logit_opacities.clip(-20, 20))
    return np.asarray(opacities * area)


class _Writer:
    """Adds each part's pictures to `pictures`, and its description to `meta`."""

    def __init__(self, count: int) -> None:
        self.pictures: dict[str, bytes] = {}
        self._width = _WIDTH_STEP * math.ceil(math.sqrt(count) / _WIDTH_STEP)
        self.meta: dict[str, Any] = {"version": 2, "asset": {"generator": "splattrain"}, "count": count}

    def _add_picture(self, stem: str, pixels: np.ndarray, width: int | None = None) -> str:
        name = f"{stem}.webp"
        self.pictures[name] = _picture(pixels, width or self._width)
        return name

    def add_means(self, means: np.ndarray) -> None:
        """16 bits for each coordinate on a signed logarithmic scale, as a lower and an upper byte."""
        logarithms = np.sign(means) * np.log1p(np.abs(means.astype(np.float64)))
        low = logarithms.min(0)
        high = logarithms.max(0)
        span = np.where(high > low, high - low, 1)
        codes = np.rint((logarithms - low) / span * 65535).astype(np.uint16)
        files = [self._add_picture("means_l", codes & 255), self._add_picture("means_u", codes >> 8)]
        self.meta["means"] = {"files": files, "mins": low.tolist(), "maxs": high.tolist()}

    def add_quaternions(self, quaternions: np.ndarray) -> None:
        pixels = np.concatenate([_smallest_three(chunk) for chunk in chunks_of(quaternions)])
        self.meta["quats"] = {"files": [self._add_picture("quats", pixels)]}

    def add_scales(self, log_scales: np.ndarray) -> None:
        levels, codes = build_codebook(log_scales)
        self.meta["scales"] = {"files": [self._add_picture("scales", codes)], "codebook": levels.tolist()}

    def add_sh_palette(self, entries: np.ndarray, labels: np.ndarray, sh_degree: int) -> None:
        """An entry takes a pixel for each of its RGB coefficients."""
        levels, codes = build_codebook(entries.reshape(-1, 3))
        pixels_per_entry = entries.shape[1] // 3
        files = [
            self._add_picture("shN_centroids", codes, width=ENTRIES_IN_A_ROW * pixels_per_entry),
            self._add_picture("shN_labels", np.column_stack([labels & 255, labels >> 8])),
        ]
        self.meta["shN"] = {"files": files, "codebook": levels.tolist(), "count": len(entries), "bands": sh_degree}

    def add_base_colours(self, sh_base: np.ndarray, logit_opacities: np.ndarray) -> None:
        levels, codes = build_codebook(sh_base)
        pixels = np.column_stack([codes, opacity_bytes(logit_opacities)])
        self.meta["sh0"] = {"files": [self._add_picture("sh0", pixels)], "codebook": levels.tolist()}


def sog_files(
    splat: Gaussians,
    cameras: Sequence[Camera],
    *,
    palette_size: int,
    visibilities: np.ndarray | None = None,
    progress: Callable[[float], None] = lambda _share: None,
) -> dict[str, bytes]:
    """By name. The Gaussians keep their order. Without `visibilities`, a viewer is taken to be near their middle."""
    writer = _Writer(len(splat))
    writer.add_means(splat.means)
    writer.add_quaternions(splat.quaternions)
    writer.add_scales(splat.log_scales)
    progress(_GEOMETRY_SHARE)
    sh_base = splat.sh[:, 0].copy()
    if splat.sh_degree > 0:
        sh_rest = splat.table[:, column_count(0) :]
        entries, labels = build_palette(
            sh_rest,
            _prominence(splat, visibilities),
            palette_size,
            lambda share: progress(_GEOMETRY_SHARE + _PALETTE_SHARE * share),
        )
        writer.add_sh_palette(entries, labels, splat.sh_degree)
        if cameras and len(entries) < len(splat):  # the base colour makes up for what the palette gets wrong
            for span in spans(len(splat)):
                palette_error = sh_rest[span] - entries[labels[span]]
                sh_base[span] += as_base_colour(
                    splat.means[span], palette_error.reshape(len(palette_error), -1, 3), cameras
                )
    writer.add_base_colours(sh_base, splat.logit_opacities)
    if splat.antialiased:
        writer.meta["model"] = SOG_ANTIALIASED
    return {**writer.pictures, META: json.dumps(writer.meta).encode()}


def write_sog(file: BinaryIO, splat: Gaussians, cameras: Sequence[Camera], progress: Callable[[float], None]) -> None:
    with zipfile.ZipFile(file, "w") as archive:
        for name, content in sog_files(splat, cameras, palette_size=PALETTE_SIZE, progress=progress).items():
            archive.writestr(zipfile.ZipInfo(name), content)
    progress(1)
