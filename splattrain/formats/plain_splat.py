"""`.splat`: 32 bytes for each Gaussian, with no header and no view-dependent colour."""

from pathlib import Path
from typing import BinaryIO

import numpy as np

from splattrain.formats import codes
from splattrain.formats.rows import Rows, blank, check_count, spans
from splattrain.geometry.gaussians import Gaussians

_RECORD = np.dtype([("mean", "<f4", 3), ("scale", "<f4", 3), ("colour", "u1", 3), ("opacity", "u1"), ("wxyz", "u1", 4)])
_QUATERNION_UNIT = 128  # which is also the byte of zero


def write_plain_splat(file: BinaryIO, rows: Rows) -> None:
    for chunk in map(Gaussians, rows.chunks):
        records = np.empty(len(chunk), _RECORD)
        records["mean"] = chunk.means
        records["scale"] = codes.to_scales(chunk.log_scales)
        records["colour"] = codes.to_codes(codes.to_colours(chunk.sh[:, 0]))
        records["opacity"] = codes.opacity_bytes(chunk.logit_opacities)
        records["wxyz"] = np.rint(_QUATERNION_UNIT * (codes.unit_quaternions(chunk.quaternions) + 1)).clip(0, 255)
        file.write(records.tobytes())


def read_plain_splat(path: Path) -> Rows:
    count, excess = divmod(path.stat().st_size, _RECORD.itemsize)
    if excess:
        raise ValueError(f"its size is no multiple of {_RECORD.itemsize} bytes")
    check_count(path, count, count)

    def decode(span: slice) -> np.ndarray:
        records = np.fromfile(path, _RECORD, span.stop - span.start, offset=span.start * _RECORD.itemsize)
        chunk = blank(len(records), 0)
        chunk.means[:] = records["mean"]
        chunk.log_scales[:] = codes.from_scales(records["scale"])
        chunk.sh[:, 0] = codes.from_colours(records["colour"] / 255)
        chunk.logit_opacities[:] = codes.from_opacities(records["opacity"] / 255)
        chunk.quaternions[:] = records["wxyz"] / _QUATERNION_UNIT - 1
        return chunk.table

    return Rows(map(decode, spans(count)), count, 0)
