"""Reads any trainer's splat PLY: properties in any order and type, and the dialects of other methods."""

import math
from pathlib import Path

import numpy as np
from scipy.special import expit

from splattrain.formats import codes
from splattrain.formats.ply import VERSION, ply_properties
from splattrain.formats.render_mode import comments_say_antialiased
from splattrain.formats.rows import Rows, blank, check_count, spans
from splattrain.formats.vertical_axis import stated_up
from splattrain.formats.vertices import REMEDY, Vertices, read_vertices
from splattrain.geometry.gaussians import SCALE, Gaussians, column_count
from splattrain.geometry.world import World
from splattrain.support.errors import SplatTrainError

_PLAIN_COLOURS = ("red", "green", "blue")
_LINEAR_OPACITY = "opacity_linear"  # PlayCanvas's
_FILTER = "filter_3D"  # Mip-Splatting's
_FLATNESS = 7.0  # a flat Gaussian's log thickness lies so far below the smaller of its other two scales
_INFINITE_LOGIT = 20  # exporters write a fully opaque Gaussian's as infinity
_FAR = (1e4, 1e15)  # double positions whose middle is this far out are recentred
_MOST_SAMPLES = 1_000_000
_TIME_PROPERTIES = ("motion_0", "scale_t")  # of Spacetime Gaussians, and of 4D Gaussian splatting


def _offset(path: Path, comments: list[str]) -> np.ndarray:
    offset = np.zeros(3)
    ours = False
    for words in (comment.split() for comment in comments):
        if len(words) == 2 and words[0] == "splattrain" and words[1].isdecimal():
            ours = True
            if len(words[1]) > 9 or int(words[1]) > VERSION:
                raise SplatTrainError(
                    f"{path} is in splat format {words[1]}, from a later splattrain. Upgrade splattrain."
                )
        elif ours and words[:1] == ["offset"]:
            try:
                offset = np.array([float(word) for word in words[1:]]).reshape(3)
            except ValueError:
                offset = np.full(3, np.nan)
    if not np.isfinite(offset).all():
        raise SplatTrainError(f"{path} has a damaged offset comment. {REMEDY}")
    return offset


def _far_centre(vertices: Vertices) -> np.ndarray:
    """What to subtract from double positions, so that float32 keeps their detail."""
    if not len(vertices.data) or vertices.data.dtype["x"].itemsize < 8:
        return np.zeros(3)
    sample = vertices.data[:: math.ceil(len(vertices.data) / _MOST_SAMPLES)]
    centre = np.array([np.median(np.nan_to_num(sample[axis])) for axis in "xyz"]).round()
    return centre if _FAR[0] < np.abs(centre).max() < _FAR[1] else np.zeros(3)


def _stand_ins(vertices: Vertices) -> set[str]:
    """The standard properties that the file lacks, but has something else for."""
    replaceable = {"scale_2"}
    if vertices.has(*_PLAIN_COLOURS):
        replaceable |= {"f_dc_0", "f_dc_1", "f_dc_2"}
    if vertices.has(_LINEAR_OPACITY):
        replaceable.add("opacity")
    return {name for name in replaceable if not vertices.has(name)}


def _fuse_filter(chunk: Gaussians, widths: np.ndarray) -> None:
    """The filter widens a Gaussian without adding to it."""
    widened = np.logaddexp(2 * chunk.log_scales, 2 * np.log(np.abs(widths[:, None]))) / 2
    opacities = expit(chunk.logit_opacities) * np.exp((chunk.log_scales - widened).sum(1))
    chunk.logit_opacities[:] = codes.from_opacities(opacities)
    chunk.log_scales[:] = widened


def _from_dialect(chunk: Gaussians, records: np.ndarray, stand_ins: set[str]) -> None:
    if "f_dc_0" in stand_ins:
        colours = np.stack([records[name] for name in _PLAIN_COLOURS], 1)
        white = np.iinfo(colours.dtype).max if colours.dtype.kind == "u" else 1
        chunk.sh[:, 0] = codes.from_colours(colours / white)
    if "opacity" in stand_ins:
        chunk.logit_opacities[:] = codes.from_opacities(records[_LINEAR_OPACITY])
    if "scale_2" in stand_ins:
        chunk.log_scales[:, 2] = chunk.log_scales[:, :2].min(1) - _FLATNESS
    chunk.log_scales[np.isneginf(chunk.log_scales)] = -codes.LOG_SCALE_LIMIT
    is_infinite = np.isinf(chunk.logit_opacities)
    chunk.logit_opacities[is_infinite] = np.sign(chunk.logit_opacities[is_infinite]) * _INFINITE_LOGIT


def read_ply(path: Path) -> Rows:
    vertices = read_vertices(path)
    rest = sum(name.startswith("f_rest_") for name in vertices.data.dtype.names or ())
    if rest % 3 or rest // 3 not in codes.SH_DEGREES:
        raise SplatTrainError(f"{path} has {rest} f_rest properties, which fits no spherical-harmonic degree. {REMEDY}")
    stored_degree = codes.SH_DEGREES[rest // 3]
    sh_degree = min(stored_degree, codes.HIGHEST_DEGREE)
    stand_ins = _stand_ins(vertices)
    wanted = {
        name: column
        for name, column in ply_properties(stored_degree).items()
        if column is not None and column < column_count(sh_degree) and name not in stand_ins
    }
    if missing := [name for name in wanted if not vertices.has(name)]:
        raise SplatTrainError(
            f"{path} is not a Gaussian splat: it lacks the property {missing[0]}. "
            "Give a trainer's output, not a point cloud or mesh."
        )
    count = len(vertices.data)
    check_count(path, count, count)
    centre = _far_centre(vertices)
    has_filter = vertices.has(_FILTER)

    def decode(span: slice) -> np.ndarray:
        records = vertices.records(path, span)
        chunk = blank(len(records), sh_degree)
        for name, column in wanted.items():
            chunk.table[:, column] = (
                records[name] - centre[column] if column < SCALE and centre.any() else records[name]
            )
        _from_dialect(chunk, records, stand_ins)
        if has_filter:
            _fuse_filter(chunk, records[_FILTER])
        return chunk.table

    notes = []
    if "scale_2" in stand_ins:
        notes.append(f"{path} has flat Gaussians, as 2DGS makes. They are read as very thin ones")
    if any(vertices.has(name) for name in _TIME_PROPERTIES):
        notes.append(f"{path} has Gaussians that change with time. That is left out, so all of them show at once")
    offset = _offset(path, vertices.comments) + centre
    antialiased = comments_say_antialiased(vertices.comments)
    world = World(stated_up(vertices.comments))
    return Rows(map(decode, spans(count)), count, sh_degree, offset, antialiased, world, tuple(notes))
