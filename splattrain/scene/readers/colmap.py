"""COLMAP models: which files to read, and the checks that both encodings share.

The readers are our own because pycolmap misreads or hangs on damaged files.
"""

from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import TypeVar

import numpy as np
from scipy.spatial.transform import Rotation

from splattrain.formats.point_cloud import read_point_cloud
from splattrain.scene.lenses import Lens
from splattrain.scene.model import Points, PosedPhoto, Reconstruction, Report
from splattrain.scene.names import entries
from splattrain.scene.readers import colmap_binary, colmap_text
from splattrain.scene.readers.colmap_records import DamagedRecord, ImageRecord
from splattrain.scene.readers.faults import check_some_are_left, skipped_if_bad, with_sound_names
from splattrain.support import limits
from splattrain.support.errors import SplatTrainError, reason

_REMEDY = "Export the model again, or copy it afresh."
_SHORTEST_QUATERNION = 1e-9
_UNTRACKED = 1.5  # photos for each point. A network gives one or none, and triangulation at least two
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


def _lenses(path: Path, reader: ModuleType, report: Report) -> dict[str, Lens | str]:
    """By id: each camera's lens, or else what is wrong with it."""
    lenses: dict[str, Lens | str] = {}
    for camera in reader.cameras(path, report.warnings):
        if isinstance(camera, DamagedRecord):
            lenses[camera.key] = f"{path.name}: {camera.fault}"
            continue
        key = str(camera.camera_id)
        try:
            lens = Lens.of(camera.model, camera.width, camera.height, camera.parameters)
            if lenses.setdefault(key, lens) != lens:
                raise ValueError("its id is used twice")
        except ValueError as error:
            lenses[key] = f"{path.name}: camera {key} at {camera.where}: {error}"
    return lenses


def _lens_of(image: ImageRecord, path: Path, lenses: dict[str, Lens | str]) -> Lens:
    """Raises ValueError if the image or its camera is unusable."""
    where = f"{path.name}: image {image.image_id} at {image.where}"
    lens = lenses.get(str(image.camera_id), f"{where}: there is no camera {image.camera_id}")
    if isinstance(lens, str):
        raise ValueError(lens)
    if not all(abs(value) < limits.COORDINATE for value in (*image.quaternion, *image.translation)):
        raise ValueError(f"{where}: its pose is not finite")
    if max(map(abs, image.quaternion)) < _SHORTEST_QUATERNION:
        raise ValueError(f"{where}: its quaternion is zero")
    return lens


def _photos(path: Path, reader: ModuleType, lenses: dict[str, Lens | str], report: Report) -> list[PosedPhoto]:
    images: list[ImageRecord] = []
    image_lenses: list[Lens] = []
    for image in reader.images(path, report.warnings):
        with skipped_if_bad(image.key if isinstance(image, DamagedRecord) else image.name, report):
            if isinstance(image, DamagedRecord):
                raise ValueError(f"{path.name}: {image.fault}")
            image_lenses.append(_lens_of(image, path, lenses))
            images.append(image)
    if not images:
        return []
    wxyz = np.array([image.quaternion for image in images])
    translations = np.array([image.translation for image in images])
    rotations = Rotation.from_quat(wxyz[:, [1, 2, 3, 0]]).as_matrix()
    positions = -np.einsum("nij,ni->nj", rotations, translations)  # -Rᵀt
    return [
        PosedPhoto(image.name, lens, image.camera_id, rotation, position)
        for image, lens, rotation, position in zip(images, image_lenses, rotations, positions, strict=True)
    ]


def _points(path: Path, reader: ModuleType, report: Report) -> Points:
    points = reader.points(path, report.warnings)
    return Points(points.positions, points.colours, is_triangulated=points.track_length > _UNTRACKED)


def read_photos(files: dict[str, Path], report: Report) -> list[PosedPhoto]:
    lenses = _read(files["cameras"], lambda reader: _lenses(files["cameras"], reader, report))
    return _read(files["images"], lambda reader: _photos(files["images"], reader, lenses, report))


def read_seen_points(files: dict[str, Path]) -> dict[str, np.ndarray]:
    """The ids of the points in each photo, by its name."""
    path = files["images"]
    images = _read(path, lambda reader: list(reader.images(path, [], with_points=True)))
    return {image.name: image.point_ids for image in images if isinstance(image, ImageRecord)}


def read_points(files: dict[str, Path], report: Report) -> Points:
    report.files.update(files.values())
    points = Points()
    if "points3d" in files:
        points = _read(files["points3d"], lambda reader: _points(files["points3d"], reader, report))
    if not len(points.positions) and "cloud" in files:
        report.notes.append(f"Points: {files['cloud']}")
        points = Points(*read_point_cloud(files["cloud"]))
    return points


def read_colmap(files: dict[str, Path], report: Report) -> Reconstruction:
    photos = with_sound_names(read_photos(files, report), report)
    check_some_are_left(photos, files["images"].parent, report)
    points = read_points(files, report)
    # Phones and networks estimate a focal length for each frame, and match no features.
    has_a_lens_each = len({photo.lens for photo in photos}) > len(photos) / 2
    return Reconstruction(photos, points, has_rough_poses=has_a_lens_each and not points.is_triangulated)
