"""Reads SOG of versions 1 to 3: `meta.json` and its WebP pictures, in a ZIP or a folder.

Version 1 has ranges where the others have codebooks. Version 3 codes rotations and opacities anew,
and has longer labels.
"""

import json
import math
import zipfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from PIL.WebPImagePlugin import WebPImageFile

from splattrain.formats import codes
from splattrain.formats.render_mode import SOG_ANTIALIASED
from splattrain.formats.rows import REMEDY, Rows, blank, check_count, check_memory, spans
from splattrain.formats.sog import ENTRIES_IN_A_ROW, FIRST_QUATERNION_MODE, META
from splattrain.support import limits
from splattrain.support.errors import SplatTrainError
from splattrain.support.text import excerpt

_VERSIONS = (1, 2, 3)
_MOST_PIXELS_EACH = 16  # a palette has up to 15 for each Gaussian
_MOST_BYTES_EACH = 256  # of all the files
_DECODED_BYTES_EACH = 64  # a picture can only be decoded whole
_SPARE = 2**24  # pixels, or bytes
_OPAQUE_CODE = 204  # in version 3, where a byte goes with the root of the opacity
_ROTATION_ZERO = 128
_ROTATION_UNIT = 127

Folder = Path | zipfile.Path


def _open_picture(folder: Folder, name: str) -> WebPImageFile:
    with (folder / PurePosixPath(name).name).open("rb") as file:
        return WebPImageFile(file)  # which reads the file, and decodes it only when asked


def _levels(part: dict[str, Any], channels: int) -> np.ndarray:
    """`[256, channels]`: what each byte stands for."""
    if "codebook" not in part:
        return np.linspace(np.broadcast_to(part["mins"], channels), np.broadcast_to(part["maxs"], channels), 256)
    levels = np.array(part["codebook"], float)  # JSON has null for minus infinity
    return np.repeat(np.nan_to_num(levels, nan=np.nanmin(levels))[:, None], channels, 1)


def _look_up(levels: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    channels = levels.shape[1]
    return np.asarray(levels[pixels[:, :channels], np.arange(channels)], np.float32)


def _quaternions(pixels: np.ndarray, version: int) -> np.ndarray:
    if version < 3:
        largest = pixels[:, 3:].astype(int) - FIRST_QUATERNION_MODE
        quaternions = codes.from_smallest_three(largest.clip(min=0), pixels[:, :3] / 127.5 - 1)
        return np.where(largest < 0, np.eye(4)[0], quaternions)
    half_turns = (pixels[:, :3].astype(float) - _ROTATION_ZERO) / _ROTATION_UNIT  # a rotation vector, over pi
    lengths = np.linalg.norm(half_turns, axis=1, keepdims=True)
    return np.hstack([np.cos(lengths * math.pi / 2), half_turns * np.sinc(lengths / 2) * math.pi / 2])


def _chunks(meta: dict[str, Any], pictures: dict[str, list[WebPImageFile]], rows: Rows) -> Iterator[np.ndarray]:
    version = meta.get("version", 1)
    harmonics = pictures["shN"][0].width // ENTRIES_IN_A_ROW if rows.sh_degree else 0
    pixels = {}
    for part in list(pictures):  # each is let go at once, since its decoder holds several copies of it
        pixels[part] = [np.asarray(each.convert("RGBA")).reshape(-1, 4) for each in pictures.pop(part)]
    if rows.sh_degree:
        palette = _look_up(_levels(meta["shN"], 3), pixels["shN"][0]).reshape(-1, harmonics, 3)
        palette = palette[: meta["shN"].get("count"), : (rows.sh_degree + 1) ** 2 - 1]
        palette = np.concatenate([palette, np.zeros_like(palette[:1])])  # for a label that is out of range
    low, high = (np.array(meta["means"][end], float) for end in ("mins", "maxs"))
    for span in spans(rows.count):
        chunk = blank(span.stop - span.start, rows.sh_degree)
        lower, upper = (each[span, :3] for each in pixels["means"])
        logarithms = low + (high - low) * (256.0 * upper + lower) / 65535
        chunk.means[:] = np.sign(logarithms) * np.expm1(np.abs(logarithms))
        chunk.quaternions[:] = _quaternions(pixels["quats"][0][span], version)
        chunk.log_scales[:] = _look_up(_levels(meta["scales"], 3), pixels["scales"][0][span])
        base = pixels["sh0"][0][span]
        colours = _look_up(_levels(meta["sh0"], 4), base)
        chunk.sh[:, 0] = colours[:, :3]
        opacities = (base[:, 3] / _OPAQUE_CODE) ** 2 if version == 3 else base[:, 3] / 255
        chunk.logit_opacities[:] = colours[:, 3] if version == 1 else codes.from_opacities(opacities)
        if rows.sh_degree:
            labels = pixels["shN"][1][span, :3] @ np.array([1, 2**8, 2**16 if version == 3 else 0])
            chunk.sh[:, 1:] = palette[labels.clip(max=len(palette) - 1)]
        yield chunk.table


def _read(path: Path, folder: Folder, expanded_bytes: int) -> Rows:
    with (folder / META).open("rb") as file:
        meta = json.loads(file.read(limits.JSON_BYTES))
    version = meta.get("version", 1)
    if version not in _VERSIONS:
        raise SplatTrainError(
            f"{path} is SOG version {excerpt(version)}, and only 1 to {_VERSIONS[-1]} are known. "
            "Upgrade splattrain, or convert it to .ply with PlayCanvas's splat-transform."
        )
    count = int(meta["means"]["shape"][0] if version == 1 else meta["count"])
    if count < 0:
        raise ValueError("its count is negative")
    too_large = SplatTrainError(f"{path} expands far past the {count} Gaussians that it announces. {REMEDY}")
    if expanded_bytes > _MOST_BYTES_EACH * count + _SPARE:
        raise too_large
    parts = ["means", "quats", "scales", "sh0", *["shN"] * bool(meta.get("shN"))]
    pictures = {part: [_open_picture(folder, name) for name in meta[part]["files"][:2]] for part in parts}
    areas = [each.width * each.height for part in parts for each in pictures[part]]
    if max(areas) > _MOST_PIXELS_EACH * count + _SPARE:
        raise too_large
    sh_degree = 0
    if "shN" in pictures:
        del areas[-2]  # the palette's, which need not have a pixel for each Gaussian
        harmonics, excess = divmod(pictures["shN"][0].width, ENTRIES_IN_A_ROW)
        if excess or harmonics not in codes.SH_DEGREES:
            raise ValueError("its palette has an impossible width")
        sh_degree = min(codes.SH_DEGREES[harmonics], codes.HIGHEST_DEGREE)
    check_count(path, count, min(areas))
    check_memory(path, count, _DECODED_BYTES_EACH)
    notes = []
    if meta.get("opacity", {}).get("max", 1) > 1:
        notes.append(f"{path} has opacities above 1, which are read as 1")
    antialiased = True if meta.get("model") == SOG_ANTIALIASED else None
    rows = Rows([], count, sh_degree, antialiased=antialiased, notes=tuple(notes))
    return replace(rows, chunks=_chunks(meta, pictures, rows))


def read_sog(path: Path) -> Rows:
    """`path` is the ZIP, the folder, or the folder's meta.json."""
    if path.is_dir() or path.name == META:
        return _read(path, path if path.is_dir() else path.parent, 0)
    with zipfile.ZipFile(path) as archive:
        metas = [name for name in archive.namelist() if PurePosixPath(name).name == META]
        if not metas:
            raise ValueError(f"it holds no {META}")
        folder = zipfile.Path(archive, min(metas, key=len).removesuffix(META))
        return _read(path, folder, sum(entry.file_size for entry in archive.infolist()))


def files_in(folder: Path) -> list[Path]:
    """Those of a SOG that is not zipped."""
    return [folder / META, *folder.glob("*.webp")]
