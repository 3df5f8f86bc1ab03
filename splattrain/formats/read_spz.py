"""Reads SPZ of versions 1 to 4.

Up to version 3 the whole file is gzip, unless a web server or an archiver has taken that off, and extensions follow the
blocks. In version 4 they follow a plain header, and each block is a Zstandard stream.
"""

import gzip
import io
import struct
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import zstandard

from splattrain.formats import codes, spz_extensions
from splattrain.formats.axes import PLY_AXES, SPZ_AXES, to_ply_axes, transformed
from splattrain.formats.rows import REMEDY, Rows, blank, check_count, spans
from splattrain.formats.spz import (
    ANTIALIASED,
    CODES_PER_LOG_SCALE,
    COLOUR_SCALE,
    HEADER,
    LARGEST_SIZE,
    MAGIC,
    QUATERNION_BITS,
    SH_UNIT,
    SMALLEST_LOG_SCALE,
    Y_UP_NAME,
    Header,
)
from splattrain.support.arrays import new_array
from splattrain.support.errors import SplatTrainError

_ZSTANDARD_VERSION = 4
_TABLE_OFFSET = struct.Struct("<I12x")  # the rest of version 4's header
_STREAM = struct.Struct("<QQ")  # an entry of that table: compressed bytes, expanded bytes
_GZIP_NAME_OFFSET = 10
_MOST_EXTENSION_BYTES = 2**24
_BEST_GZIP_RATIO = 1032
_BEST_ZSTANDARD_RATIO = 2**15

_HAS_EXTENSIONS = 0x2
_HAS_TREE = 0x80  # Spark's levels of detail: each coarse Gaussian stands for its children when seen from afar
_KNOWN_FLAGS = ANTIALIASED | _HAS_EXTENSIONS | _HAS_TREE
_TREE_WIDTHS = (2, 4)  # two more blocks: the number of children, and the first child
_MOST_OPAQUE_IN_TREE = 2


class _Contents(NamedTuple):
    header: Header
    blocks: list[np.ndarray]
    extensions: bytes


def _checked_header(path: Path, data: bytes, most_bytes: int) -> Header:
    header = Header(*HEADER.unpack(data))
    if header.magic != MAGIC:
        raise SplatTrainError(f"{path} is not an SPZ file: it has no SPZ header. {REMEDY}")
    if not 1 <= header.version <= _ZSTANDARD_VERSION:
        raise SplatTrainError(
            f"{path} is SPZ version {header.version}, and only 1 to {_ZSTANDARD_VERSION} are known. "
            "Upgrade splattrain, or use the .ply that it came from."
        )
    if header.sh_degree not in codes.SH_DEGREES.values():
        raise ValueError(f"it has harmonics of degree {header.sh_degree}")
    check_count(path, header.gaussians, most_bytes // sum(header.block_widths()))
    return header


def _widths(header: Header) -> list[int]:
    return [*header.block_widths(), *(_TREE_WIDTHS if header.flags & _HAS_TREE else ())]


def _block(path: Path, read: Callable[[int], bytes], header: Header, width: int) -> np.ndarray:
    block = new_array((header.gaussians, width), np.uint8)
    for span in spans(header.gaussians):
        data = read(block[span].size)
        if len(data) < block[span].size:
            raise SplatTrainError(f"{path} announces {header.gaussians} Gaussians, more than it holds. {REMEDY}")
        block[span] = np.frombuffer(data, np.uint8).reshape(block[span].shape)
    return block


def _read_plain(path: Path, plain: io.BufferedIOBase, most_bytes: int) -> _Contents:
    header = _checked_header(path, plain.read(HEADER.size), most_bytes)
    blocks = [_block(path, plain.read, header, width) for width in _widths(header)]
    extensions = plain.read(_MOST_EXTENSION_BYTES)
    if plain.read(1):
        raise SplatTrainError(f"{path} expands far past the {header.gaussians} Gaussians that it announces. {REMEDY}")
    return _Contents(header, blocks, extensions)


def _read_zstandard(path: Path, file: io.BufferedIOBase, size: int) -> _Contents:
    header = _checked_header(path, file.read(HEADER.size), _BEST_ZSTANDARD_RATIO * size)
    (table_offset,) = _TABLE_OFFSET.unpack(file.read(_TABLE_OFFSET.size))
    if not file.tell() <= table_offset <= size:
        raise ValueError("its table of streams is missing")
    extensions = file.read(table_offset - file.tell())
    streams = iter(list(_STREAM.iter_unpack(file.read(header.streams * _STREAM.size))))
    blocks = []
    for width in _widths(header):
        compressed_bytes, _ = next(streams, (0, 0)) if width else (0, 0)  # an empty block has no stream
        stream = zstandard.ZstdDecompressor().stream_reader(file.read(min(compressed_bytes, size)))
        blocks.append(_block(path, stream.read, header, width))
    return _Contents(header, blocks, extensions)


def _read_contents(path: Path, file: io.BufferedIOBase) -> _Contents:
    size = file.seek(0, io.SEEK_END)
    file.seek(0)
    start = file.read(HEADER.size)
    file.seek(0)
    if not start.startswith(MAGIC):
        with gzip.GzipFile(fileobj=file) as plain:
            return _read_plain(path, plain, _BEST_GZIP_RATIO * size)
    if Header(*HEADER.unpack(start)).version < _ZSTANDARD_VERSION:
        return _read_plain(path, file, size)
    return _read_zstandard(path, file, size)


def _decode(header: Header, blocks: list[np.ndarray]) -> np.ndarray:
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
        fields = codes.unpack_bits(rotations.view("<u4")[:, 0], QUATERNION_BITS)
        others = (1 - 2 * fields[:, 1::2]) * fields[:, 2::2] / LARGEST_SIZE
        chunk.quaternions[:] = codes.from_smallest_three(fields[:, :1], others)[:, [3, 0, 1, 2]]
    chunk.log_scales[:] = scales / CODES_PER_LOG_SCALE + SMALLEST_LOG_SCALE
    most_opaque = _MOST_OPAQUE_IN_TREE if header.flags & _HAS_TREE else 1
    chunk.logit_opacities[:] = codes.from_opacities(opacities[:, 0] / 255 * most_opaque)
    chunk.sh[:, 0] = (colours / 255 - 0.5) / COLOUR_SCALE
    kept = chunk.sh.shape[1] - 1
    chunk.sh[:, 1:] = harmonics[:, : 3 * kept].reshape(len(chunk), kept, 3) / np.float32(SH_UNIT) - 1
    return chunk.table


def _as_stored(path: Path, contents: _Contents) -> Rows:
    """Of a tree, only the leaves: they are the splat that it was built from."""
    header, blocks, _ = contents
    is_leaf = np.ones(header.gaussians, bool)
    notes = []
    if header.flags & _HAS_TREE:
        *blocks, child_counts, _ = blocks
        is_leaf[:] = ~child_counts.any(1)
        notes.append(
            f"{path} has Spark's levels of detail. The finest is read: {is_leaf.sum()} of {header.gaussians} Gaussians"
        )
    if unknown_flags := header.flags & ~_KNOWN_FLAGS:
        notes.append(f"{path} has SPZ flags that are not known, {unknown_flags:#x}, and is read without them")

    def chunks() -> Iterator[np.ndarray]:
        for span in spans(header.gaussians):
            yield _decode(header, [block[span] for block in blocks])[is_leaf[span]]

    sh_degree = min(header.sh_degree, codes.HIGHEST_DEGREE)
    antialiased = True if header.flags & ANTIALIASED else None  # a converter may have dropped the flag
    return Rows(chunks(), int(is_leaf.sum()), sh_degree, antialiased=antialiased, notes=tuple(notes))


def read_embedded_spz(path: Path, data: bytes) -> Rows:
    """One that lies inside the file `path`, whose axes it has."""
    return _as_stored(path, _read_contents(path, io.BytesIO(data)))


def read_spz(path: Path) -> Rows:
    """A file that does not say which axes it has is taken to have a PLY's, which most converters leave as they are."""
    with path.open("rb") as file:
        is_named_y_up = file.peek().startswith(Y_UP_NAME.encode(), _GZIP_NAME_OFFSET)
        contents = _read_contents(path, file)
    rows = _as_stored(path, contents)
    stated = spz_extensions.read(path, contents.extensions if contents.header.flags & _HAS_EXTENSIONS else b"")
    matrix = to_ply_axes(stated.axes or (SPZ_AXES if is_named_y_up else PLY_AXES))
    chunks = (transformed(chunk, matrix) for chunk in rows.chunks)
    return replace(rows, chunks=chunks, world=stated.world, notes=(*rows.notes, *stated.notes))
