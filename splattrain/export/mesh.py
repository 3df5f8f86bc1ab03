"""Writing a mesh in the format that its file's name asks for. The command and the API both use this."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from splattrain.formats.axes import GLTF_AXES
from splattrain.formats.meshes import glb, obj, ply, stl, usdz
from splattrain.formats.meshes.placement import levelled_vertices, origin_of, placed
from splattrain.formats.meshes.texture import jpeg_of
from splattrain.formats.seal import BLANK_SEAL, fill_seal, is_sealed
from splattrain.formats.usd import import_usd
from splattrain.geometry.mesh import Colouring, Mesh, faces_across
from splattrain.storage.overwrite import OutputFiles, OverwritePolicy
from splattrain.storage.record import own_record, record_path
from splattrain.support.errors import SplatTrainError

_Z_UP = "RFU"
_SIZES = (1e-6, 1e6)  # metres
_PRINT_SIZE = 0.1  # metres: the longest side of a print whose true size is not known


class MeshFormat(NamedTuple):
    axes: str
    unit: str
    colouring: Colouring
    is_for_printing: bool = False


_METRES = {"m": 1, "mm": 0.001}
_FORMATS = {
    ".glb": MeshFormat(GLTF_AXES, "m", "texture"),
    ".usdz": MeshFormat(GLTF_AXES, "m", "texture"),
    ".obj": MeshFormat(GLTF_AXES, "m", "texture"),
    ".ply": MeshFormat(_Z_UP, "m", "vertices"),
    ".stl": MeshFormat(_Z_UP, "mm", "none", is_for_printing=True),
}


@dataclass(frozen=True)
class Placing:
    keep_frame: bool = False
    size: float | None = None  # of the longest side, in metres

    def __post_init__(self) -> None:
        if self.size is None:
            return
        if self.keep_frame:
            raise SplatTrainError("--size contradicts --keep-frame. Give only one of them.")
        if not _SIZES[0] <= self.size <= _SIZES[1]:
            raise SplatTrainError(f"--size cannot be {self.size}. Give the longest side in metres, such as 0.12.")


def format_of(path: Path) -> MeshFormat:
    if path.suffix.lower() not in _FORMATS:
        raise SplatTrainError(f"{path} is not the name of a mesh. Give a file name that ends in {', '.join(_FORMATS)}.")
    return _FORMATS[path.suffix.lower()]


def check_output(policy: OverwritePolicy) -> None:
    """Fail now if the output is no kind of file that can be written, or may not be written."""
    path = policy.output
    format_of(path)
    if path.suffix.lower() == ".usdz":
        import_usd("Sdf", path)
    policy.check(path)


def check_frame(path: Path, placing: Placing, origin: np.ndarray) -> None:
    if placing.keep_frame and origin.any() and format_of(path).is_for_printing:
        raise SplatTrainError(f"{path} cannot hold a map's coordinates. Leave out --keep-frame, or write a .ply.")


def _extent(mesh: Mesh) -> np.ndarray:
    """Its width, depth and height."""
    return np.asarray(np.ptp(levelled_vertices(mesh), axis=0)[[0, 2, 1]])


def _units_per_unit(mesh: Mesh, form: MeshFormat, placing: Placing) -> float:
    """How many of the format's make one of the splat's."""
    metres = mesh.world.unit_in_metres
    if placing.size is not None:
        metres = placing.size / _extent(mesh).max()
    elif metres is None:
        metres = _PRINT_SIZE / _extent(mesh).max() if form.is_for_printing else 1
    return float(metres / _METRES[form.unit])


def describe_size(mesh: Mesh, path: Path, placing: Placing) -> str:
    if placing.keep_frame:
        return "It is in the splat's own coordinates"
    form = format_of(path)
    sides = _extent(mesh) * _units_per_unit(mesh, form, placing)
    decimals = max(0, 2 - math.floor(math.log10(sides.max())))
    width, depth, height = (f"{side:.{decimals}f}" for side in sides)
    text = f"It is {width} by {depth} {form.unit}, and {height} {form.unit} high"
    if placing.size is None and mesh.world.unit_in_metres is None:
        text += ". The splat's true size is not known, so that is arbitrary; --size sets the longest side"
    return text


def _write_beside_obj(files: OutputFiles, path: Path, texture: np.ndarray) -> Path:
    """Gives the material's path."""
    material_path, texture_path = obj.files_beside(path)
    with files.create(texture_path, is_sealed) as file:
        file.write(jpeg_of(texture, BLANK_SEAL))
        fill_seal(file)
    with files.create(material_path, is_sealed) as file:
        obj.write_material(file, texture_path)
        fill_seal(file)
    return material_path


def _write(files: OutputFiles, path: Path, mesh: Mesh, metres_per_unit: float) -> None:
    with files.create(path, is_sealed) as file:
        match path.suffix.lower():
            case ".glb":
                glb.write_glb(file, mesh)
            case ".usdz":
                usdz.write_usdz(file, path, mesh, metres_per_unit)
            case ".obj":
                assert mesh.texture is not None
                obj.write_obj(file, mesh, _write_beside_obj(files, path, mesh.texture))
            case ".ply":
                ply.write_ply(file, mesh)
            case ".stl":
                stl.write_stl(file, mesh)
        fill_seal(file)


def write_mesh(mesh: Mesh, policy: OverwritePolicy, placing: Placing) -> list[Path]:
    """Write to `policy.output`. Gives the files that were written."""
    path = policy.output
    form = format_of(path)
    check_frame(path, placing, origin_of(mesh))
    if {"texture": mesh.texture, "vertices": mesh.colours, "none": mesh.faces}[form.colouring] is None:
        raise SplatTrainError(f"{path} needs colours that this mesh lacks. Use make_mesh, or write an .stl.")
    if form.is_for_printing and (faces_across(mesh) < 0).any():
        raise SplatTrainError(f"{path} is for printing, and this mesh is not closed. Make it with closed=True.")
    with policy.writing() as files:
        if path.is_file() and own_record(path):  # a splat is in the way, and is of little use without its record
            files.set_aside(record_path(path))
        if placing.keep_frame:
            _write(files, path, mesh, mesh.world.unit_in_metres or 1)
        else:
            _write(files, path, placed(mesh, form.axes, _units_per_unit(mesh, form, placing)), 1)
    return files.written
