"""A splat as the bytes that static/unpack.js reads.

First comes the length of a JSON description, as a uint32, and then that description. Then each byte of each number has
a plane of its own, with one byte for each Gaussian, because that compresses well. A page carries its own reader, so
this is no stored format, and may change.
"""

import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec
import numpy as np
import torch
from scipy.special import expit

from splattrain.geometry.camera import Camera, near_plane
from splattrain.geometry.gaussians import Gaussians
from splattrain.geometry.morton import morton_order
from splattrain.rendering.navigation.limits import CameraLimits

_POSITION_STEPS = 32  # a position is rounded to about so many steps of the Gaussian's middle scale
_LOG_SCALE_STEP = 1 / 32
_LOG_SCALE_LIMIT = 40
_QUATERNION_STEP = 1 / 127
_BASE_COLOUR_STEP = 1 / 64
_HARMONIC_STEP = 1 / 32


def describe_camera(camera: Camera) -> dict[str, Any]:
    lens = {name: float(getattr(camera, name)) for name in ("width", "height", "fx", "fy", "cx", "cy", "near")}
    return {**lens, "rotation": camera.rotation.tolist(), "position": camera.position.tolist()}


def _as_lists(fields: NamedTuple) -> dict[str, Any]:
    return {name: np.asarray(values, float).tolist() for name, values in fields._asdict().items()}


def describe_limits(limits: CameraLimits) -> dict[str, Any]:
    return {
        "kind": limits.kind,
        "axes": limits.axes.tolist(),
        "centre": limits.centre.tolist(),
        "bearing": float(limits.bearing),
        "places": _as_lists(limits.places),
        "arc": _as_lists(limits.arc),
        "elevations": _as_lists(limits.elevations),
        "distances": _as_lists(limits.distances),
        "floors": limits.floors.tolist(),
        "frame": _as_lists(limits.frame),
        "depth": limits.depth,
        "near": near_plane(limits.depth),
    }


def _in_steps(values: np.ndarray, step: float, kind: str) -> np.ndarray:
    """Signed integers, with the sign in the lowest bit, so that the high byte of a small one is zero."""
    limit = np.iinfo(kind).max
    steps = np.rint(values / step).clip(-limit, limit).astype(kind)
    return np.asarray((steps << 1) ^ (steps >> (8 * steps.itemsize - 1)))


def _from_green(colours: np.ndarray, step: float, kind: str) -> np.ndarray:
    """Green, and then how red and blue differ from it."""
    green = np.rint(colours[:, 1] / step) * step
    return _in_steps(np.stack([green, colours[:, 0] - green, colours[:, 2] - green], 1), step, kind)


def _columns(gaussians: Gaussians) -> Iterator[np.ndarray]:
    """Each is `[N, k]`."""
    log_scales = gaussians.log_scales.clip(-_LOG_SCALE_LIMIT, _LOG_SCALE_LIMIT)
    grid = np.exp2(np.floor(np.log2(np.exp(np.median(log_scales, axis=1)) / _POSITION_STEPS)))[:, None].astype(float)
    yield (np.rint(gaussians.means / grid) * grid).astype("<f4")
    yield _in_steps(log_scales, _LOG_SCALE_STEP, "<i2")
    quaternions = gaussians.quaternions
    largest = np.take_along_axis(quaternions, np.abs(quaternions).argmax(1)[:, None], 1)
    yield _in_steps(quaternions / np.where(largest == 0, 1, largest), _QUATERNION_STEP, "i1")
    yield np.rint(255 * expit(gaussians.logit_opacities))[:, None].astype(np.uint8)
    yield _from_green(gaussians.sh[:, 0], _BASE_COLOUR_STEP, "<i2")
    for band in range(1, gaussians.sh.shape[1]):
        yield _from_green(gaussians.sh[:, band], _HARMONIC_STEP, "i1")


def describe_gaussians(gaussians: Gaussians) -> dict[str, Any]:
    unit = gaussians.world.unit_in_metres
    return {"bands": gaussians.sh.shape[1], "antialiased": gaussians.antialiased, "unitInMetres": unit}


def pack(gaussians: Gaussians, in_morton_order: bool, **description: Any) -> bytes:
    """The order takes time, and pays only if the result is compressed."""
    if in_morton_order:
        gaussians = gaussians.select(morton_order(torch.from_numpy(gaussians.means)).numpy())
    header = msgspec.json.encode(
        {
            "count": len(gaussians),
            **describe_gaussians(gaussians),
            "steps": {"logScale": _LOG_SCALE_STEP, "baseColour": _BASE_COLOUR_STEP, "harmonic": _HARMONIC_STEP},
            **description,
        }
    )
    planes = (np.ascontiguousarray(columns).view(np.uint8).T.tobytes() for columns in _columns(gaussians))
    return b"".join([struct.pack("<I", len(header)), header, *planes])
