"""Writes Niantic's SPZ: a header and then a block for each attribute, all in gzip.

Version 2 with y up is what the most readers open and show upright. Several of them refuse anything after the blocks,
so the axes are not stated in SPZ's extension for that. They go in gzip's own header, which the readers skip.
"""

import gzip
import math
import struct
from collections.abc import Callable
from typing import BinaryIO, NamedTuple

import numpy as np

from splattrain.formats import codes
from splattrain.formats.axes import PLY_AXES, SPZ_AXES, in_axes
from splattrain.formats.rows import chunks_of
from splattrain.geometry.gaussians import Gaussians
from splattrain.support.sampling import spaced

MAGIC = b"NGSP"
HEADER = struct.Struct("<4sIIBBBB")
USUAL_VERSION = 2
ANTIALIASED = 0x1
Y_UP_NAME = "splattrain-y-up.spz"  # the name in the gzip header of a file that has y up
_GZIP_LEVEL = 6

COLOUR_SCALE = 0.15
CODES_PER_LOG_SCALE = 16
SMALLEST_LOG_SCALE = -10
LARGEST_LOG_SCALE = SMALLEST_LOG_SCALE + 255 / CODES_PER_LOG_SCALE
SH_UNIT = 128  # which is also the byte of zero
_SH_STEP = 4  # between the bytes that a harmonic takes; a finer step compresses worse
QUATERNION_BITS = (2, 1, 9, 1, 9, 1, 9)  # which is the largest, then the sign and the size of each other one
LARGEST_SIZE = 2**9 - 1

_LARGEST_POSITION = 2**23 - 1
_USUAL_FRACTIONAL_BITS = 12
_MOST_FRACTIONAL_BITS = 24
_STEPS_PER_SCALE = 8  # of the position grid, in the middle scale of a small Gaussian
_SMALL_QUANTILE = 0.25
_SCENE_QUANTILE = 0.75  # of the Gaussians' distances from the origin
_SCENE_MARGIN = 30  # over that. What is beyond is sky, and may be moved nearer
_SAMPLES = 100_000


class Header(NamedTuple):
    magic: bytes
    version: int
    gaussians: int
    sh_degree: int
    fractional_bits: int
    flags: int
    streams: int

    def block_widths(self) -> list[int]:
        """The bytes for one Gaussian's position, opacity, colour, scales, rotation and harmonics."""
        return [
            6 if self.version == 1 else 9,
            1,
            3,
            3,
            3 if self.version <= 2 else 4,
            3 * (self.sh_degree + 1) ** 2 - 3,
        ]


def _fractional_bits(splat: Gaussians) -> int:
    """More than the usual for a tiny scene, and fewer for a huge one."""
    sample = Gaussians(splat.table[spaced(len(splat), _SAMPLES)])
    small = float(np.quantile(np.median(sample.log_scales, axis=1), _SMALL_QUANTILE))
    wanted = math.ceil(math.log2(_STEPS_PER_SCALE) - max(small, SMALLEST_LOG_SCALE) / math.log(2))
    reaches = np.abs(sample.means).max(1)
    reach = min(float(reaches.max()), _SCENE_MARGIN * float(np.quantile(reaches, _SCENE_QUANTILE)))
    fitting = math.floor(math.log2(_LARGEST_POSITION / (reach or 1)))
    return max(0, min(max(wanted, _USUAL_FRACTIONAL_BITS), fitting, _MOST_FRACTIONAL_BITS))


def _vector_parts(chunk: Gaussians) -> np.ndarray:
    """Version 2 stores x, y and z in a byte each, and w follows from them, badly where it is small.

    Half a turn about one of its own axes leaves a Gaussian as it is, and can make any of the four components w.
    """
    w, x, y, z = codes.unit_quaternions(chunk.quaternions).T
    equivalents = np.array([(w, x, y, z), (x, -w, -z, y), (y, z, -w, -x), (z, -y, x, -w)])
    best = equivalents[equivalents[:, 0].argmax(0), :, np.arange(len(chunk))]
    return codes.to_codes((best[:, 1:] + 1) / 2)


def _smallest_three(chunk: Gaussians) -> np.ndarray:
    largest, others = codes.to_smallest_three(chunk.quaternions[:, [1, 2, 3, 0]])
    pairs = np.stack([others < 0, np.rint(np.abs(others).clip(max=1) * LARGEST_SIZE)], 2).reshape(-1, 6)
    return codes.pack_bits(np.hstack([largest, pairs]), QUATERNION_BITS).view(np.uint8)


def _encoders(header: Header) -> list[Callable[[Gaussians], np.ndarray]]:
    """One for each block."""
    fractional_bits = header.fractional_bits

    def shrinkage(chunk: Gaussians) -> np.ndarray:
        """Far Gaussians would wrap around. Nearer and smaller, they look the same from the scene."""
        reaches = np.abs(chunk.means).max(1, keepdims=True).astype(float) * 2**fractional_bits
        return np.asarray(_LARGEST_POSITION / np.maximum(reaches, _LARGEST_POSITION))

    def positions(chunk: Gaussians) -> np.ndarray:
        fixed = np.rint(chunk.means * shrinkage(chunk) * 2**fractional_bits).astype("<i4", order="C")
        return fixed.view(np.uint8).reshape(-1, 3, 4)[..., :3]

    def scales(chunk: Gaussians) -> np.ndarray:
        log_scales = chunk.log_scales + np.log(shrinkage(chunk))
        return np.asarray(np.rint((log_scales - SMALLEST_LOG_SCALE) * CODES_PER_LOG_SCALE).clip(0, 255))

    def harmonics(chunk: Gaussians) -> np.ndarray:
        steps = np.rint(chunk.sh[:, 1:].clip(-1, 1) * (SH_UNIT / _SH_STEP))
        return np.asarray((SH_UNIT + _SH_STEP * steps).clip(0, 255))

    def opacities(chunk: Gaussians) -> np.ndarray:
        return codes.opacity_bytes(chunk.logit_opacities)

    def colours(chunk: Gaussians) -> np.ndarray:
        return codes.to_codes(0.5 + COLOUR_SCALE * chunk.sh[:, 0])

    rotations = _vector_parts if header.version <= 2 else _smallest_three
    return [positions, opacities, colours, scales, rotations, harmonics]


def write_spz(file: BinaryIO, splat: Gaussians, version: int, y_up: bool, progress: Callable[[float], None]) -> None:
    flags = ANTIALIASED if splat.antialiased else 0
    header = Header(MAGIC, version, len(splat), splat.sh_degree, _fractional_bits(splat), flags, 0)
    total = len(splat) * sum(header.block_widths())
    axes = SPZ_AXES if y_up else PLY_AXES
    with gzip.GzipFile(Y_UP_NAME if y_up else "", "wb", _GZIP_LEVEL, file, mtime=0) as zipped:
        zipped.write(HEADER.pack(*header))
        for encode in _encoders(header):
            for chunk in chunks_of(splat.table):
                zipped.write(encode(in_axes(chunk, axes)).astype(np.uint8).tobytes())
                progress((zipped.tell() - HEADER.size) / total)
