"""Writes a binary PLY of triangles, with a colour at each vertex."""

from typing import BinaryIO

import numpy as np

from splattrain.formats.meshes.placement import origin_of
from splattrain.formats.seal import BLANK_SEAL
from splattrain.geometry.mesh import Mesh

_FACE = np.dtype([("count", "u1"), ("indices", "<i4", 3)])


def write_ply(file: BinaryIO, mesh: Mesh) -> None:
    number, dtype = ("double", "<f8") if origin_of(mesh).any() else ("float", "<f4")
    vertices = np.empty(len(mesh.vertices), [("position", dtype, 3), ("colour", "u1", 3)])
    vertices["position"] = mesh.vertices
    vertices["colour"] = mesh.colours
    faces = np.empty(len(mesh.faces), _FACE)
    faces["count"] = 3
    faces["indices"] = mesh.faces
    header = [
        "ply",
        "format binary_little_endian 1.0",
        f"comment {BLANK_SEAL}",
        f"element vertex {len(vertices)}",
        *(f"property {number} {axis}" for axis in "xyz"),
        *(f"property uchar {channel}" for channel in ("red", "green", "blue")),
        f"element face {len(faces)}",
        "property list uchar int vertex_indices",
        "end_header\n",
    ]
    file.writelines(["\n".join(header).encode(), vertices.tobytes(), faces.tobytes()])
