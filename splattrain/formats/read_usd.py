"""Reads the `ParticleField3DGaussianSplat` prims of an OpenUSD stage, with usd-core."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from splattrain.formats import codes, usd
from splattrain.formats.axes import GLTF_AXES, to_ply_axes
from splattrain.formats.parts import Part, joined
from splattrain.formats.rows import Rows, blank, spans
from splattrain.geometry.world import World
from splattrain.support.errors import SplatTrainError

_AXES_BY_UP = {"Y": GLTF_AXES, "Z": "RFU"}
_HALVES = "h"  # ends the name of an attribute that holds half floats


def _array(prim: Any, name: str, time: Any) -> np.ndarray | None:
    """Floats outrank half floats. None if the prim has neither."""
    for each in (name, name + _HALVES):
        if values := prim.GetAttribute(each).Get(time):
            return np.asarray(values)
    return None


def _read_prim(prim: Any, time: Any) -> Rows:
    """An attribute that is missing has the schema's default."""
    positions = _array(prim, usd.POSITIONS, time)
    if positions is None:
        return Rows([], 0, 0)
    count = len(positions)

    def for_each_gaussian(name: str, shape: tuple[int, ...], default: Any) -> np.ndarray:
        values = _array(prim, name, time)
        if values is None:
            return np.broadcast_to(default, (count, *shape))
        size = count * int(np.prod(shape))
        if values.size < size:
            raise ValueError(f"{prim.GetPath()} has too few {name} for its {count} positions")
        return values.ravel()[:size].reshape(count, *shape)

    stored_degree = prim.GetAttribute(usd.DEGREE).Get(time) if _array(prim, usd.HARMONICS, time) is not None else 0
    if stored_degree not in codes.SH_DEGREES.values():
        raise ValueError(f"it has harmonics of degree {stored_degree}")
    sh_degree = min(stored_degree, codes.HIGHEST_DEGREE)
    orientations = for_each_gaussian(usd.ORIENTATIONS, (4,), (0, 0, 0, 1))
    scales = for_each_gaussian(usd.SCALES, (3,), 1)
    opacities = for_each_gaussian(usd.OPACITIES, (), 1)
    harmonics = for_each_gaussian(usd.HARMONICS, ((stored_degree + 1) ** 2, 3), 0)

    def decode(span: slice) -> np.ndarray:
        chunk = blank(span.stop - span.start, sh_degree)
        chunk.means[:] = positions[span]
        chunk.quaternions[:] = orientations[span][:, [3, 0, 1, 2]]
        chunk.log_scales[:] = codes.from_scales(scales[span])
        chunk.logit_opacities[:] = codes.from_opacities(opacities[span])
        chunk.sh[:] = harmonics[span, : chunk.sh.shape[1]]
        return chunk.table

    antialiased = True if prim.GetCustomDataByKey(usd.ANTIALIASED_KEY) else None
    return Rows(map(decode, spans(count)), count, sh_degree, antialiased=antialiased)


def read_usd(path: Path) -> Rows:
    core = usd.import_usd("Usd", path)
    geometry = usd.import_usd("UsdGeom", path)
    try:
        stage = core.Stage.Open(str(path.absolute()))
    except usd.import_usd("Tf", path).ErrorException as error:
        raise ValueError("OpenUSD cannot open it") from error
    time = core.TimeCode.EarliestTime()
    drawn = [
        prim
        for prim in stage.Traverse(core.TraverseInstanceProxies())
        if prim.IsA(geometry.Gprim) and geometry.Imageable(prim).ComputeVisibility(time) != geometry.Tokens.invisible
    ]
    splats = [prim for prim in drawn if prim.GetTypeName() == usd.PRIM_TYPE]
    if not splats:
        raise SplatTrainError(
            f"{path} is not a Gaussian splat: it shows no {usd.PRIM_TYPE}. "
            "Export it with that schema, or use the .ply that it came from."
        )
    to_ply = np.eye(4)
    to_ply[:3, :3] = to_ply_axes(_AXES_BY_UP[geometry.GetStageUpAxis(stage)])
    parts = []
    for prim in splats:
        placement = np.array(geometry.Xformable(prim).ComputeLocalToWorldTransform(time)).T  # USD multiplies rows
        parts.append(Part(_read_prim(prim, time), to_ply @ placement))
    notes = []
    if len(splats) < len(drawn):
        notes.append(f"{path} also holds meshes or points, which are left out")
    if any(prim.GetAttribute(usd.POSITIONS).ValueMightBeTimeVarying() for prim in splats):
        notes.append(f"{path} is animated. Only its first frame is read")
    unit = geometry.GetStageMetersPerUnit(stage)
    is_measured = geometry.StageHasAuthoredMetersPerUnit(stage) and unit > 0 and unit != 1  # converters always write 1
    return replace(joined(path, parts, notes), world=World(metres_per_unit=unit if is_measured else None))
