"""Writes OpenUSD with one `ParticleField3DGaussianSplat`. Text needs no library, and the binary forms need usd-core."""

import shutil
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from scipy.special import expit

from splattrain.formats import codes
from splattrain.formats.axes import GLTF_AXES, in_axes, to_ply_axes
from splattrain.formats.rows import chunks_of
from splattrain.geometry.gaussians import Gaussians
from splattrain.support.errors import import_extra

PRIM_TYPE = "ParticleField3DGaussianSplat"
POSITIONS = "positions"
ORIENTATIONS = "orientations"
SCALES = "scales"
OPACITIES = "opacities"
HARMONICS = "radiance:sphericalHarmonicsCoefficients"
DEGREE = "radiance:sphericalHarmonicsDegree"
ANTIALIASED_KEY = "antialiased"  # the schema has no mark for it, so this key of the prim's customData is our own

_PRIM_NAME = "Splat"
_NUMBER = "%.9g"  # enough for any float32


class _Attribute(NamedTuple):
    name: str
    value_type: str
    array_class: str  # in pxr.Vt
    values: Callable[[Gaussians], np.ndarray]  # a row for each element of the array
    is_quaternion: bool = False


_ATTRIBUTES = (
    _Attribute(POSITIONS, "point3f[]", "Vec3fArray", lambda chunk: chunk.means),
    _Attribute(ORIENTATIONS, "quatf[]", "QuatfArray", lambda chunk: codes.unit_quaternions(chunk.quaternions), True),
    _Attribute(SCALES, "float3[]", "Vec3fArray", lambda chunk: codes.to_scales(chunk.log_scales)),
    _Attribute(OPACITIES, "float[]", "FloatArray", lambda chunk: expit(chunk.logit_opacities)),
    _Attribute(HARMONICS, "float3[]", "Vec3fArray", lambda chunk: chunk.sh.reshape(-1, 3)),
)


def import_usd(module: str, path: Path) -> ModuleType:
    return import_extra(f"pxr.{module}", "usd", f"The OpenUSD file {path}")


def _chunks(splat: Gaussians, attribute: _Attribute) -> Iterator[np.ndarray]:
    for table in chunks_of(splat.table):
        yield attribute.values(in_axes(table, GLTF_AXES)).astype(np.float32)


def _listed(values: np.ndarray) -> str:
    element = _NUMBER if values.ndim == 1 else f"({', '.join([_NUMBER] * values.shape[1])})"
    return ", ".join([element] * len(values)) % tuple(values.ravel().tolist())


def _opening(splat: Gaussians) -> str:
    """A text layer up to the prim's arrays."""
    corners = np.array([splat.means.min(0), splat.means.max(0)]) @ to_ply_axes(GLTF_AXES)
    custom_data = f" (customData = {{bool {ANTIALIASED_KEY} = 1}})" if splat.antialiased else ""
    return f"""#usda 1.0
(
    defaultPrim = "{_PRIM_NAME}"
    metersPerUnit = {splat.world.unit_in_metres or 1}
    upAxis = "Y"
)

def {PRIM_TYPE} "{_PRIM_NAME}"{custom_data}
{{
    float3[] extent = [{_listed(np.sort(corners, 0))}]
    uniform int {DEGREE} = {splat.sh_degree}
"""


def _metadata(attribute: _Attribute, splat: Gaussians) -> str:
    if attribute.name != HARMONICS:
        return ""
    return f' (elementSize = {splat.sh.shape[1]}; interpolation = "vertex")'


def write_usd_text(file: BinaryIO, splat: Gaussians, progress: Callable[[float], None]) -> None:
    file.write(_opening(splat).encode())
    numbers = 0
    for attribute in _ATTRIBUTES:
        file.write(f"    {attribute.value_type} {attribute.name} = [".encode())
        separator = ""
        for values in _chunks(splat, attribute):
            file.write(f"{separator}{_listed(values)}".encode())
            separator = ", "
            numbers += values.size
            progress(numbers / splat.table.size)
        file.write(f"]{_metadata(attribute, splat)}\n".encode())
    file.write(b"}\n")


def write_layer(file: BinaryIO, path: Path, layer: Any, name: str, assets: dict[str, bytes]) -> None:
    """A crate file, or if `path` ends in .usdz, a package of that and the assets, each under its name."""
    with tempfile.TemporaryDirectory(prefix="splattrain-") as folder:  # the library writes only to files that it names
        written = Path(folder, name)
        try:
            layer.Export(str(written))
            if path.suffix.lower() == ".usdz":
                with import_usd("Sdf", path).ZipFileWriter.CreateNew(str(written.with_suffix(".usdz"))) as package:
                    package.AddFile(str(written), name)
                    for asset_name, content in assets.items():
                        Path(folder, asset_name).write_bytes(content)
                        package.AddFile(str(Path(folder, asset_name)), asset_name)
                written = written.with_suffix(".usdz")
        except import_usd("Tf", path).ErrorException as error:
            raise OSError(f"its draft could not be written in {tempfile.gettempdir()}") from error
        with written.open("rb") as draft:
            shutil.copyfileobj(draft, file)


def write_usd_binary(file: BinaryIO, path: Path, splat: Gaussians, progress: Callable[[float], None]) -> None:
    sdf = import_usd("Sdf", path)
    vt = import_usd("Vt", path)
    declarations = [f"    {each.value_type} {each.name}{_metadata(each, splat)}\n" for each in _ATTRIBUTES]
    layer = sdf.Layer.CreateAnonymous(".usda")
    layer.ImportFromString("".join([_opening(splat), *declarations, "}\n"]))
    for attribute in _ATTRIBUTES:
        values = np.concatenate(list(_chunks(splat, attribute)))
        if attribute.is_quaternion:
            values = values[:, [1, 2, 3, 0]]  # wxyz in text, but xyzw in memory
        array = getattr(vt, attribute.array_class).FromNumpy(np.ascontiguousarray(values))
        layer.GetAttributeAtPath(f"/{_PRIM_NAME}.{attribute.name}").default = array
    write_layer(file, path, layer, "splat.usdc", {})
    progress(1)
