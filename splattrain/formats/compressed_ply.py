"""PlayCanvas's compressed PLY: four words for each Gaussian, relative to the bounds of its chunk of 256.

Its first generation has no bounds for colours, and only the third has harmonics.
"""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured, unstructured_to_structured
from plyfile import PlyData, PlyElement

from splattrain.formats import codes
from splattrain.formats.chunk_order import CHUNK_ROWS, chunk_order
from splattrain.formats.render_mode import ANTIALIASED_COMMENT, comments_say_antialiased
from splattrain.formats.rows import Rows, blank, check_count, spans
from splattrain.formats.vertical_axis import stated_up
from splattrain.formats.vertices import read_elements
from splattrain.geometry.gaussians import Gaussians
from splattrain.geometry.world import World

_POSITIONS = ("x", "y", "z")
_SCALES = ("scale_x", "scale_y", "scale_z")
_COLOURS = ("r", "g", "b")
_WORDS = ("packed_position", "packed_rotation", "packed_scale", "packed_color")
_VECTOR_BITS = (11, 10, 11)
_QUATERNION_BITS = (2, 10, 10, 10)
_COLOUR_BITS = (8, 8, 8, 8)
_SH_SPAN = 8  # from -4 to 4
_PADDING_COMMENT = "Rows with no opacity only fill up a chunk"


def _bound_names(names: tuple[str, ...]) -> list[str]:
    return [f"{end}_{name}" for end in ("min", "max") for name in names]


def _within_bounds(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each chunk's lower and upper bounds side by side, and each value's place between them."""
    starts = np.arange(0, len(values), CHUNK_ROWS)
    low, high = np.minimum.reduceat(values, starts), np.maximum.reduceat(values, starts)
    chunks = np.arange(len(values)) // CHUNK_ROWS
    span = np.where(high > low, high.astype(float) - low, 1)
    return np.hstack([low, high]), (values - low[chunks].astype(float)) / span[chunks]


def _encode(part: Gaussians, opacities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The chunks' bounds, and the words."""
    position_bounds, positions = _within_bounds(part.means)
    scale_bounds, scales = _within_bounds(part.log_scales.clip(-codes.LOG_SCALE_LIMIT, codes.LOG_SCALE_LIMIT))
    colour_bounds, colours = _within_bounds(codes.to_colours(part.sh[:, 0]))
    largest, others = codes.to_smallest_three(part.quaternions)
    words = [
        codes.pack_bits(codes.to_codes(positions, np.array(_VECTOR_BITS)), _VECTOR_BITS),
        codes.pack_bits(np.hstack([largest, codes.to_codes((others + 1) / 2, 10)]), _QUATERNION_BITS),
        codes.pack_bits(codes.to_codes(scales, np.array(_VECTOR_BITS)), _VECTOR_BITS),
        codes.pack_bits(np.column_stack([codes.to_codes(colours), opacities]), _COLOUR_BITS),
    ]
    return np.hstack([position_bounds, scale_bounds, colour_bounds]), np.stack(words, 1)


def _element(name: str, properties: list[str], kind: str, values: np.ndarray) -> PlyElement:
    return PlyElement.describe(
        unstructured_to_structured(values, np.dtype([(each, kind) for each in properties])), name
    )


def write_compressed_ply(file: BinaryIO, splat: Gaussians, progress: Callable[[float], None]) -> None:
    order, is_padding = chunk_order(splat)
    is_padded = bool(is_padding.any())
    bounds = []
    words = np.empty((len(order), len(_WORDS)), "<u4")
    harmonics = np.empty((len(order), 3 * (splat.sh.shape[1] - 1)), np.uint8)
    for span in spans(len(order)):
        part = Gaussians(splat.table[order[span]])
        opacities = np.where(is_padding[span], 0, codes.opacity_bytes(part.logit_opacities).clip(min=int(is_padded)))
        part_bounds, words[span] = _encode(part, opacities)
        bounds.append(part_bounds)
        by_channel = part.sh[:, 1:].transpose(0, 2, 1).reshape(harmonics[span].shape)
        harmonics[span] = (256 * (by_channel.clip(-_SH_SPAN, _SH_SPAN) / _SH_SPAN + 0.5)).clip(0, 255)
        progress(span.stop / len(order))
    bound_names = [*_bound_names(_POSITIONS), *_bound_names(_SCALES), *_bound_names(_COLOURS)]
    elements = [
        _element("chunk", bound_names, "<f4", np.concatenate(bounds)),
        _element("vertex", [*_WORDS], "<u4", words),
    ]
    if splat.sh_degree:
        elements.append(_element("sh", [f"f_rest_{index}" for index in range(harmonics.shape[1])], "u1", harmonics))
    comments = [ANTIALIASED_COMMENT] * splat.antialiased + [_PADDING_COMMENT] * is_padded
    PlyData(elements, byte_order="<", comments=comments).write(file)


def _between(bounds: np.ndarray, names: tuple[str, ...], shares: np.ndarray) -> np.ndarray:
    low, high = np.hsplit(structured_to_unstructured(bounds[_bound_names(names)], float), 2)
    return np.asarray(low + shares * (high - low))


def _shares(words: np.ndarray, widths: tuple[int, ...]) -> np.ndarray:
    return np.asarray(codes.unpack_bits(words, widths) / (2 ** np.array(widths) - 1))


def _decode(bounds: np.ndarray, words: np.ndarray, harmonics: np.ndarray, sh_degree: int) -> Gaussians:
    """Each argument has a row for each Gaussian."""
    part = blank(len(words), sh_degree)
    part.means[:] = _between(bounds, _POSITIONS, _shares(words["packed_position"], _VECTOR_BITS))
    part.log_scales[:] = _between(bounds, _SCALES, _shares(words["packed_scale"], _VECTOR_BITS))
    largest = codes.unpack_bits(words["packed_rotation"], _QUATERNION_BITS)[:, :1]
    others = 2 * _shares(words["packed_rotation"], _QUATERNION_BITS)[:, 1:] - 1
    part.quaternions[:] = codes.from_smallest_three(largest, others)
    colours, opacities = np.hsplit(_shares(words["packed_color"], _COLOUR_BITS), [3])
    has_colour_bounds = "min_r" in (bounds.dtype.names or ())
    part.sh[:, 0] = codes.from_colours(_between(bounds, _COLOURS, colours) if has_colour_bounds else colours)
    part.logit_opacities[:] = codes.from_opacities(opacities[:, 0])
    values = (_SH_SPAN * (np.array([0, *np.arange(1.5, 255), 256]) / 256 - 0.5)).astype(np.float32)  # of each byte
    by_channel = values[harmonics].reshape(len(words), 3, harmonics.shape[1] // 3)
    part.sh[:, 1:] = by_channel[..., : part.sh.shape[1] - 1].transpose(0, 2, 1)
    return part


def read_compressed_ply(path: Path) -> Rows:
    elements, comments = read_elements(path)
    bounds, words = elements["chunk"], elements["vertex"]
    sh = elements.get("sh")
    names = [] if sh is None else [f"f_rest_{index}" for index in range(len(sh.dtype.names or ()))]
    if len(names) % 3 or len(names) // 3 not in codes.SH_DEGREES:
        raise ValueError(f"it has {len(names)} f_rest properties")
    sh_degree = min(codes.SH_DEGREES[len(names) // 3], codes.HIGHEST_DEGREE)
    check_count(path, len(words), CHUNK_ROWS * len(bounds))

    def chunks() -> Iterator[np.ndarray]:
        for span in spans(len(words)):
            rows = np.arange(span.start, span.stop)
            harmonics = np.zeros((len(rows), 0), np.uint8)
            if sh is not None and names:
                harmonics = structured_to_unstructured(sh[span][names])
            table = _decode(bounds[rows // CHUNK_ROWS], words[span], harmonics, sh_degree).table
            has_opacity = (words[span]["packed_color"] & 255) > 0
            yield table[has_opacity] if _PADDING_COMMENT in comments else table

    antialiased = comments_say_antialiased(comments)
    return Rows(chunks(), len(words), sh_degree, antialiased=antialiased, world=World(stated_up(comments)))
