"""Writes Wavefront OBJ, whose material and texture are files of their own."""

import os
import re
import zlib
from pathlib import Path
from typing import BinaryIO

import numpy as np

from splattrain.formats.meshes.placement import unique_corners
from splattrain.formats.meshes.texture import from_bottom_left
from splattrain.formats.seal import BLANK_SEAL
from splattrain.geometry.mesh import Mesh, vertex_normals

_MATERIAL = "surface"


def files_beside(path: Path) -> tuple[Path, Path]:
    """The material and the texture. Readers end a name at a space, and take # for a comment."""
    stem = re.sub(r"[^\w.-]|^-", "_", path.stem)
    if stem != path.stem:  # so that two meshes never share these files
        stem += f"-{zlib.crc32(os.fsencode(path.stem)):08x}"
    return path.with_name(f"{stem}.mtl"), path.with_name(f"{stem}.texture.jpg")


def write_material(file: BinaryIO, texture: Path) -> None:
    file.write(f"# {BLANK_SEAL}\nnewmtl {_MATERIAL}\nKd 1 1 1\nKs 0 0 0\nillum 1\nmap_Kd {texture.name}\n".encode())


def write_obj(file: BinaryIO, mesh: Mesh, material: Path) -> None:
    assert mesh.uvs is not None
    uvs = unique_corners(from_bottom_left(mesh.uvs))
    file.write(f"# {BLANK_SEAL}\nmtllib {material.name}\nusemtl {_MATERIAL}\n".encode())
    np.savetxt(file, mesh.vertices, "v %.11g %.11g %.11g")
    np.savetxt(file, uvs.rows, "vt %.6f %.6f")
    np.savetxt(file, vertex_normals(mesh), "vn %.4f %.4f %.4f")
    corners = np.stack([mesh.faces, uvs.indices, mesh.faces], -1) + 1
    np.savetxt(file, corners.reshape(-1, 9), "f" + " %d/%d/%d" * 3)
