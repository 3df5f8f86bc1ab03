"""The record beside a splat file: `splat.ply.json` for `splat.ply`.

It holds what the splat formats have no room for: the frame, the cameras, and the run that made the splat.
docs/formats.md describes the fields.
"""

import contextlib
import hashlib
import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Literal

import msgspec
import numpy as np

from splattrain.events import Score
from splattrain.formats.cameras_json import CameraEntry, from_entries
from splattrain.formats.splat import is_splat_name
from splattrain.geometry.gaussians import MEAN, OPACITY, SCALE
from splattrain.geometry.world import UNKNOWN_WORLD, Vector, World
from splattrain.support import limits
from splattrain.support.errors import SplatTrainError, reason

FORMAT = "splattrain record"
VERSION = 1
_ENDING = ".json"
_FINGERPRINT_BYTES = 2**20
_ANCHORS = 32
_ANCHOR_CANDIDATES = 4 * _ANCHORS

Kind = Literal["result", "snapshot", "export"]


class Device(msgspec.Struct):
    name: str
    description: str
    optimizer: str
    processes: int


class Sizes(msgspec.Struct):
    """`width` and `height` are those of the commonest view."""

    width: int
    height: int
    training_views: int
    held_out_views: int
    gaussians: int
    budget: int


class Times(msgspec.Struct):
    """Of this start of the program: a resumed run counts from `first_step`."""

    started: str
    first_step: int
    setup_seconds: float
    training_seconds: float


class MeanScore(msgspec.Struct):
    step: int
    psnr: float
    ssim: float


class Run(msgspec.Struct, kw_only=True):
    id: str
    scene: str
    output: str  # the name of the run's splat
    resumed_from: str | None
    step: int
    finished: bool
    settings: dict[str, Any]
    versions: dict[str, str]
    device: Device
    sizes: Sizes
    times: Times
    loss: list[tuple[int, float]]  # a step, and the mean loss since the step before it in this list
    held_out: list[MeanScore]
    scores: list[Score]
    trained_on: list[str]  # digests of the photos' names


class Record(msgspec.Struct, kw_only=True):
    format: str = FORMAT
    version: int = VERSION
    kind: Kind
    run: Run | None
    fingerprint: str  # of the splat file
    cameras_json: str | None = None  # the fingerprint of the cameras.json that was written with it
    offset: Vector
    world: World = UNKNOWN_WORLD
    antialiased: bool = False
    anchors: list[Vector]  # some Gaussians' means, by which a converted or cropped copy is known
    cameras: list[CameraEntry]


def record_path(splat: Path) -> Path:
    return splat.with_name(splat.name + _ENDING)


def splat_path(record: Path) -> Path:
    return record.with_name(record.name.removesuffix(_ENDING))


def name_digests(names: Iterable[str]) -> list[str]:
    return sorted({hashlib.sha256(name.encode("utf-8", "backslashreplace")).hexdigest()[:12] for name in names})


def fingerprint(path: Path) -> str:
    """Tells files apart by their size, start and end, so that it is quick for the largest."""
    size = path.stat().st_size
    with path.open("rb") as file:
        digest = hashlib.sha256(file.read(_FINGERPRINT_BYTES))
        file.seek(max(0, size - _FINGERPRINT_BYTES))
        digest.update(file.read(_FINGERPRINT_BYTES))
    return f"{size}-{digest.hexdigest()[:24]}"


def choose_anchors(chunks: Iterable[np.ndarray], count: int) -> list[Vector]:
    """Means from all over the splat. The most opaque are taken, since those survive a clean-up."""
    stride = max(1, count // _ANCHOR_CANDIDATES)
    samples = [rows[::stride, : OPACITY + 1].copy() for rows in chunks]
    candidates = np.concatenate([np.empty((0, OPACITY + 1)), *samples])
    candidates = candidates[np.isfinite(candidates).all(1)]
    most_opaque = np.argsort(-candidates[:, OPACITY], kind="stable")[:_ANCHORS]
    return [(x, y, z) for x, y, z in candidates[most_opaque, MEAN:SCALE].tolist()]


def _json_text(value: Any, depth: int = 0) -> str:
    """A key on each line and a list on one, so that the lists of numbers do not bury the rest."""
    if not isinstance(value, dict) or not value:
        return json.dumps(value)
    indent = " " * depth
    lines = [f"{indent} {json.dumps(key)}: {_json_text(entry, depth + 1)}" for key, entry in value.items()]
    return "{\n" + ",\n".join(lines) + f"\n{indent}}}"


def encode_record(record: Record) -> bytes:
    return f"{_json_text(msgspec.to_builtins(record))}\n".encode()


def read_record(path: Path) -> Record:
    remedy = "Remove it, or restore it from a copy."
    limits.checked_size(path, limits.JSON_BYTES, remedy)
    try:
        document = json.loads(path.read_bytes())
        if not isinstance(document, dict) or document.get("format") != FORMAT:
            raise ValueError("its format is another")
        if document.get("version") != VERSION:
            raise SplatTrainError(f"{path} is not in record format {VERSION}. Upgrade splattrain.")
        record = msgspec.convert(document, Record)
        from_entries(record.cameras)
        if not np.isfinite([record.offset, *record.anchors]).all():
            raise ValueError("it holds a position that is not finite")
    except (OSError, ValueError, OverflowError, RecursionError) as error:
        raise SplatTrainError(f"{path} is damaged, or is no splattrain record: {reason(error)}. {remedy}") from error
    return record


def records_in(folder: Path) -> Iterator[tuple[Path, Record]]:
    """Each readable record, with the path of the splat that it was written for."""
    for path in sorted(folder.glob(f"*{_ENDING}")):
        if is_splat_name(splat_path(path).name):
            with contextlib.suppress(SplatTrainError):
                yield splat_path(path), read_record(path)


def own_record(splat: Path) -> Record | None:
    """The record that was written for this very file, under whatever name the file now has."""
    if not os.path.isfile(splat):
        return None
    wanted = fingerprint(splat)
    with contextlib.suppress(SplatTrainError):
        record = read_record(record_path(splat))
        if record.fingerprint == wanted:
            return record
    for folder in dict.fromkeys([splat.parent.resolve(), splat.resolve().parent]):
        for _, record in records_in(folder):
            if record.fingerprint == wanted:
                return record
    return None
