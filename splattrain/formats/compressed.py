"""Writes SPZ, compressed PLY and .splat through gaussforge."""

import gzip
from pathlib import Path

import numpy as np

from splattrain.errors import SplatTrainError, import_extra
from splattrain.gaussians import SH, Gaussians

SPZ_REACH = 2047.0  # SPZ positions are 24-bit fixed point, with 12 bits after the point
SPZ_LOST = 0.01  # the share of Gaussians beyond that reach that may be moved within it
_SPZ_STEP = 4  # between the byte values that a harmonic takes; a finer step compresses worse


def fit(splat: Gaussians, kind: str, path: Path) -> None:
    """Bring the splat, in place, within what the format can hold."""
    if kind == "spz":  # far Gaussians would wrap around; nearer and smaller, they look the same from the scene
        shrink = np.minimum(1, SPZ_REACH / np.maximum(np.abs(splat.means).max(1, keepdims=True), 1))
        if (shrink < 1).sum() > SPZ_LOST * len(splat):
            raise SplatTrainError(
                f"{path}: SPZ holds positions only to ±{SPZ_REACH:.0f}, and this scene is larger. "
                "Write .sog or .compressed.ply."
            )
        splat.means[:] *= shrink
        splat.log_scales[:] += np.log(shrink)
    if kind == "compressed.ply":
        # gaussforge 0.6 writes the harmonics coefficient by coefficient, where readers expect channel by channel.
        rest = splat.sh[:, 1:]
        splat.table[:, SH + 3 :] = rest.transpose(0, 2, 1).reshape(len(splat), 3 * rest.shape[1])


def convert(data: bytes, source: str, target: str, path: Path) -> bytes:
    result = import_extra("gaussforge", "export", f"Writing {path}").GaussForge().convert(data, source, target)
    if "error" in result:
        raise SplatTrainError(f"Cannot write {path}: {result['error']}. Write a .ply instead.")
    return bytes(result["data"])


def with_finer_harmonics(spz: bytes, splat: Gaussians) -> bytes:
    """SPZ ends in a byte for each harmonic. gaussforge uses four bits of most, which costs over 1 dB."""
    levels = (128 + _SPZ_STEP * np.rint(splat.sh[:, 1:].clip(-1, 1) * (128 / _SPZ_STEP))).clip(0, 255).astype(np.uint8)
    plain = gzip.decompress(spz)
    return gzip.compress(plain[: len(plain) - levels.size] + levels.tobytes(), 6, mtime=0)
