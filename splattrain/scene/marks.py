"""From the marks of ground control points in a scene's photos, to rays in that scene.

A list does not say how large the pictures were that were marked, nor whether they had been turned upright. The scene's
may be smaller copies. So a list has several *readings*, and the one whose rays meet is the right one.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from pathlib import Path, PurePosixPath
from typing import NamedTuple
from urllib.parse import unquote

import numpy as np

from splattrain.scene.gcp_list import Mark
from splattrain.scene.lens_inverse import ray_through
from splattrain.scene.model import PosedPhoto, View
from splattrain.scene.names import as_posix, folded, is_photo, spellings
from splattrain.scene.orientation import UPRIGHT, Size, inverse_orientation, oriented_point, oriented_size
from splattrain.scene.photos.originals import read_original
from splattrain.scene.photos.photo_files import read_header
from splattrain.scene.scene import Scene

# A mark may be off by the larger of these.
_ANGLE_TOLERANCE = 0.005  # radians: half a metre from a height of 100 m
_PIXEL_TOLERANCE = 3  # of the pictures that the poses were found in
_SIZES = 3  # that a photo may have been marked at


class Ray(NamedTuple):
    mark: Mark
    origin: np.ndarray  # relative to the scene's offset
    direction: np.ndarray
    tolerance: float  # in radians


@dataclass(frozen=True)
class MarkedPhoto:
    posed: PosedPhoto
    path: Path
    position: np.ndarray
    sizes: tuple[Size, Size, Size]  # the original's, the model's and the file's, each in either order
    to_posed: int  # the EXIF orientation from the pixels as the camera stored them, to those that have the pose
    to_shown: int  # and to those that a viewer shows

    @staticmethod
    def of(posed: PosedPhoto, view: View, path: Path) -> "MarkedPhoto":
        header = read_header(path)
        size = (header.width, header.height)
        original = read_original(path)
        sizes = (original.size if original else size, (posed.lens.width, posed.lens.height), size)
        if original and original.orientation != UPRIGHT:
            return MarkedPhoto(posed, path, view.camera.position, sizes, original.orientation, original.orientation)
        return MarkedPhoto(posed, path, view.camera.position, sizes, view.source.orientation, header.orientation)

    def place_of(self, mark: Mark, size_index: int, is_as_shown: bool) -> tuple[float, float]:
        """As shares of the width and the height of the picture that has the pose."""
        lens = self.posed.lens
        first, second = sorted(self.sizes[size_index], reverse=lens.width > lens.height)
        to_marked = self.to_shown if is_as_shown else UPRIGHT
        width, height = oriented_size(oriented_size((first, second), self.to_posed), to_marked)
        marked = ((mark.pixel[0] + 0.5) / width, (mark.pixel[1] + 0.5) / height)
        return oriented_point(oriented_point(marked, inverse_orientation(to_marked)), self.to_posed)

    def ray(self, mark: Mark, place: tuple[float, float]) -> Ray | None:
        """None if the place is outside the picture."""
        lens = self.posed.lens
        is_inside = all(0 <= share <= 1 for share in place)
        direction = ray_through(lens, place[0] * lens.width, place[1] * lens.height) if is_inside else None
        if direction is None:
            return None
        focal = lens["fx"] or lens.width / (2 * math.pi)
        return Ray(
            mark, self.position, direction @ self.posed.rotation, max(_ANGLE_TOLERANCE, _PIXEL_TOLERANCE / focal)
        )


def _keys(name: str) -> list[str]:
    """From the most exact: the whole name, the file's, and that without its endings, to which `prepare` may add."""
    path = as_posix(folded(name))
    stem = path.name
    while is_photo(stem):
        stem = PurePosixPath(stem).stem
    return [str(path), path.name, stem]


def find_photos(names: set[str], scene: Scene) -> dict[str, MarkedPhoto]:
    """By those of these names that mean one photo of the scene, and no other."""
    views = {view.name: view for view in scene.views}
    paths = scene.photo_paths()
    by_key = defaultdict(list)
    for posed in scene.posed_photos:
        for key in enumerate(_keys(posed.name)):
            by_key[key].append(posed)
    photos = {}
    for name in names:
        keys = sorted(key for each in (*spellings(name), unquote(name)) for key in enumerate(_keys(each)))
        matches = next((by_key[key] for key in keys if key in by_key), [])
        if len(matches) == 1 and (found := matches[0].name) in paths:
            photos[name] = MarkedPhoto.of(matches[0], views[found], paths[found])
    return photos


def readings(marks: list[Mark], photos: dict[str, MarkedPhoto]) -> Iterator[dict[Mark, Ray | None]]:
    """Each different way to read the marks, the likeliest first."""
    tried = []
    for size_index, is_as_shown in product(range(_SIZES), (False, True)):
        places = [photos[mark.photo].place_of(mark, size_index, is_as_shown) for mark in marks]
        if places not in tried:
            tried.append(places)
            yield {mark: photos[mark.photo].ray(mark, place) for mark, place in zip(marks, places, strict=True)}
