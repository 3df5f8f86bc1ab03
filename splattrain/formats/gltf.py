"""Writes binary glTF with one primitive of `KHR_gaussian_splatting`.

The turn to glTF's axes is made in the data, since some readers refuse a node that has a transform.
"""

import json
import struct
from collections.abc import Callable
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from scipy.special import expit

from splattrain.formats import codes
from splattrain.formats.axes import GLTF_AXES, in_axes, to_ply_axes
from splattrain.formats.rows import blank, spans
from splattrain.geometry.gaussians import Gaussians

EXTENSION = "KHR_gaussian_splatting"
POSITION = "POSITION"
ROTATION = f"{EXTENSION}:ROTATION"
SCALE = f"{EXTENSION}:SCALE"
OPACITY = f"{EXTENSION}:OPACITY"
KERNEL = "ellipse"
SRGB = "srgb_rec709_display"  # the colours are blended as they are stored
ANTIALIASED_EXTRA = "antialiased"  # the extension has no mark for it, so this key of a primitive's extras is our own

MAGIC = b"glTF"
HEADER = struct.Struct("<4sII")  # magic, version, and the file's length
CHUNK_HEADER = struct.Struct("<I4s")  # length, type
JSON_CHUNK = b"JSON"
BINARY_CHUNK = b"BIN\0"
VERSION = 2
COMPONENT_TYPES = {5120: "i1", 5121: "u1", 5122: "<i2", 5123: "<u2", 5125: "<u4", 5126: "<f4"}
WIDTHS = {"SCALAR": 1, "VEC2": 2, "VEC3": 3, "VEC4": 4}
VERTEX_BUFFER = 34962
ALIGNMENT = 4

_POINTS = 0
_MOST_BINARY_BYTES = 2**32 - 2**16  # the file's length has 32 bits, and the JSON needs some room


def harmonic_names(sh_degree: int) -> list[str]:
    """In a PLY's order, from the constant one on."""
    return [
        f"{EXTENSION}:SH_DEGREE_{degree}_COEF_{index}"
        for degree in range(sh_degree + 1)
        for index in range(2 * degree + 1)
    ]


def _point_colours(chunk: Gaussians) -> np.ndarray:
    """Linear RGB and opacity, for viewers that do not know the extension and draw points."""
    colours = codes.to_colours(chunk.sh[:, 0]).clip(0, 1)
    linear = np.column_stack([codes.srgb_to_linear(colours), expit(chunk.logit_opacities)])
    return codes.to_codes(linear, 16).astype("<u2")


def _attributes(table: np.ndarray) -> dict[str, np.ndarray]:
    """Each with a row for each Gaussian, as it is stored."""
    chunk = in_axes(table, GLTF_AXES)
    floats = {
        POSITION: chunk.means,
        ROTATION: codes.unit_quaternions(chunk.quaternions)[:, [1, 2, 3, 0]],
        SCALE: codes.to_scales(chunk.log_scales),
        OPACITY: expit(chunk.logit_opacities[:, None]),
        **{name: chunk.sh[:, index] for index, name in enumerate(harmonic_names(chunk.sh_degree))},
    }
    return {name: values.astype("<f4") for name, values in floats.items()} | {"COLOR_0": _point_colours(chunk)}


class _Block(NamedTuple):
    """Where an attribute lies in the binary chunk."""

    name: str
    dtype: np.dtype
    width: int
    start: int

    @property
    def row_bytes(self) -> int:
        return self.width * self.dtype.itemsize


def _blocks(count: int, sh_degree: int) -> list[_Block]:
    example = blank(1, sh_degree)
    example.quaternions[:] = 1
    blocks: list[_Block] = []
    start = 0
    for name, row in _attributes(example.table).items():
        blocks.append(_Block(name, row.dtype, row.shape[1], start))
        start += count * row.nbytes
    return blocks


def most_gaussians(sh_degree: int) -> int:
    """That one file can hold."""
    return _MOST_BINARY_BYTES // sum(block.row_bytes for block in _blocks(0, sh_degree))


def accessor_types(dtype: np.dtype, width: int) -> dict[str, Any]:
    return {
        "componentType": next(code for code, kind in COMPONENT_TYPES.items() if dtype == kind),
        "type": next(name for name, each in WIDTHS.items() if width == each),
    }


def _accessor(block: _Block, view: int, splat: Gaussians) -> dict[str, Any]:
    accessor = {"bufferView": view, **accessor_types(block.dtype, block.width), "count": len(splat)}
    if block.dtype.kind != "f":
        accessor["normalized"] = True
    if block.name == POSITION:
        corners = (np.array([splat.means.min(0), splat.means.max(0)]) @ to_ply_axes(GLTF_AXES)).astype(np.float32)
        accessor |= {"min": corners.min(0).tolist(), "max": corners.max(0).tolist()}
    return accessor


def _document(splat: Gaussians, blocks: list[_Block], binary_bytes: int) -> dict[str, Any]:
    primitive = {
        "mode": _POINTS,
        "attributes": {block.name: index for index, block in enumerate(blocks)},
        "extensions": {EXTENSION: {"kernel": KERNEL, "colorSpace": SRGB}},
    }
    if splat.antialiased:
        primitive["extras"] = {ANTIALIASED_EXTRA: True}
    return {
        "asset": {"version": "2.0", "generator": "splattrain"},
        "extensionsUsed": [EXTENSION],
        "scene": 0,
        "scenes": [{"nodes": [0]}],
        "nodes": [{"mesh": 0}],
        "meshes": [{"primitives": [primitive]}],
        "accessors": [_accessor(block, index, splat) for index, block in enumerate(blocks)],
        "bufferViews": [
            {"buffer": 0, "byteOffset": each.start, "byteLength": len(splat) * each.row_bytes, "target": VERTEX_BUFFER}
            for each in blocks
        ],
        "buffers": [{"byteLength": binary_bytes}],
    }


def write_opening(file: BinaryIO, document: dict[str, Any], binary_bytes: int) -> None:
    """All that comes before the binary chunk's data."""
    text = json.dumps(document, separators=(",", ":")).encode()
    text += b" " * (-len(text) % ALIGNMENT)
    file.write(HEADER.pack(MAGIC, VERSION, HEADER.size + 2 * CHUNK_HEADER.size + len(text) + binary_bytes))
    file.write(CHUNK_HEADER.pack(len(text), JSON_CHUNK) + text)
    file.write(CHUNK_HEADER.pack(binary_bytes, BINARY_CHUNK))


def write_glb(file: BinaryIO, splat: Gaussians, progress: Callable[[float], None]) -> None:
    blocks = _blocks(len(splat), splat.sh_degree)
    binary_bytes = len(splat) * sum(block.row_bytes for block in blocks)
    write_opening(file, _document(splat, blocks, binary_bytes), binary_bytes)
    binary_start = file.tell()
    for span in spans(len(splat)):
        attributes = _attributes(splat.table[span])
        for block in blocks:
            file.seek(binary_start + block.start + span.start * block.row_bytes)
            file.write(attributes[block.name].tobytes())
        progress(span.stop / len(splat))
