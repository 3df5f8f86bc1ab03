"""`poses_bounds.npy` of LLFF, which has a row for each photo, in the order of their names."""

import numpy as np

from splattrain.scene.model import Points, PosedPhoto, Reconstruction
from splattrain.scene.names import reductions
from splattrain.scene.readers.apps.common import App, Export, brown_lens
from splattrain.scene.readers.faults import skipped_if_bad
from splattrain.scene.readers.poses import OPENCV_AXES, pose_of
from splattrain.scene.search import search

_COLUMNS = 17  # a 3x5 matrix, then the nearest and the farthest depth


def _photo_names(export: Export) -> list[str]:
    folders = reductions(export.photos)
    largest = folders[min(folders)] if folders else export.photos
    found = search(largest)
    at_top = [photo for photo in found.photos if photo.parent == largest]
    return sorted(found.names(at_top or found.photos))  # by character, as LLFF does


def _read(export: Export) -> Reconstruction:
    try:
        rows = np.lib.format.open_memmap(export.path, mode="r")
    except Exception as error:  # NumPy's header parser raises all kinds
        raise ValueError(error) from error
    if rows.ndim != 2 or rows.shape[1] != _COLUMNS or rows.dtype.kind != "f":
        raise ValueError(f"it does not hold rows of {_COLUMNS} numbers")
    names = _photo_names(export)
    if len(names) != len(rows):
        raise ValueError(f"it has {len(rows)} poses and no names, but {export.photos} has {len(names)} photos")
    photos = []
    for name, row in zip(names, rows, strict=True):
        with skipped_if_bad(name, export.report):
            down, right, backward, position, (height, width, focal) = row[:15].astype(float).reshape(3, 5).T
            lens = brown_lens((round(width), round(height)), (focal, focal), (width / 2, height / 2))
            pose = pose_of(np.column_stack([right, down, -backward]), position, OPENCV_AXES, "its pose")
            photos.append(PosedPhoto(name, lens, lens, *pose))
    return Reconstruction(photos, Points())


LLFF = App("LLFF", ("poses_bounds.npy",), lambda _: True, _read)
