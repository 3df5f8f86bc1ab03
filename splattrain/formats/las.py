"""Writes a coloured point cloud as LAS 1.4, or as LAZ, which is its compressed form."""

import math
from collections.abc import Iterable
from typing import BinaryIO

import laspy
import numpy as np
from laspy.vlrs.known import WktCoordinateSystemVlr

from splattrain.formats.point_cloud import ColouredPoints
from splattrain.formats.seal import BLANK_SEAL, fill_seal
from splattrain.geometry.crs import CoordinateSystem
from splattrain.support.version import __version__

_POINT_FORMAT = 7  # the smallest of version 1.4 that has colours
_TO_16_BITS = 257
_COARSEST_STEP = 0.001  # between the coordinates that the file can hold
_STEPS_PER_SPACING = 10  # at least


def _header(middle: np.ndarray, spacing: float, system: CoordinateSystem | None) -> laspy.LasHeader:
    header = laspy.LasHeader(version="1.4", point_format=_POINT_FORMAT)
    header.generating_software = f"splattrain {__version__}"
    header.offsets = np.round(middle)
    header.scales = np.full(3, min(_COARSEST_STEP, 10.0 ** math.floor(math.log10(spacing / _STEPS_PER_SPACING))))
    header.global_encoding.wkt = True
    if system is not None:
        header.vlrs.append(WktCoordinateSystemVlr(system.wkt()))
    header.vlrs.append(laspy.VLR("splattrain", 1, "A digest of this file", BLANK_SEAL.encode()))
    return header


def write_las(
    file: BinaryIO,
    parts: Iterable[ColouredPoints],
    middle: np.ndarray,
    spacing: float,
    system: CoordinateSystem | None,
    is_compressed: bool,
) -> None:
    """The points lie about `middle`, and about `spacing` apart. The file is sealed."""
    header = _header(middle, spacing, system)
    with laspy.LasWriter(file, header, do_compress=is_compressed, closefd=False) as writer:
        for positions, colours in parts:
            points = laspy.ScaleAwarePointRecord.zeros(len(positions), header=header)
            points.x, points.y, points.z = positions.T
            points.red, points.green, points.blue = _TO_16_BITS * colours.T.astype(np.uint16)
            points.return_number[:] = points.number_of_returns[:] = 1
            writer.write_points(points)
    fill_seal(file)
