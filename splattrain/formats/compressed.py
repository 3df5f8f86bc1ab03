"""Writes SPZ, compressed PLY and .splat through gaussforge."""

import gzip
from pathlib import Path

import numpy as np

from splattrain.errors import SplatTrainError, import_extra
from splattrain.formats.chunk_order import chunk_order
from splattrain.formats.render_mode import SPZ_ANTIALIASED, SPZ_FLAGS_AT
from splattrain.gaussians import SH, Gaussians

SPZ_REACH = 2047.0  # SPZ positions are 24-bit fixed point, with 12 bits after the point
SPZ_LOST = 0.01  # the share of Gaussians beyond that reach that may be moved within it
_SCENE_QUANTILE = 0.75  # of the Gaussians' distances from the origin
_BACKGROUND_DISTANCE = 3  # over that. A sky lies beyond, and any number of its Gaussians may be moved
_SPZ_STEP = 4  # between the byte values that an SH coefficient takes; a finer step compresses worse
_SPZ_ZERO = 128  # the byte of a coefficient of 0, which is also the number of bytes to a unit
_GZIP_LEVEL = 6


def _pull_within_spz_reach(splat: Gaussians, path: Path) -> None:
    """Far Gaussians would wrap around. Nearer and smaller, they look the same from the scene."""
    reach = np.abs(splat.means).max(1, keepdims=True)
    shrink = np.minimum(1, SPZ_REACH / np.maximum(reach, 1))
    distances = np.linalg.norm(splat.means.astype(np.float64), axis=1)
    is_background = distances > _BACKGROUND_DISTANCE * np.quantile(distances, _SCENE_QUANTILE)
    if np.count_nonzero((shrink[:, 0] < 1) & ~is_background) > SPZ_LOST * len(splat):
        raise SplatTrainError(
            f"{path}: SPZ holds positions only to ±{SPZ_REACH:.0f}, and this scene is larger. "
            "Write .sog or .compressed.ply."
        )
    splat.means[:] *= shrink
    splat.log_scales[:] += np.log(shrink)


def _order_sh_by_channel(splat: Gaussians) -> None:
    """gaussforge 0.6 writes them coefficient by coefficient, where readers expect channel by channel."""
    sh_rest = splat.sh[:, 1:]
    splat.table[:, SH + 3 :] = sh_rest.transpose(0, 2, 1).reshape(len(splat), 3 * sh_rest.shape[1])


def fit(splat: Gaussians, kind: str, path: Path) -> None:
    """Bring the splat, in place, within what the format can hold."""
    if kind == "spz":
        _pull_within_spz_reach(splat, path)
    if kind == "compressed.ply":
        splat.table[:] = splat.table[chunk_order(splat)]
        _order_sh_by_channel(splat)


def convert(data: bytes, source: str, target: str, path: Path) -> bytes:
    gaussforge = import_extra("gaussforge", "export", f"Writing {path}")
    result = gaussforge.GaussForge().convert(data, source, target)
    if "error" in result:
        raise SplatTrainError(f"Cannot write {path}: {result['error']}. Write a .ply instead.")
    return bytes(result["data"])


def finished_spz(spz: bytes, splat: Gaussians) -> bytes:
    """With the render mode, and finer SH coefficients: gaussforge uses four bits of most, which costs over 1 dB."""
    steps = np.rint(splat.sh[:, 1:].clip(-1, 1) * (_SPZ_ZERO / _SPZ_STEP))
    sh_bytes = (_SPZ_ZERO + _SPZ_STEP * steps).clip(0, 255).astype(np.uint8).tobytes()
    plain = gzip.decompress(spz)
    before_sh = bytearray(plain[: len(plain) - len(sh_bytes)])
    if splat.antialiased:
        before_sh[SPZ_FLAGS_AT] |= SPZ_ANTIALIASED
    return gzip.compress(before_sh + sh_bytes, _GZIP_LEVEL, mtime=0)
