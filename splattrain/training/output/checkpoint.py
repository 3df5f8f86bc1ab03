"""Checkpoints: an uncompressed ZIP of `run.json` and one `.npy` file for each table of the model and of the terms.

Nothing is pickled, ZIP's checksums catch damage, and tables move in chunks, so that saving needs
no second copy of the model. docs/formats.md describes the fields.
"""

import contextlib
import json
import math
import os
import tokenize
import zipfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import IO, Annotated, Any, BinaryIO

import msgspec
import numpy as np
import torch

from splattrain.backends.model import TABLES, Model, Table, table_width
from splattrain.formats.rows import CHUNK
from splattrain.geometry.world import Pose
from splattrain.scene.scene import Scene
from splattrain.settings.config import Config, to_table
from splattrain.settings.migrate import SETTINGS_VERSION, migrated
from splattrain.storage.run import name_digests
from splattrain.support import limits
from splattrain.support.documents import DocumentFormat
from splattrain.support.errors import SplatTrainError
from splattrain.training.header import Header
from splattrain.training.history import History

VERSION = 4
_FLOAT = np.dtype("<f4")
_MEMBERS: dict[Table, str] = {
    "values": "values.npy",
    "first_moments": "first.npy",
    "second_moments": "second.npy",
    "steps": "steps.npy",
    "statistics": "statistics.npy",
}
_Counter = Annotated[int, msgspec.Meta(ge=0, le=2 * 10**9)]


class _RunDocument(msgspec.Struct, kw_only=True):
    """run.json. A field with a default is one that earlier versions lack."""

    format: str
    version: int
    settings_version: int = 1
    config: dict[str, Any]
    step: _Counter
    count: Annotated[int, msgspec.Meta(ge=1, le=limits.GAUSSIANS)]
    dense_steps: _Counter
    start_count: _Counter
    budget: Annotated[int, msgspec.Meta(ge=0, le=limits.GAUSSIANS)]
    first_sh_degree: _Counter
    pose_fingerprint: list[Pose] = msgspec.field(name="landmarks")
    trained_on: list[str]
    run_id: str = ""
    history: History = msgspec.field(default_factory=History)
    custom_loss: str | None = None


_FORMAT = DocumentFormat(
    name="splattrain checkpoint",
    version=VERSION,
    struct=_RunDocument,
    remedy="Use another copy, or start from the splat with --init.",
)


def new_run_id(settings: dict[str, Any], pose_fingerprint: np.ndarray) -> str:
    """Not random, so that a run that is repeated on the CPU writes the same bytes."""
    return name_digests([json.dumps([settings, pose_fingerprint.tolist()])])[0]


def _term_member(name: str) -> str:
    return f"terms/{name}.npy"


@contextlib.contextmanager
def _new_array(archive: zipfile.ZipFile, name: str, shape: tuple[int, ...]) -> Iterator[IO[bytes]]:
    with archive.open(zipfile.ZipInfo(name), "w", force_zip64=True) as member:
        np.lib.format.write_array_header_1_0(member, {"descr": _FLOAT.str, "fortran_order": False, "shape": shape})
        yield member


@contextlib.contextmanager
def _stored_array(archive: zipfile.ZipFile, name: str, shape: tuple[int, ...]) -> Iterator[IO[bytes]]:
    """The member, from its first number on."""
    with archive.open(name) as member:
        np.lib.format.read_magic(member)
        has_header = np.lib.format.read_array_header_1_0(member) == (shape, False, _FLOAT)
        if not has_header or archive.getinfo(name).file_size - member.tell() != _FLOAT.itemsize * math.prod(shape):
            raise ValueError(f"{name} has the wrong size or type")
        yield member


def _to_bytes(tensor: torch.Tensor) -> bytes:
    return tensor.cpu().numpy().astype(_FLOAT, copy=False).tobytes()


def _from_bytes(data: bytes, name: str, must_be_finite: bool = True) -> torch.Tensor:
    numbers = np.frombuffer(data, _FLOAT).astype(np.float32)
    if must_be_finite and not np.isfinite(numbers).all():
        raise ValueError(f"{name} holds numbers that are not finite")
    return torch.from_numpy(numbers)


def write_checkpoint(file: BinaryIO, header: Header, model: Model, terms: Mapping[str, torch.Tensor]) -> None:
    run = _RunDocument(
        format=_FORMAT.name,
        version=VERSION,
        settings_version=SETTINGS_VERSION,
        config=to_table(header.config),
        step=header.step,
        count=header.count,
        dense_steps=header.dense_steps,
        start_count=header.start_count,
        budget=header.budget,
        first_sh_degree=header.first_sh_degree,
        pose_fingerprint=header.pose_fingerprint.tolist(),
        trained_on=header.trained_on,
        run_id=header.run_id,
        history=header.history,
        custom_loss=header.custom_loss,
    )
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo("run.json"), json.dumps(msgspec.to_builtins(run)))
        for table in TABLES:
            with _new_array(archive, _MEMBERS[table], (model.count, table_width(table, model.sh_degree))) as member:
                for start in range(0, model.count, CHUNK):
                    member.write(_to_bytes(model.read(table, start, start + CHUNK)))
        for name, tensor in terms.items():
            with _new_array(archive, _term_member(name), tuple(tensor.shape)) as member:
                member.write(_to_bytes(tensor))


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[zipfile.ZipFile]:
    size = limits.checked_size(path, limits.CHECKPOINT_BYTES, "Give the splat.ckpt that a run wrote.")
    if path.suffix.lower() == ".ply":
        raise SplatTrainError(
            f"{path} is a splat, not a checkpoint. Resume from the .ckpt beside it, or start from it with --init."
        )
    try:
        with zipfile.ZipFile(path) as archive:
            if any(info.compress_type != zipfile.ZIP_STORED or info.file_size > size for info in archive.infolist()):
                raise ValueError("it has been repacked")
            yield archive
    except (
        zipfile.BadZipFile,
        OSError,
        EOFError,
        ValueError,
        TypeError,
        LookupError,
        RuntimeError,
        OverflowError,
        SyntaxError,
        tokenize.TokenError,  # from NumPy's reader of a .npy header
    ) as error:
        raise _FORMAT.damaged(path, error) from error


def read_header(path: str | os.PathLike[str], warn: Callable[[str], None] = lambda _text: None) -> Header:
    """`warn` hears of the stored settings that this release cannot use."""
    path = Path(path)
    with _opened(path) as archive:
        if archive.getinfo("run.json").file_size > _FORMAT.size_limit:
            raise ValueError("run.json is too large")
        run = _FORMAT.decode(archive.read("run.json"), path)
        config = migrated(run.config, run.settings_version, str(path), warn)
        for table in TABLES:
            with _stored_array(archive, _MEMBERS[table], (run.count, table_width(table, config.sh_degree))):
                pass
    pose_fingerprint = np.array(run.pose_fingerprint, np.float64).reshape(-1, 6)
    return Header(
        config=config,
        step=run.step,
        count=run.count,
        dense_steps=run.dense_steps,
        start_count=run.start_count,
        budget=max(run.budget, run.count),  # versions 1 and 2 could grow past it
        first_sh_degree=run.first_sh_degree,
        pose_fingerprint=pose_fingerprint,
        trained_on=run.trained_on,
        run_id=run.run_id or new_run_id(run.config, pose_fingerprint),
        history=run.history,
        custom_loss=run.custom_loss,
    )


def read_tables(path: Path, header: Header) -> Iterator[tuple[Table, int, torch.Tensor]]:
    """Each table's rows in chunks, with the first row's index."""
    with _opened(path) as archive:
        for table in TABLES:
            width = table_width(table, header.config.sh_degree)
            with _stored_array(archive, _MEMBERS[table], (header.count, width)) as member:
                for start in range(0, header.count, CHUNK):
                    data = member.read(_FLOAT.itemsize * width * CHUNK)
                    numbers = _from_bytes(data, _MEMBERS[table], must_be_finite=table != "statistics")
                    yield table, start, numbers.view(-1, width)


def load_model(path: Path, header: Header, model: Model, capacity: int) -> None:
    model.allocate(header.count, header.config.sh_degree, capacity)
    for table, start, rows in read_tables(path, header):
        model.write(table, start, rows)
    model.dense_steps = header.dense_steps


def load_terms(path: Path, terms: Mapping[str, torch.Tensor]) -> None:
    """Overwrite the tensors that the checkpoint holds. A term that it lacks starts afresh."""
    with _opened(path) as archive:
        for name, tensor in terms.items():
            if _term_member(name) in archive.namelist():
                with _stored_array(archive, _term_member(name), tuple(tensor.shape)) as member:
                    tensor.copy_(_from_bytes(member.read(), _term_member(name)).view(tensor.shape))


def check_fits(path: Path, header: Header, scene: Scene, config: Config) -> None:
    """Refuse to go on with another scene, or with settings that the stored state cannot follow."""
    same_count = header.pose_fingerprint.shape == scene.pose_fingerprint.shape
    if not same_count or not np.allclose(
        header.pose_fingerprint, scene.pose_fingerprint, rtol=1e-9, atol=1e-4 * max(1, scene.extent)
    ):
        raise SplatTrainError(
            f"{path} comes from another scene: its cameras are not those of {scene.label}. "
            "Give the scene that it was trained on."
        )
    if set(name_digests(view.name for view in scene.held_out_views)) & set(header.trained_on):
        raise SplatTrainError(
            f"{path} was trained on photos that would now be held out. Resume it without --eval or --val."
        )
    if config.sh_degree != header.config.sh_degree:
        raise SplatTrainError(
            f"{path} has SH degree {header.config.sh_degree}. Keep that, or start from its splat with --init."
        )
    if config.max_gaussians is not None and config.max_gaussians < header.count:
        raise SplatTrainError(
            f"{path} holds {header.count} Gaussians, over --max-gaussians. "
            "Raise that, or start from its splat with --init."
        )
    if config.num_iters < header.scheduled_steps:
        raise SplatTrainError(
            f"{path} is at step {header.scheduled_steps}, past -n {config.num_iters}. Raise -n, or leave it out."
        )
