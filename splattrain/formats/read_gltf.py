"""Reads the Gaussians of a glTF file: `KHR_gaussian_splatting`, as arrays or as SPZ, which is how Cesium stores it."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from splattrain.formats import codes
from splattrain.formats.axes import GLTF_AXES, to_ply_axes
from splattrain.formats.gltf import (
    ANTIALIASED_EXTRA,
    EXTENSION,
    KERNEL,
    OPACITY,
    POSITION,
    ROTATION,
    SCALE,
    harmonic_names,
)
from splattrain.formats.gltf_file import Array, GltfFile, Primitive
from splattrain.formats.parts import Part, joined
from splattrain.formats.read_spz import read_embedded_spz
from splattrain.formats.rows import Rows, blank, spans
from splattrain.geometry.gaussians import Gaussians
from splattrain.support.errors import SplatTrainError
from splattrain.support.sampling import spaced
from splattrain.support.text import excerpt

_SPZ_EXTENSION = f"{EXTENSION}_compression_spz_2"  # inside the first
_EARLY_SPZ_EXTENSION = "KHR_spz_gaussian_splats_compression"  # in place of it
_UNREADABLE = ("KHR_draco_mesh_compression", "KHR_meshopt_compression", "EXT_meshopt_compression")
_LINEAR = "lin_rec709_display"
_SCALE_SAMPLES = 10_000
_MOST_NEGATIVE_SCALES = 0.01  # a share. With more, they are logarithms, as splat-transform wrote them until June 2026
_COLOUR_STEP = 0.01  # for the slope of the sRGB curve


def _holds_gaussians(primitive: Primitive) -> bool:
    return EXTENSION in primitive.extensions or _EARLY_SPZ_EXTENSION in primitive.extensions


def _arrays(file: GltfFile, primitive: Primitive, sh_degree: int) -> dict[str, Array]:
    widths = {POSITION: 3, ROTATION: 4, SCALE: 3, OPACITY: 1} | dict.fromkeys(harmonic_names(sh_degree), 3)
    if missing := [name for name in widths if name not in primitive.attributes]:
        raise SplatTrainError(
            f"{file.path} lacks the attribute {missing[0]}, so it may follow an early draft of {EXTENSION}. "
            "Export it again with a newer program, or use the .ply that it came from."
        )
    arrays = {name: file.array(primitive.attributes[name]) for name in widths}
    for name, width in widths.items():
        if arrays[name].stored.shape != (len(arrays[POSITION].stored), width):
            raise ValueError(f"its {name} does not fit its positions")
    return arrays


def _has_log_scales(scales: Array) -> bool:
    sample = scales.values(spaced(len(scales.stored), _SCALE_SAMPLES))
    return bool(np.mean(sample < 0) > _MOST_NEGATIVE_SCALES)


def _from_arrays(file: GltfFile, primitive: Primitive) -> Rows:
    degrees = range(codes.HIGHEST_DEGREE + 1)
    sh_degree = max((each for each in degrees if harmonic_names(each)[each**2] in primitive.attributes), default=0)
    arrays = _arrays(file, primitive, sh_degree)
    indices = None if primitive.indices is None else file.array(primitive.indices).stored[:, 0]
    count = len(arrays[POSITION].stored if indices is None else indices)
    has_log_scales = count > 0 and _has_log_scales(arrays[SCALE])

    def decode(span: slice) -> np.ndarray:
        rows = span if indices is None else indices[span]
        chunk = blank(span.stop - span.start, sh_degree)
        chunk.means[:] = arrays[POSITION].values(rows)
        chunk.quaternions[:] = arrays[ROTATION].values(rows)[:, [3, 0, 1, 2]]
        scales = arrays[SCALE].values(rows)
        chunk.log_scales[:] = scales if has_log_scales else codes.from_scales(scales)
        chunk.logit_opacities[:] = codes.from_opacities(arrays[OPACITY].values(rows)[:, 0])
        for index, name in enumerate(harmonic_names(sh_degree)):
            chunk.sh[:, index] = arrays[name].values(rows)
        return chunk.table

    notes = []
    if has_log_scales:
        notes.append(f"{file.path} has negative scales, so they are read as logarithms, which early exporters wrote")
    antialiased = isinstance(primitive.extras, dict) and primitive.extras.get(ANTIALIASED_EXTRA) is True
    return Rows(map(decode, spans(count)), count, sh_degree, antialiased=antialiased or None, notes=tuple(notes))


def _in_srgb(table: np.ndarray) -> np.ndarray:
    """The base colour is converted exactly, and the other harmonics by the curve's slope there."""
    chunk = Gaussians(table)
    linear = codes.to_colours(chunk.sh[:, 0])
    slopes = (codes.linear_to_srgb(linear + _COLOUR_STEP) - codes.linear_to_srgb(linear)) / _COLOUR_STEP
    chunk.sh[:, 0] = codes.from_colours(codes.linear_to_srgb(linear))
    chunk.sh[:, 1:] *= slopes[:, None]
    return table


def _read_primitive(file: GltfFile, primitive: Primitive) -> Rows:
    settings = primitive.extensions.get(EXTENSION, {})
    if (kernel := settings.get("kernel", KERNEL)) != KERNEL:
        raise SplatTrainError(
            f"{file.path} has splats of the kernel {excerpt(kernel)}, and only {KERNEL} is known. "
            "Export it as ordinary 3D Gaussians."
        )
    spz = settings.get("extensions", {}).get(_SPZ_EXTENSION) or primitive.extensions.get(_EARLY_SPZ_EXTENSION)
    rows = read_embedded_spz(file.path, bytes(file.view(spz["bufferView"]))) if spz else _from_arrays(file, primitive)
    if settings.get("colorSpace") != _LINEAR:
        return rows
    note = f"{file.path} blends in linear light. Its colours are converted to sRGB, so overlaps look a little darker"
    return replace(rows, chunks=map(_in_srgb, rows.chunks), notes=(*rows.notes, note))


def _parts(file: GltfFile, placed: list[tuple[Primitive, np.ndarray]]) -> Iterator[Part]:
    to_ply = np.eye(4)
    to_ply[:3, :3] = to_ply_axes(GLTF_AXES)
    for primitive, placement in placed:
        if _holds_gaussians(primitive):
            yield Part(_read_primitive(file, primitive), to_ply @ placement)


def read_gltf(path: Path) -> Rows:
    file = GltfFile(path)
    placed = list(file.placed_primitives())
    others = sum(not _holds_gaussians(primitive) for primitive, _ in placed)
    if others == len(placed):
        raise SplatTrainError(
            f"{path} is not a Gaussian splat: nothing in its scene has {EXTENSION}. "
            "Give a trainer's output, not a point cloud or mesh."
        )
    if unreadable := [name for name in file.document.extensions_required if name in _UNREADABLE]:
        raise SplatTrainError(f"{path} is compressed with {unreadable[0]}, which cannot be read. Export it without.")
    notes = []
    if others:
        notes.append(f"{path} also holds meshes or points, which are left out")
    if len(file.document.scenes) > 1:
        notes.append(f"{path} has {len(file.document.scenes)} scenes. Only its default one is read")
    return joined(path, list(_parts(file, placed)), notes)
