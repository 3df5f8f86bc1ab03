"""Niantic's SPZ. Versions 1 to 4 are read, and version 3, which the most viewers know, is written.

After a header, each attribute has a block of its own. Up to version 3 the whole file is gzip, and extensions follow the
blocks. In version 4 they follow a plain header, and each block is a Zstandard stream.
"""

import gzip
import math
import struct
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
import zstandard
from scipy.spatial.transform import Rotation

from splattrain.formats import codes
from splattrain.formats.rows import REMEDY, Rows, blank, check_count, chunks_of, spans
from splattrain.geometry.gaussians import Gaussians, turned_about_x
from splattrain.geometry.motion import moved_table
from splattrain.geometry.world import Similarity
from splattrain.support.errors import SplatTrainError
from splattrain.support.sampling import spaced

# Axes are named by where x, y and z point: right or left, down or up, forward or back.
_PLY_AXES = "RDF"
_Y_UP_AXES = "RUB"
_DIRECTIONS = {"R": (1, 0, 0), "L": (-1, 0, 0), "D": (0, 1, 0), "U": (0, -1, 0), "F": (0, 0, 1), "B": (0, 0, -1)}
_ODD_HARMONICS = [1, 2, 3, *range(9, 16)]  # those of degrees 1 and 3 change sign with the direction

_MAGIC = b"NGSP"
_HEADER = struct.Struct("<4sIIBBBB")
_TABLE_OFFSET = struct.Struct("<I12x")  # the rest of version 4's header
_STREAM = struct.Struct("<QQ")  # an entry of that table: compressed bytes, expanded bytes
_EXTENSION = struct.Struct("<II")  # type, and the length of what follows
_WRITTEN_VERSION = 3
_ZSTANDARD_VERSION = 4
_ANTIALIASED = 0x1
_HAS_EXTENSIONS = 0x2
_AXES_EXTENSION = 0xADBE0003
_HARMLESS_EXTENSIONS = {_AXES_EXTENSION, 0xADBE0002}  # the second limits a viewer's orbit
_AXES = (_Y_UP_AXES, *(x + y + z for z in "BF" for y in "DU" for x in "LR"))
_AXES += tuple(x + y + z for y in "FB" for z in "DU" for x in "LR")
_MOST_EXTENSION_BYTES = 2**24
_BEST_GZIP_RATIO = 1032
_BEST_ZSTANDARD_RATIO = 2**15
_GZIP_LEVEL = 6

_COLOUR_SCALE = 0.15
_CODES_PER_LOG_SCALE = 16
SMALLEST_LOG_SCALE = -10
LARGEST_LOG_SCALE = SMALLEST_LOG_SCALE + 255 / _CODES_PER_LOG_SCALE
_SH_UNIT = 128  # which is also the byte of zero
_SH_STEP = 4  # between the bytes that a harmonic takes; a finer step compresses worse
_QUATERNION_BITS = (2, 1, 9, 1, 9, 1, 9)  # which is the largest, then the sign and the size of each other one
_LARGEST_SIZE = 2**9 - 1

_LARGEST_POSITION = 2**23 - 1
_USUAL_FRACTIONAL_BITS = 12
_MOST_FRACTIONAL_BITS = 24
_STEPS_PER_SCALE = 8  # of the position grid, in the middle scale of a small Gaussian
_SMALL_QUANTILE = 0.25
_SCENE_QUANTILE = 0.75  # of the Gaussians' distances from the origin
_SCENE_MARGIN = 30  # over that. What is beyond is sky, and may be moved nearer
_SAMPLES = 100_000


def _in_ply_axes(table: np.ndarray, axes: str) -> np.ndarray:
    if axes == _PLY_AXES:
        return table
    matrix = np.array([_DIRECTIONS[letter] for letter in axes], float).T
    handedness = np.sign(np.linalg.det(matrix))
    turned = Gaussians(moved_table(Gaussians(table), Similarity.of(rotation=Rotation.from_matrix(handedness * matrix))))
    if handedness < 0:  # a mirror is a turn, and then a reflection in the origin
        turned.means[:] *= -1
        turned.sh[:, [index for index in _ODD_HARMONICS if index < turned.sh.shape[1]]] *= -1
    return turned.table


class _Header(NamedTuple):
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


def _encoders(fractional_bits: int) -> list[Callable[[Gaussians], np.ndarray]]:
    """One for each block."""

    def shrinkage(chunk: Gaussians) -> np.ndarray:
        """Far Gaussians would wrap around. Nearer and smaller, they look the same from the scene."""
        reaches = np.abs(chunk.means).max(1, keepdims=True).astype(float) * 2**fractional_bits
        return np.asarray(_LARGEST_POSITION / np.maximum(reaches, _LARGEST_POSITION))

    def positions(chunk: Gaussians) -> np.ndarray:
        fixed = np.rint(chunk.means * shrinkage(chunk) * 2**fractional_bits).astype("<i4", order="C")
        return fixed.view(np.uint8).reshape(-1, 3, 4)[..., :3]

    def scales(chunk: Gaussians) -> np.ndarray:
        log_scales = chunk.log_scales + np.log(shrinkage(chunk))
        return np.asarray(np.rint((log_scales - SMALLEST_LOG_SCALE) * _CODES_PER_LOG_SCALE).clip(0, 255))

    def rotations(chunk: Gaussians) -> np.ndarray:
        largest, others = codes.to_smallest_three(chunk.quaternions[:, [1, 2, 3, 0]])
        pairs = np.stack([others < 0, np.rint(np.abs(others).clip(max=1) * _LARGEST_SIZE)], 2).reshape(-1, 6)
        return codes.pack_bits(np.hstack([largest, pairs]), _QUATERNION_BITS).view(np.uint8)

    def harmonics(chunk: Gaussians) -> np.ndarray:
        steps = np.rint(chunk.sh[:, 1:].clip(-1, 1) * (_SH_UNIT / _SH_STEP))
        return np.asarray((_SH_UNIT + _SH_STEP * steps).clip(0, 255))

    def opacities(chunk: Gaussians) -> np.ndarray:
        return codes.opacity_bytes(chunk.logit_opacities)

    def colours(chunk: Gaussians) -> np.ndarray:
        return codes.to_codes(0.5 + _COLOUR_SCALE * chunk.sh[:, 0])

    return [positions, opacities, colours, scales, rotations, harmonics]


def write_spz(file: BinaryIO, splat: Gaussians, y_up: bool, progress: Callable[[float], None]) -> None:
    """The file says which axes it has, so `y_up` matters only to readers that ignore that."""
    flags = _HAS_EXTENSIONS | _ANTIALIASED * splat.antialiased
    header = _Header(_MAGIC, _WRITTEN_VERSION, len(splat), splat.sh_degree, _fractional_bits(splat), flags, 0)
    total = len(splat) * sum(header.block_widths())
    with gzip.GzipFile("", "wb", _GZIP_LEVEL, file, mtime=0) as zipped:
        zipped.write(_HEADER.pack(*header))
        for encode in _encoders(header.fractional_bits):
            for chunk in map(Gaussians, chunks_of(splat.table)):
                zipped.write(encode(turned_about_x(chunk) if y_up else chunk).astype(np.uint8).tobytes())
                progress((zipped.tell() - _HEADER.size) / total)
        axes = struct.pack("<I", _AXES.index(_Y_UP_AXES if y_up else _PLY_AXES, 1))
        zipped.write(_EXTENSION.pack(_AXES_EXTENSION, len(axes)) + axes)


def _checked_header(path: Path, data: bytes, best_ratio: int) -> _Header:
    header = _Header(*_HEADER.unpack(data))
    if header.magic != _MAGIC:
        raise SplatTrainError(f"{path} is not an SPZ file: it has no SPZ header. {REMEDY}")
    if not 1 <= header.version <= _ZSTANDARD_VERSION:
        raise SplatTrainError(
            f"{path} is SPZ version {header.version}, and only 1 to {_ZSTANDARD_VERSION} are known. "
            "Upgrade splattrain, or use the .ply that it came from."
        )
    if header.sh_degree not in codes.SH_DEGREES.values():
        raise ValueError(f"it has harmonics of degree {header.sh_degree}")
    most_held = best_ratio * path.stat().st_size // sum(header.block_widths())
    check_count(path, header.gaussians, header.sh_degree, most_held)
    return header


def _block(path: Path, data: bytes, header: _Header, width: int) -> np.ndarray:
    if len(data) < header.gaussians * width:
        raise SplatTrainError(f"{path} announces {header.gaussians} Gaussians, more than it holds. {REMEDY}")
    return np.frombuffer(data, np.uint8).reshape(header.gaussians, width)


def _read_gzip(path: Path, file: BinaryIO) -> tuple[_Header, list[np.ndarray], bytes]:
    with gzip.GzipFile(fileobj=file) as plain:
        header = _checked_header(path, plain.read(_HEADER.size), _BEST_GZIP_RATIO)
        blocks = [_block(path, plain.read(header.gaussians * width), header, width) for width in header.block_widths()]
        rest = plain.read(_MOST_EXTENSION_BYTES)
        if plain.read(1):
            raise SplatTrainError(
                f"{path} expands far past the {header.gaussians} Gaussians that it announces. {REMEDY}"
            )
    return header, blocks, rest


def _read_zstandard(path: Path, file: BinaryIO) -> tuple[_Header, list[np.ndarray], bytes]:
    header = _checked_header(path, file.read(_HEADER.size), _BEST_ZSTANDARD_RATIO)
    (table_offset,) = _TABLE_OFFSET.unpack(file.read(_TABLE_OFFSET.size))
    size = path.stat().st_size
    if not file.tell() <= table_offset <= size:
        raise ValueError("its table of streams is missing")
    extensions = file.read(table_offset - file.tell())
    streams = iter(list(_STREAM.iter_unpack(file.read(header.streams * _STREAM.size))))
    blocks = []
    for width in header.block_widths():
        compressed_bytes, _ = next(streams, (0, 0))
        stream = zstandard.ZstdDecompressor().stream_reader(file.read(min(compressed_bytes, size)))
        blocks.append(_block(path, stream.read(header.gaussians * width), header, width))
    return header, blocks, extensions


def _extensions(data: bytes) -> Iterator[tuple[int, bytes]]:
    start = 0
    while start + _EXTENSION.size <= len(data):
        kind, length = _EXTENSION.unpack_from(data, start)
        start += _EXTENSION.size + length
        yield kind, data[start - length : start]


def _decode(header: _Header, blocks: list[np.ndarray]) -> np.ndarray:
    positions, opacities, colours, scales, rotations, harmonics = blocks
    chunk = blank(len(positions), min(header.sh_degree, codes.HIGHEST_DEGREE))
    if header.version == 1:
        chunk.means[:] = positions.view("<f2")
    else:
        words = np.pad(positions.reshape(-1, 3, 3), ((0, 0), (0, 0), (1, 0))).view("<i4")[..., 0]
        chunk.means[:] = (words >> 8) / 2.0**header.fractional_bits
    if header.version <= 2:
        xyz = rotations / 127.5 - 1
        chunk.quaternions[:, 1:] = xyz
        chunk.quaternions[:, 0] = np.sqrt(np.maximum(0, 1 - np.square(xyz).sum(1)))
    else:
        fields = codes.unpack_bits(rotations.view("<u4")[:, 0], _QUATERNION_BITS)
        others = (1 - 2 * fields[:, 1::2]) * fields[:, 2::2] / _LARGEST_SIZE
        chunk.quaternions[:] = codes.from_smallest_three(fields[:, :1], others)[:, [3, 0, 1, 2]]
    chunk.log_scales[:] = scales / _CODES_PER_LOG_SCALE + SMALLEST_LOG_SCALE
    chunk.logit_opacities[:] = codes.from_opacities(opacities[:, 0] / 255)
    chunk.sh[:, 0] = (colours / 255 - 0.5) / _COLOUR_SCALE
    kept = chunk.sh.shape[1] - 1
    chunk.sh[:, 1:] = harmonics[:, : 3 * kept].reshape(len(chunk), kept, 3) / np.float32(_SH_UNIT) - 1
    return chunk.table


def read_spz(path: Path) -> Rows:
    """A file that does not say which axes it has is taken to have a PLY's, as PlayCanvas's tools take it."""
    with path.open("rb") as file:
        header, blocks, rest = (_read_zstandard if file.peek().startswith(_MAGIC) else _read_gzip)(path, file)
    extensions = dict(_extensions(rest)) if header.flags & _HAS_EXTENSIONS else {}
    axes = _PLY_AXES
    if _AXES_EXTENSION in extensions:
        axes = _AXES[struct.unpack("<I", extensions[_AXES_EXTENSION])[0]]
    notes = []
    if unknown := sorted(extensions.keys() - _HARMLESS_EXTENSIONS):
        notes.append(f"{path} has an SPZ extension that is not known, {unknown[0]:#x}, and is read without it")
    chunks = (
        _in_ply_axes(_decode(header, [block[span] for block in blocks]), axes) for span in spans(header.gaussians)
    )
    sh_degree = min(header.sh_degree, codes.HIGHEST_DEGREE)
    antialiased = True if header.flags & _ANTIALIASED else None  # a converter may have dropped the flag
    return Rows(chunks, header.gaussians, sh_degree, antialiased=antialiased, notes=tuple(notes))
