"""Reads `.ksplat`, the format of the GaussianSplats3D viewer, at each of its three levels of compression."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from splattrain.formats import codes
from splattrain.formats.rows import Rows, blank, check_count, spans
from splattrain.support.errors import SplatTrainError

_VERSION = (0, 1)
_HEADER = np.dtype(
    {
        "names": ["version", "sections", "count", "level", "sh_range"],
        "formats": [("u1", 2), "<u4", "<u4", "<u2", ("<f4", 2)],
        "offsets": [0, 4, 16, 20, 36],
        "itemsize": 4096,
    }
)
_SECTION_FIELDS = {  # each with its type and offset
    "count": ("<u4", 0),
    "capacity": ("<u4", 4),
    "bucket_size": ("<u4", 8),
    "buckets": ("<u4", 12),
    "bucket_side": ("<f4", 16),
    "bucket_bytes": ("<u2", 20),
    "middle_code": ("<u4", 24),
    "full_buckets": ("<u4", 32),
    "partial_buckets": ("<u4", 36),
    "sh_degree": ("<u2", 40),
}
_SECTION = np.dtype(
    {
        "names": list(_SECTION_FIELDS),
        "formats": [kind for kind, _ in _SECTION_FIELDS.values()],
        "offsets": [offset for _, offset in _SECTION_FIELDS.values()],
        "itemsize": 1024,
    }
)
_KINDS = (("<f4", "<f4", "<f4"), ("<u2", "<f2", "<f2"), ("<u2", "<f2", "u1"))  # by level: means, shapes, harmonics
_USUAL_MIDDLE_CODE = 32_767
_USUAL_SH_RANGE = (-1.5, 1.5)


class _Section(NamedTuple):
    records: np.ndarray
    sh_degree: int
    bucket_ends: np.ndarray  # a compressed mean is relative to its bucket's centre
    bucket_centres: np.ndarray
    middle_code: int
    step: float


def _record(level: int, sh_degree: int) -> np.dtype:
    mean, shape, harmonic = _KINDS[level]
    sh_rest = 3 * ((sh_degree + 1) ** 2 - 1)
    return np.dtype(
        [("mean", mean, 3), ("scale", shape, 3), ("wxyz", shape, 4), ("rgba", "u1", 4), ("sh", harmonic, (sh_rest,))]
    )


def _sections(data: np.ndarray, level: int, count: int) -> Iterator[_Section]:
    start = _HEADER.itemsize + count * _SECTION.itemsize
    for values in np.frombuffer(data, _SECTION, count, _HEADER.itemsize).tolist():
        header = dict(zip(_SECTION_FIELDS, values, strict=True))
        if header["sh_degree"] > codes.HIGHEST_DEGREE or header["full_buckets"] > header["buckets"]:
            raise ValueError("a section's header is impossible")
        partial_sizes = np.frombuffer(data, "<u4", header["partial_buckets"], start)
        start += partial_sizes.nbytes
        centres = np.frombuffer(data, "<f4", 3 * header["buckets"], start).reshape(-1, 3)
        start += header["buckets"] * header["bucket_bytes"]
        record = _record(level, header["sh_degree"])
        records = np.frombuffer(data, record, header["count"], start)
        start += header["capacity"] * record.itemsize
        ends = np.cumsum(np.concatenate([np.full(header["full_buckets"], header["bucket_size"]), partial_sizes]))
        middle = header["middle_code"] or _USUAL_MIDDLE_CODE
        yield _Section(records, header["sh_degree"], ends, centres, middle, header["bucket_side"] / 2 / middle)


def _decode(section: _Section, span: slice, sh_degree: int, sh_range: np.ndarray) -> np.ndarray:
    records = section.records[span]
    chunk = blank(len(records), sh_degree)
    chunk.means[:] = records["mean"]
    if records["mean"].dtype.kind == "u":
        buckets = np.searchsorted(section.bucket_ends, np.arange(span.start, span.stop), side="right")
        chunk.means[:] = (chunk.means - section.middle_code) * section.step + section.bucket_centres[buckets]
    chunk.log_scales[:] = codes.from_scales(records["scale"])
    chunk.quaternions[:] = records["wxyz"]
    chunk.sh[:, 0] = codes.from_colours(records["rgba"][:, :3] / 255)
    chunk.logit_opacities[:] = codes.from_opacities(records["rgba"][:, 3] / 255)
    harmonics = records["sh"]
    if harmonics.dtype.kind == "u":
        harmonics = sh_range[0] + harmonics / 255 * (sh_range[1] - sh_range[0])
    for degree in range(1, section.sh_degree + 1):  # each band is stored channel by channel
        first, end = degree**2, (degree + 1) ** 2
        band = harmonics[:, 3 * (first - 1) : 3 * (end - 1)]
        chunk.sh[:, first:end] = band.reshape(len(records), 3, -1).transpose(0, 2, 1)
    return chunk.table


def read_ksplat(path: Path) -> Rows:
    data = np.memmap(path, np.uint8, "r")
    (header,) = np.frombuffer(data, _HEADER, 1)
    major, minor = header["version"].tolist()
    level = int(header["level"])
    if (major, minor) != _VERSION or level >= len(_KINDS):
        raise SplatTrainError(
            f"{path} is .ksplat version {major}.{minor} at level {level}, which is unknown. "
            "Use the .ply that it came from."
        )
    sections = list(_sections(data, level, int(header["sections"])))
    count = sum(len(section.records) for section in sections)
    sh_degree = max((section.sh_degree for section in sections if len(section.records)), default=0)
    check_count(path, max(count, int(header["count"])), min(count, len(data) // _record(level, 0).itemsize))
    sh_range = np.where(header["sh_range"] == 0, _USUAL_SH_RANGE, header["sh_range"])
    chunks = (_decode(each, span, sh_degree, sh_range) for each in sections for span in spans(len(each.records)))
    return Rows(chunks, count, sh_degree)
