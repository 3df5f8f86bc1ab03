"""Depth maps: which file is a photo's, and its values on the pixels of a view."""

import os
from collections import Counter
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np
from PIL import Image

from splattrain.geometry.camera import Camera, shrunk
from splattrain.scene.model import View
from splattrain.scene.names import as_posix, folded, subfolder
from splattrain.scene.orientation import oriented, oriented_size, same_shape
from splattrain.scene.photos.photo_files import UnreadablePhotoError, read_stored_pixels
from splattrain.scene.warp import source_pixels
from splattrain.support import limits
from splattrain.support.errors import SplatTrainError, reason

_FOLDERS = ("depths", "depth")
_ENDINGS = (".npy", ".exr", ".tif", ".tiff", ".png", ".pgm", ".pfm", ".jpg", ".jpeg")  # the most exact first
_EXR_CHANNELS = ("Z", "Y", "R")
_SHORTER_SIDE = 192  # at which a map is kept: that of an iPhone's LiDAR


class DepthMap(NamedTuple):
    camera: Camera  # the view's, at the map's size
    values: np.ndarray  # float32 [H, W], as stored; NaN where there is none
    bits: int | None  # of a file of whole numbers


def _files_by_stem(folder: Path) -> dict[str, Path]:
    """By their folded paths within the folder, without the ending."""
    files = [Path(root, name) for root, _, names in os.walk(folder) for name in names if not name.startswith(".")]
    usable = sorted(file for file in files if file.suffix.lower() in _ENDINGS)
    usable.sort(key=lambda file: _ENDINGS.index(file.suffix.lower()), reverse=True)
    return {folded(file.relative_to(folder).with_suffix("").as_posix()): file for file in usable}


def _in_folder(folder: Path, views: list[View]) -> dict[str, Path]:
    files = _files_by_stem(folder)
    names = {view.name: as_posix(view.name) for view in views}
    stored_in = {view.name: view.source.path.parent.parts for view in views if view.source.path}
    photos_by_stem = Counter(folded(name.stem) for name in names.values())
    found = {}
    for text, name in names.items():
        parents = [name.parent, PurePosixPath(*name.parent.parts[1:])] if name.parts[0] == "images" else [name.parent]
        if photos_by_stem[folded(name.stem)] == 1:  # a flat folder cannot tell cam0/1.jpg from cam1/1.jpg
            folders = stored_in.get(text, ())  # a name need not give the subfolder that its photo is in
            parents += [PurePosixPath(*folders[start:]) for start in range(len(folders) + 1)]
        stems = (name.name, name.stem, f"{name.stem}_depth")
        keys = [folded(str(parent / stem)) for parent in parents for stem in stems]
        if matches := [files[key] for key in keys if key in files]:
            found[text] = matches[0]
    return found


def find_depth_files(views: list[View], root: Path | None, chosen: Path | None) -> dict[str, Path]:
    """By photo name. They come from the `chosen` folder, else from the model, else from a folder in `root`."""
    if chosen is None:
        stated = {view.name: view.source.depth for view in views if view.source.depth is not None}
        folders = [folder for name in _FOLDERS if root and (folder := subfolder(root, name))]
        return stated or (_in_folder(folders[0], views) if folders else {})
    folders = [folder for folder in ((root or Path()) / chosen, chosen) if os.path.isdir(folder)]
    if not folders:
        raise SplatTrainError(f"There is no folder {chosen}, in the scene or here. Give --depths a folder of maps.")
    found = _in_folder(folders[0], views)
    if not found:
        raise SplatTrainError(
            f"No depth map in {folders[0]} matches a photo. "
            "Name the map of a/1.jpg a/1.png, a/1.npy or a/1.tif, with or without the .jpg."
        )
    return found


def _exr_values(path: Path) -> np.ndarray:
    """The channel that is named for depth, or else the first. Record3D writes red alone."""
    import OpenEXR

    try:
        with OpenEXR.File(str(path), header_only=True) as file:
            first, last = file.header()["dataWindow"]
            if np.prod(np.subtract(last, first, dtype=float) + 1) > limits.IMAGE_PIXELS:
                raise ValueError("it is over the limit of an image's size")
        with OpenEXR.File(str(path), separate_channels=True) as file:
            channels = file.channels()
            name = next(name for name in (*_EXR_CHANNELS, *channels) if name in channels)
            return np.array(channels[name].pixels, np.float32)
    except Exception as error:  # OpenEXR raises all kinds
        raise UnreadablePhotoError(reason(error)) from error


def _stored_values(path: Path) -> np.ndarray:
    if path.suffix.lower() == ".exr":
        return _exr_values(path)
    if path.suffix.lower() != ".npy":
        image, _ = read_stored_pixels(path)
        return np.asarray(image.convert("RGB") if image.mode in ("P", "LA", "RGBA") else image)
    try:
        return np.squeeze(np.lib.format.open_memmap(path, mode="r"))
    except Exception as error:  # NumPy's header parser raises all kinds
        raise UnreadablePhotoError(reason(error)) from error


def _single_plane(values: np.ndarray) -> np.ndarray:
    if values.ndim == 3 and values.shape[2] == 3:
        if (values != values[..., :1]).any():
            raise UnreadablePhotoError("it is a coloured picture, and depth must be one grey or float channel")
        values = values[..., 0]
    if values.ndim != 2 or values.dtype.kind not in "fiu" or not 0 < values.size <= limits.IMAGE_PIXELS:
        raise UnreadablePhotoError("it is not one plane of numbers")
    return values


def _oriented_like_photo(values: np.ndarray, view: View) -> np.ndarray:
    """A map may be stored like its photo, or as viewers show the photo. Networks also stretch it to a square."""
    image = Image.fromarray(np.ascontiguousarray(values, np.float32))
    source = view.source
    size = oriented_size(image.size, source.orientation)
    if same_shape(size[::-1], source.size) and not same_shape(size, source.size):
        if image.size == size:
            raise UnreadablePhotoError("it is a quarter turn from its photo")
        return np.asarray(image)
    return np.asarray(oriented(image, source.orientation))


def _places_in_photo(view: View, camera: Camera) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each pixel of `camera`: x and y in the photo, from 0 to 1, and whether it is in the photo."""
    if view.warp is None:
        rows, columns = np.indices((camera.height, camera.width)) + 0.5
        return columns / camera.width, rows / camera.height, np.ones(rows.shape, bool)
    intrinsics = {name: getattr(camera, name) for name in ("width", "height", "fx", "fy", "cx", "cy")}
    x, y, is_inside = source_pixels(replace(view.warp, **intrinsics))
    lens = view.warp.lens
    return np.where(is_inside, x / lens.width, 0), np.where(is_inside, y / lens.height, 0), is_inside


def read_depth_map(path: Path, view: View) -> DepthMap:
    """Raises UnreadablePhotoError."""
    if not view.is_whole_photo:
        raise UnreadablePhotoError("its photo is too wide for one pinhole view")
    stored = _single_plane(_stored_values(path))
    values = _oriented_like_photo(stored, view)
    if path == view.source.depth and view.source.confidence:
        confidence = _oriented_like_photo(_single_plane(_stored_values(view.source.confidence)), view)
        if confidence.shape == values.shape:
            values = np.where(confidence > 0, values, 0)
    full = view.camera
    factor = max(1, min(full.width, full.height) / min(_SHORTER_SIDE, *values.shape))
    camera = full.resized(*shrunk(full.width, full.height, factor))
    x, y, is_inside = _places_in_photo(view, camera)
    # The nearest value, since a mean across an edge is a depth at which there is nothing.
    sampled = values[(y * values.shape[0]).astype(int), (x * values.shape[1]).astype(int)]
    has_value = is_inside & np.isfinite(sampled) & (sampled > 0)
    bits = None if stored.dtype.kind == "f" else 8 * stored.dtype.itemsize
    return DepthMap(camera, np.where(has_value, sampled, np.float32("nan")), bits)
