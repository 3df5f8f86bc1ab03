"""COLMAP models: which files to read, and the checks that both encodings share.

The readers are our own because pycolmap misreads or hangs on damaged files.
"""

from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import TypeVar

import numpy as np
from scipy.spatial.transform import Rotation

from splattrain import limits
from splattrain.errors import SplatTrainError, reason
from splattrain.formats.point_cloud import read_point_cloud
from splattrain.scene import colmap_binary, colmap_text
from splattrain.scene.lenses import Lens
from splattrain.scene.model import Points, Posed, Report
from splattrain.scene.names import entries

_REMEDY = "Export the model again, or copy it afresh."
T = TypeVar("T")


def model_files(folder: Path) -> dict[str, Path] | None:
    """The model's files by stem, in any letter case, with binary preferred. None if there is no model."""
    names = {name.lower(): folder / name for name in entries(folder)}

    def find(stem: str, *suffixes: str) -> Path | None:
        return next((names[stem + suffix] for suffix in suffixes if stem + suffix in names), None)

    whole_text = find("cameras", ".txt") and find("images", ".txt")
    whole_binary = find("cameras", ".bin") and find("images", ".bin")
    order = (".txt", ".bin") if whole_text and not whole_binary else (".bin", ".txt")
    found = {stem: find(stem, *order) for stem in ("cameras", "images", "points3d")}
    found["cloud"] = find("points3d", ".ply")
    files = {stem: path for stem, path in found.items() if path}
    return files if "cameras" in files and "images" in files else None


def _read(path: Path, read: Callable[[ModuleType], T]) -> T:
    limits.checked_size(path, limits.MODEL_BYTES, "Split the scene, or thin out its points.")
    try:
        return read(colmap_binary if path.suffix.lower() == ".bin" else colmap_text)
    except ValueError as error:
        raise SplatTrainError(f"{path}: {error}. {_REMEDY}") from error
    except OSError as error:
        raise SplatTrainError(f"Cannot read {path}: {reason(error)}. Check its permissions.") from error


def _lenses(path: Path, reader: ModuleType, report: Report) -> dict[int, Lens]:
    lenses: dict[int, Lens] = {}
    for where, identifier, model, width, height, parameters in reader.cameras(path, report.warnings):
        try:
            if identifier in lenses:
                raise ValueError("its id is used twice")
            lenses[identifier] = Lens.of(model, width, height, parameters)
        except ValueError as error:
            raise ValueError(f"camera {identifier} at {where}: {error}") from error
    return lenses


def _photos(path: Path, reader: ModuleType, lenses: dict[int, Lens], report: Report) -> list[Posed]:
    identifiers, named, poses = set(), {}, []
    for where, identifier, pose, camera, name in reader.images(path, report.warnings):
        faults = {
            "its id is used twice": identifier in identifiers,
            "it has no name": not name,
            "its name is used twice": name in named,
            f"there is no camera {camera}": camera not in lenses,
            "its pose is not finite": not all(abs(value) < 1e15 for value in pose),
            "its quaternion is zero": max(map(abs, pose[:4])) < 1e-9,
        }
        for fault in (fault for fault, holds in faults.items() if holds):
            raise ValueError(f"image {identifier} ({name[:200]}) at {where}: {fault}")
        identifiers.add(identifier)
        named[name] = camera
        poses.append(pose)
    if not poses:
        return []
    table = np.array(poses)
    rotations = Rotation.from_quat(table[:, [1, 2, 3, 0]]).as_matrix()
    positions = -np.einsum("nij,ni->nj", rotations, table[:, 4:])
    return [
        Posed(name, lenses[camera], camera, rotation, position)
        for (name, camera), rotation, position in zip(named.items(), rotations, positions, strict=True)
    ]


def _points(path: Path, reader: ModuleType, report: Report) -> Points:
    identifiers, positions, colours = reader.points(path, report.warnings)
    identifiers = np.sort(identifiers)
    for twice in identifiers[1:][identifiers[1:] == identifiers[:-1]]:
        raise ValueError(f"point {int(twice)}: its id is used twice")
    return Points(positions, colours)


def read_photos(files: dict[str, Path], report: Report) -> list[Posed]:
    lenses = _read(files["cameras"], lambda reader: _lenses(files["cameras"], reader, report))
    return _read(files["images"], lambda reader: _photos(files["images"], reader, lenses, report))


def read_points(files: dict[str, Path], report: Report) -> Points:
    points = Points()
    if "points3d" in files:
        points = _read(files["points3d"], lambda reader: _points(files["points3d"], reader, report))
    if not len(points.positions) and "cloud" in files:
        report.notes.append(f"Points: {files['cloud']}")
        points = Points(*read_point_cloud(files["cloud"]))
    return points
