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
from splattrain.scene.readers.colmap_records import ImageRecord
from splattrain.support import limits
from splattrain.support.errors import SplatTrainError, reason

_REMEDY = "Export the model again, or copy it afresh."
_SHORTEST_QUATERNION = 1e-9
_NAME_SHOWN = 200  # characters, in an error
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


def _lenses(path: Path, reader: ModuleType, report: Report) -> dict[int, Lens]:
    lenses: dict[int, Lens] = {}
    for camera in reader.cameras(path, report.warnings):
        try:
            if camera.camera_id in lenses:
                raise ValueError("its id is used twice")
            lenses[camera.camera_id] = Lens.of(camera.model, camera.width, camera.height, camera.parameters)
        except ValueError as error:
            raise ValueError(f"camera {camera.camera_id} at {camera.where}: {error}") from error
    return lenses


def _check_image(image: ImageRecord, used_ids: set[int], used_names: set[str], lenses: dict[int, Lens]) -> None:
    if image.image_id in used_ids:
        raise ValueError("its id is used twice")
    if not image.name:
        raise ValueError("it has no name")
    if image.name in used_names:
        raise ValueError("its name is used twice")
    if image.camera_id not in lenses:
        raise ValueError(f"there is no camera {image.camera_id}")
    if not all(abs(value) < limits.COORDINATE for value in (*image.quaternion, *image.translation)):
        raise ValueError("its pose is not finite")
    if max(map(abs, image.quaternion)) < _SHORTEST_QUATERNION:
        raise ValueError("its quaternion is zero")


def _photos(path: Path, reader: ModuleType, lenses: dict[int, Lens], report: Report) -> list[PosedPhoto]:
    images: list[ImageRecord] = []
    used_ids: set[int] = set()
    used_names: set[str] = set()
    for image in reader.images(path, report.warnings):
        try:
            _check_image(image, used_ids, used_names, lenses)
        except ValueError as error:
            raise ValueError(f"image {image.image_id} ({image.name[:_NAME_SHOWN]}) at {image.where}: {error}") from None
        used_ids.add(image.image_id)
        used_names.add(image.name)
        images.append(image)
    if not images:
        return []
    wxyz = np.array([image.quaternion for image in images])
    translations = np.array([image.translation for image in images])
    rotations = Rotation.from_quat(wxyz[:, [1, 2, 3, 0]]).as_matrix()
    positions = -np.einsum("nij,ni->nj", rotations, translations)  # -Rᵀt
    return [
        PosedPhoto(image.name, lenses[image.camera_id], image.camera_id, rotation, position)
        for image, rotation, position in zip(images, rotations, positions, strict=True)
    ]


def _points(path: Path, reader: ModuleType, report: Report) -> Points:
    points = reader.points(path, report.warnings)
    ids = np.sort(points.ids)
    repeated = ids[1:][ids[1:] == ids[:-1]]
    if len(repeated):
        raise ValueError(f"point {int(repeated[0])}: its id is used twice")
    return Points(points.positions, points.colours, is_triangulated=points.track_length > _UNTRACKED)


def read_photos(files: dict[str, Path], report: Report) -> list[PosedPhoto]:
    lenses = _read(files["cameras"], lambda reader: _lenses(files["cameras"], reader, report))
    return _read(files["images"], lambda reader: _photos(files["images"], reader, lenses, report))


def read_seen_points(files: dict[str, Path]) -> dict[str, np.ndarray]:
    """The ids of the points in each photo, by its name."""
    path = files["images"]
    return _read(path, lambda reader: {each.name: each.point_ids for each in reader.images(path, [], with_points=True)})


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
    photos = read_photos(files, report)
    points = read_points(files, report)
    # Phones and networks estimate a focal length for each frame, and match no features.
    has_a_lens_each = len({photo.lens for photo in photos}) > len(photos) / 2
    return Reconstruction(photos, points, has_rough_poses=has_a_lens_each and not points.is_triangulated)
