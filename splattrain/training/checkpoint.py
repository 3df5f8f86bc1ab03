"""Checkpoints: an uncompressed ZIP of `run.json` and one `.npy` file for each table.

Nothing is pickled, ZIP's checksums catch damage, and tables move in chunks, so that saving needs
no second copy of the model. docs/formats.md describes the fields.
"""

import contextlib
import io
import json
import os
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import msgspec
import numpy as np
import torch

from splattrain import limits
from splattrain.backends.base import TABLES, Backend, Table, table_width
from splattrain.config import Config, from_table, to_table
from splattrain.errors import SplatTrainError, reason
from splattrain.formats.record import name_digests
from splattrain.formats.splat import split_name
from splattrain.gaussians import column_count
from splattrain.scene.model import LoadedScene
from splattrain.training.history import History

VERSION = 3
CHUNK = 65_536
_COUNTERS = ("step", "count", "dense_steps", "start_count", "budget", "first_sh_degree")
# Version 1 lacks these parts of the recipe, and its runs go on without them.
_RECIPE_OF_VERSION_1 = {"view_order": "shuffled", "rms_weight": 0.0, "opacity_noise": 0.0, "mean_rate_by_size": 0.0}


@dataclass(frozen=True)
class Header:
    config: Config
    step: int
    count: int
    dense_steps: int
    start_count: int
    budget: int
    first_sh_degree: int
    landmarks: np.ndarray
    trained_on: list[str]  # short digests of the photos' names
    run_id: str  # the same in all of a run's files, across resumes
    history: History
    version: int = VERSION  # of the file that this was read from


def path_beside(splat: Path) -> Path:
    return splat.with_name(f"{split_name(splat)[0]}.ckpt")


def new_run_id(settings: dict[str, Any], landmarks: np.ndarray) -> str:
    """Not random, so that a run that is repeated on the CPU writes the same bytes."""
    return name_digests([json.dumps([settings, landmarks.tolist()])])[0]


def _npy_header(count: int, width: int) -> bytes:
    text = io.BytesIO()
    np.lib.format.write_array_header_1_0(text, {"descr": "<f4", "fortran_order": False, "shape": (count, width)})
    return text.getvalue()


def write_checkpoint(file: BinaryIO, header: Header, backend: Backend) -> None:
    run = {"format": "splattrain checkpoint", "version": VERSION, "config": to_table(header.config)}
    run |= {name: getattr(header, name) for name in _COUNTERS}
    run |= {"landmarks": header.landmarks.tolist(), "trained_on": header.trained_on}
    run |= {"run_id": header.run_id, "history": msgspec.to_builtins(header.history)}
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo("run.json"), json.dumps(run))
        for name in TABLES:
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                member.write(_npy_header(backend.count, table_width(name, backend.columns)))
                for start in range(0, backend.count, CHUNK):
                    member.write(
                        backend.read(name, start, start + CHUNK).cpu().numpy().astype("<f4", copy=False).tobytes()
                    )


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
    ) as error:
        raise SplatTrainError(
            f"{path} is damaged, or is no splattrain checkpoint: {reason(error)}. "
            "Use another copy, or start from the splat with --init."
        ) from error


def _parse(path: Path, run: Any) -> Header:
    if run["format"] != "splattrain checkpoint":
        raise ValueError("its format is another")
    if run["version"] not in range(1, VERSION + 1):
        raise SplatTrainError(
            f"{path} is not in checkpoint format 1 to {VERSION}, so a later splattrain wrote it. Upgrade splattrain."
        )
    if run["version"] == 1:
        run["config"]["recipe"] |= _RECIPE_OF_VERSION_1
    counters = {name: run[name] for name in _COUNTERS}
    if not all(type(value) is int and 0 <= value <= 2 * 10**9 for value in counters.values()):
        raise ValueError("a counter is out of range")
    counters["budget"] = max(counters["budget"], counters["count"])  # versions 1 and 2 could grow past it
    if not 0 < counters["count"] <= counters["budget"] <= limits.GAUSSIANS:
        raise ValueError("its count of Gaussians is out of range")
    try:
        config = from_table(msgspec.convert(run["config"], dict[str, Any]))
    except SplatTrainError as error:
        raise ValueError(str(error)) from error
    landmarks = np.array(run["landmarks"], np.float64).reshape(-1, 6)
    return Header(
        config=config,
        landmarks=landmarks,
        trained_on=[str(each) for each in run["trained_on"]],
        run_id=str(run.get("run_id") or new_run_id(run["config"], landmarks)),
        history=msgspec.convert(run.get("history", {}), History),
        version=run["version"],
        **counters,
    )


def read_header(path: str | os.PathLike[str]) -> Header:
    with _opened(Path(path)) as archive:
        if archive.getinfo("run.json").file_size > limits.JSON_BYTES:
            raise ValueError("run.json is too large")
        header = _parse(Path(path), json.loads(archive.read("run.json")))
        for name in TABLES:
            size = 4 * header.count * table_width(name, column_count(header.config.sh_degree))
            if not 0 < archive.getinfo(f"{name}.npy").file_size - size <= 4096:
                raise ValueError(f"{name}.npy has the wrong size")
        return header


def read_tables(path: Path, header: Header) -> Iterator[tuple[Table, int, torch.Tensor]]:
    """Each table's rows in chunks, with the first row's index."""
    with _opened(path) as archive:
        for name in TABLES:
            width = table_width(name, column_count(header.config.sh_degree))
            with archive.open(f"{name}.npy") as member:
                member.read(archive.getinfo(f"{name}.npy").file_size - 4 * header.count * width)
                for start in range(0, header.count, CHUNK):
                    rows = np.frombuffer(member.read(4 * width * CHUNK), "<f4").astype(np.float32).reshape(-1, width)
                    if name != "statistics" and not np.isfinite(rows).all():
                        raise ValueError(f"{name}.npy holds numbers that are not finite")
                    yield name, start, torch.from_numpy(rows)


def check_fits(path: Path, header: Header, scene: LoadedScene, config: Config) -> None:
    """Refuse to go on with another scene, or with settings that the stored state cannot follow."""
    same_count = header.landmarks.shape == scene.landmarks.shape
    if not same_count or not np.allclose(
        header.landmarks, scene.landmarks, rtol=1e-9, atol=1e-4 * max(1, scene.extent)
    ):
        raise SplatTrainError(
            f"{path} comes from another scene: its cameras are not those of {scene.path}. "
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
    if config.num_iters < header.step:
        raise SplatTrainError(
            f"{path} is at step {header.step}, past -n {config.num_iters}. Raise -n, or leave it out."
        )
