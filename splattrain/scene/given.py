"""The cameras, photos and points that a program gives to `Scene.from_cameras`, checked as a reader checks a model."""

import os
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from splattrain.geometry.camera import Camera
from splattrain.scene.lenses import Lens
from splattrain.scene.model import Points, PosedPhoto, Reconstruction
from splattrain.support import limits
from splattrain.support.errors import SplatTrainError, reason
from splattrain.support.text import counted, excerpt

GivenPhoto = str | os.PathLike[str] | np.ndarray

_ROTATION_TOLERANCE = 1e-3  # on each entry of R Rᵀ, so that a matrix printed with four decimals passes
_GREY = 128
_WHITE = 255
_CONVERSION_ERRORS = (TypeError, ValueError, OverflowError, RuntimeError)  # torch raises the last


@dataclass(frozen=True)
class GivenScene:
    model: Reconstruction
    photos: dict[str, Path | np.ndarray]  # by name


def _as_list(values: Iterable[Any], argument: str) -> list[Any]:
    if isinstance(values, str | bytes) or not np.iterable(values):
        raise SplatTrainError(f"{argument} is {excerpt(values)}. Give a list, with one entry for each photo.")
    return list(values)


def _as_array(values: Any, argument: str, dtype: type | None = None) -> np.ndarray:
    try:
        return np.asarray(values, dtype)
    except _CONVERSION_ERRORS as error:
        raise SplatTrainError(f"{argument} is not an array of numbers: {reason(error)}. Give a NumPy array.") from error


def _photo(given: GivenPhoto, argument: str) -> Path | np.ndarray:
    if isinstance(given, str | os.PathLike):
        return Path(given).absolute()
    pixels = _as_array(given, argument)
    has_channels = pixels.ndim == 3 and pixels.shape[2] in (3, 4)
    if pixels.dtype != np.uint8 or not (has_channels or pixels.ndim == 2) or pixels.size == 0:
        raise SplatTrainError(
            f"{argument} is {pixels.dtype} of shape {list(pixels.shape)}. "
            "Give a path, or a uint8 array of shape [height, width, 3], [height, width, 4] or [height, width]."
        )
    height, width = pixels.shape[:2]
    if width * height > limits.IMAGE_PIXELS or max(width, height) > limits.IMAGE_SIDE:
        raise SplatTrainError(
            f"{argument} is {width}x{height}, over the limit of {limits.IMAGE_PIXELS // 10**6} megapixels or "
            f"{limits.IMAGE_SIDE} pixels a side. Shrink the photos."
        )
    return pixels


def _default_names(photos: list[Path | np.ndarray]) -> list[str]:
    """A file's path within the folder that holds all the files, and an array's index."""
    folders = [photo.parent for photo in photos if isinstance(photo, Path)]
    shared_parts = len(Path(os.path.commonpath(folders)).parts) if folders else 0
    digits = len(str(len(photos) - 1))
    return [
        "/".join(photo.parts[shared_parts:]) if isinstance(photo, Path) else f"{index:0{digits}d}"
        for index, photo in enumerate(photos)
    ]


def _check_names(names: list[Any]) -> None:
    for index, name in enumerate(names):
        if not isinstance(name, str) or not 0 < len(name) <= limits.NAME_BYTES or not name.strip("./") or "\0" in name:
            raise SplatTrainError(f"Photo {index} has the name {excerpt(name)}. Give it one such as 0001.jpg.")
    for name, count in Counter(names).items():
        if count > 1:
            raise SplatTrainError(f"{count} photos have the name {name}. Give each its own, with names=[...].")


def _lens(camera: Camera, argument: str) -> Lens:
    try:
        if camera.width % 1 != 0 or camera.height % 1 != 0:
            raise ValueError(f"its size is {camera.width}x{camera.height}")
        return Lens.of("PINHOLE", int(camera.width), int(camera.height), [camera.fx, camera.fy, camera.cx, camera.cy])
    except _CONVERSION_ERRORS as error:
        raise SplatTrainError(
            f"{argument} is unusable: {reason(error)}. Give its size, focal lengths and principal point in pixels."
        ) from error


def _rotation(values: ArrayLike, argument: str) -> np.ndarray:
    remedy = "Give the 3x3 rotation from world to camera axes, with x right, y down and z forward."
    rotation = _as_array(values, argument, np.float64)
    if rotation.shape != (3, 3):
        raise SplatTrainError(f"{argument} has shape {list(rotation.shape)}. {remedy}")
    if not (np.abs(rotation) < limits.COORDINATE).all():
        raise SplatTrainError(f"{argument} is not finite. {remedy}")
    if np.abs(rotation @ rotation.T - np.eye(3)).max() > _ROTATION_TOLERANCE:
        raise SplatTrainError(f"{argument} is no rotation: it scales or shears. {remedy}")
    if np.linalg.det(rotation) < 0:
        raise SplatTrainError(f"{argument} is no rotation: it mirrors. {remedy}")
    return np.array(rotation)


def _position(values: ArrayLike, argument: str) -> np.ndarray:
    remedy = "Give the camera's centre in the world, as three numbers."
    position = _as_array(values, argument, np.float64)
    if position.shape != (3,):
        raise SplatTrainError(f"{argument} has shape {list(position.shape)}. {remedy}")
    if not (np.abs(position) < limits.COORDINATE).all():
        raise SplatTrainError(f"{argument} is not finite. {remedy}")
    return np.array(position)


def _posed_photo(camera: object, name: str, argument: str) -> PosedPhoto:
    if not isinstance(camera, Camera):
        raise SplatTrainError(f"{argument} is of type {type(camera).__name__}. Give a splattrain.Camera.")
    lens = _lens(camera, argument)
    return PosedPhoto(
        name=name,
        lens=lens,
        lens_key=lens,
        rotation=_rotation(camera.rotation, f"{argument}.rotation"),
        position=_position(camera.position, f"{argument}.position"),
    )


def _point_colours(values: ArrayLike, count: int) -> np.ndarray:
    colours = _as_array(values, "colours")
    if colours.shape != (count, 3):
        raise SplatTrainError(f"colours has shape {list(colours.shape)}. Give [{count}, 3]: RGB for each point.")
    if colours.dtype.kind in "iu" and ((colours >= 0) & (colours <= _WHITE)).all():
        return colours.astype(np.uint8)
    if colours.dtype.kind == "f" and ((colours >= 0) & (colours <= 1)).all():
        return np.asarray((colours * _WHITE).round(), np.uint8)
    raise SplatTrainError(
        f"colours holds {colours.dtype} values that are out of range. "
        "Give integers from 0 to 255, or floats from 0 to 1."
    )


def _points(values: ArrayLike | None, colours: ArrayLike | None) -> Points:
    if values is None:
        if colours is not None:
            raise SplatTrainError("colours is given without points. Give both, or points alone.")
        return Points()
    positions = _as_array(values, "points", np.float64)
    if positions.ndim != 2 or positions.shape[1] != 3:
        raise SplatTrainError(f"points has shape {list(positions.shape)}. Give [N, 3], or None for no points.")
    if len(positions) > limits.POINTS:
        raise SplatTrainError(f"points has {len(positions)} rows, over the limit of {limits.POINTS}. Thin them out.")
    is_finite = (np.abs(positions) < limits.COORDINATE).all(1)
    if not is_finite.all():
        raise SplatTrainError(f"points[{np.argmin(is_finite)}] is not finite. Leave such points out.")
    if colours is None:
        return Points(np.array(positions), np.full(positions.shape, _GREY, np.uint8))
    return Points(np.array(positions), _point_colours(colours, len(positions)))


def checked_scene(
    cameras: Iterable[Camera],
    photos: Iterable[GivenPhoto],
    points: ArrayLike | None,
    colours: ArrayLike | None,
    names: Iterable[str] | None,
) -> GivenScene:
    camera_list = _as_list(cameras, "cameras")
    photo_list = [_photo(photo, f"photos[{index}]") for index, photo in enumerate(_as_list(photos, "photos"))]
    name_list = _default_names(photo_list) if names is None else _as_list(names, "names")
    for noun, entries in (("camera", camera_list), ("name", name_list)):
        if len(entries) != len(photo_list):
            raise SplatTrainError(
                f"The scene is given {counted(len(entries), noun)} and {counted(len(photo_list), 'photo')}. "
                f"Give one {noun} for each photo."
            )
    if not 2 <= len(photo_list) <= limits.IMAGES:
        raise SplatTrainError(f"The scene is given {counted(len(photo_list), 'photo')}. Give 2 to {limits.IMAGES}.")
    _check_names(name_list)
    name_list = [str(name) for name in name_list]  # NumPy's strings cannot be written as JSON
    posed = [_posed_photo(camera, name_list[index], f"cameras[{index}]") for index, camera in enumerate(camera_list)]
    model = Reconstruction(sorted(posed, key=lambda photo: photo.name), _points(points, colours))
    return GivenScene(model, dict(zip(name_list, photo_list, strict=True)))
