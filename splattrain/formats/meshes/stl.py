"""Writes binary STL, which has no colours."""

import struct
from typing import BinaryIO

import numpy as np

from splattrain.formats.seal import BLANK_SEAL
from splattrain.geometry.mesh import Mesh, area_vectors, unit_vectors

_HEADER = struct.Struct("<80sI")  # any text, and the number of faces
_FACE = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("unused", "<u2")])


def write_stl(file: BinaryIO, mesh: Mesh) -> None:
    faces = np.zeros(len(mesh.faces), _FACE)
    faces["normal"] = unit_vectors(area_vectors(mesh))
    faces["corners"] = mesh.vertices[mesh.faces]
    file.writelines([_HEADER.pack(BLANK_SEAL.encode(), len(faces)), faces.tobytes()])
