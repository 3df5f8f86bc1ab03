"""The ways of coding a Gaussian's numbers that several formats share."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.special import expit, logit

from splattrain.geometry.gaussians import SH_FACTORS

SH_DEGREES = {0: 0, 3: 1, 8: 2, 15: 3, 24: 4}  # by the number of harmonics after the constant one
HIGHEST_DEGREE = 3  # that is kept
LOG_SCALE_LIMIT = 20.0
SMALLEST_THREE_LIMIT = math.sqrt(0.5)  # no component of a unit quaternion but the largest exceeds this
_OPACITY_MARGIN = 1e-6


def to_codes(shares: np.ndarray, bits: int | np.ndarray = 8) -> np.ndarray:
    """From 0 to 1, as whole numbers of so many bits."""
    return np.asarray(np.rint(shares.clip(0, 1) * (2**bits - 1)), np.uint32)


def pack_bits(fields: np.ndarray, widths: Sequence[int]) -> np.ndarray:
    """`[N, k]` whole numbers as one word each, the first in the highest bits."""
    shifts = 32 - np.cumsum(widths)
    return np.asarray((fields.astype(np.uint32) << shifts.astype(np.uint32)).sum(1), "<u4")


def unpack_bits(words: np.ndarray, widths: Sequence[int]) -> np.ndarray:
    shifts = 32 - np.cumsum(widths)
    return np.asarray((words[:, None].astype(np.int64) >> shifts) & (2 ** np.array(widths) - 1))


def to_colours(sh_base: np.ndarray) -> np.ndarray:
    return np.asarray(0.5 + SH_FACTORS[0] * sh_base)


def from_colours(colours: np.ndarray) -> np.ndarray:
    return np.asarray((colours - 0.5) / SH_FACTORS[0])


def srgb_to_linear(colours: np.ndarray) -> np.ndarray:
    curved = ((np.maximum(colours, 0) + 0.055) / 1.055) ** 2.4
    return np.where(colours <= 0.04045, colours / 12.92, curved)


def linear_to_srgb(light: np.ndarray) -> np.ndarray:
    curved = 1.055 * np.maximum(light, 0) ** (1 / 2.4) - 0.055
    return np.where(light <= 0.0031308, 12.92 * light, curved)


def opacity_bytes(logits: np.ndarray) -> np.ndarray:
    return to_codes(expit(logits)).astype(np.uint8)


def from_opacities(opacities: np.ndarray) -> np.ndarray:
    """Logits."""
    return np.asarray(logit(opacities.astype(float).clip(_OPACITY_MARGIN, 1 - _OPACITY_MARGIN)))


def to_scales(log_scales: np.ndarray) -> np.ndarray:
    return np.asarray(np.exp(log_scales.clip(max=LOG_SCALE_LIMIT)))


def from_scales(scales: np.ndarray) -> np.ndarray:
    """Logarithms. A flat Gaussian becomes a very thin one."""
    return np.asarray(np.log(np.maximum(scales.astype(np.float32), math.exp(-LOG_SCALE_LIMIT))))


def unit_quaternions(quaternions: np.ndarray) -> np.ndarray:
    """With the largest component positive."""
    largest = np.take_along_axis(quaternions, np.abs(quaternions).argmax(1)[:, None], 1)
    scaled = quaternions / largest
    return np.asarray(scaled / np.linalg.norm(scaled, axis=1, keepdims=True))


def to_smallest_three(quaternions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Which component is the largest, `[N, 1]`, and the others, from -1 to 1."""
    unit = unit_quaternions(quaternions)
    largest = np.abs(quaternions).argmax(1)[:, None]
    return largest, unit[np.arange(4) != largest].reshape(-1, 3) / SMALLEST_THREE_LIMIT


def from_smallest_three(largest: np.ndarray, others: np.ndarray) -> np.ndarray:
    others = others * SMALLEST_THREE_LIMIT
    is_largest = np.arange(4) == largest
    quaternions = np.empty((len(others), 4), np.float32)
    quaternions[~is_largest] = others.ravel()
    quaternions[is_largest] = np.sqrt(np.maximum(0, 1 - np.square(others).sum(1)))
    return quaternions
