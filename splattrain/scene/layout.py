"""Where in a folder the model and its photos are."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from splattrain.errors import SplatTrainError
from splattrain.scene import colmap
from splattrain.scene.model import Report
from splattrain.scene.names import entries, is_photo, photos_under, subfolder


class _Place(NamedTuple):
    model: str
    photos: tuple[str, ...]  # the folders that may hold its photos, best first


# Where a model may be, best first. An undistorted model goes only with its own photos, and so does
# the distorted one that it was made from.
_PLACES = (
    _Place("dense/0/sparse", ("dense/0/images",)),
    _Place("dense/sparse", ("dense/images",)),
    _Place("sparse", ("images", "input", ".")),
    _Place("colmap/sparse", ("images", "colmap/images")),
    _Place(".", ("images", "input", ".")),
    _Place("colmap", ("images", "colmap/images")),
    _Place("distorted/sparse", ("input", "distorted/images")),
)
_MODEL_STEMS = frozenset({"cameras", "images", "points3d"})
_JSON_NAMES = ("transforms.json", "transforms_train.json")
_FOREIGN = {
    ".psht": "a Postshot project",
    ".xml": "Metashape XML",
    ".csv": "RealityCapture CSV",
    ".xmp": "RealityCapture XMP",
    ".psx": "a Metashape project",
    ".rcproj": "a RealityCapture project",
}
VIDEOS = frozenset({".mp4", ".mov", ".m4v", ".avi", ".mkv", ".webm", ".mts"})


@dataclass(frozen=True)
class Layout:
    model: Path  # a COLMAP folder, or a JSON file
    photos: Path | None  # the folder that names are relative to; only its reductions may exist


def reductions(folder: Path) -> dict[int, Path]:
    """`images` and its siblings `images_2`, `images_4`, ..., by factor, as far as they exist."""
    pattern = re.compile(re.escape(folder.name) + r"(?:_([1-9]\d?))?", re.IGNORECASE)
    found = {}
    for name in entries(folder.parent):
        match = pattern.fullmatch(name)
        if match and os.path.isdir(folder.parent / name):
            found[int(match[1] or 1)] = folder.parent / name
    if os.path.isdir(folder):  # the exact spelling wins
        found[1] = folder
    return found


def _descend(root: Path, relative: str) -> Path:
    for part in Path(relative).parts:
        root = subfolder(root, part) or root / part
    return root


def _has_photos(root: Path, choice: str) -> bool:
    if choice == ".":
        return any(is_photo(name) for name in entries(root))
    return bool(reductions(_descend(root, choice)))


def _photo_folder(root: Path, choices: tuple[str, ...]) -> Path | None:
    for choice in choices:
        if _has_photos(root, choice):
            return _descend(root, choice)
    return None


def _root_above(folder: Path, place: _Place) -> Path | None:
    """The scene's folder, if the path of `folder` ends in that of the place."""
    parts = Path(place.model).parts
    if parts and tuple(part.lower() for part in folder.parts[-len(parts) :]) == parts:
        return folder.parents[len(parts) - 1]
    return None


def _photos_for(model: Path) -> Path | None:
    """The photos of a model folder that was named outright."""
    model = Path(os.path.abspath(model))
    folders = [model.parent, model] if model.name.isdecimal() else [model]
    deepest_first = sorted(_PLACES, key=lambda place: len(Path(place.model).parts), reverse=True)
    for folder in folders:
        for place in deepest_first:
            root = _root_above(folder, place)
            if root is None:
                continue
            if found := _photo_folder(root, place.photos):
                return found
            if place.model.startswith(("dense/", "distorted/")):  # no other photos fit these
                return None
    return _photo_folder(model, ("images", "input", ".")) or _photo_folder(model.parent, ("images",))


def _largest_model(folder: Path, report: Report) -> Path | None:
    """The folder itself, or its numbered sub-model with the most registered photos."""
    numbered = [folder / name for name in entries(folder) if name.isdecimal()]
    models = {path: files for path in (folder, *numbered) if (files := colmap.model_files(path))}
    if len(models) < 2:
        return next(iter(models), None)
    sizes = {path: len(colmap.read_photos(files, Report())) for path, files in models.items()}
    best = max(sizes, key=sizes.__getitem__)
    others = ", ".join(f"{path} ({size} photos)" for path, size in sizes.items() if path != best)
    report.notes.append(f"Using the largest model, {best} ({sizes[best]} photos); --model chooses another: {others}")
    return best


def _partial_model(path: Path) -> SplatTrainError | None:
    for place in _PLACES:
        top = _descend(path, place.model)
        for folder in (top, top / "0"):
            names = [name.lower() for name in entries(folder)]
            stems = {name.rpartition(".")[0] for name in names if name.endswith((".bin", ".txt"))}
            if stems & _MODEL_STEMS:
                missing = " and ".join(f"{stem}.bin (or .txt)" for stem in ("cameras", "images") if stem not in stems)
                return SplatTrainError(f"The COLMAP model in {folder} lacks {missing}. Export or copy the whole model.")
    return None


def _no_model(path: Path) -> SplatTrainError:
    names = [path.name] if path.is_file() else entries(path)
    suffixes = {os.path.splitext(name)[1].lower() for name in names}
    places = ", ".join("the folder itself" if place.model == "." else place.model for place in _PLACES)
    tried = (
        f"no COLMAP model (cameras and images, .bin or .txt) in {places} or their numbered folders such as sparse/0, "
        "and no transforms.json"
    )
    foreign = [kind for suffix, kind in _FOREIGN.items() if suffix in suffixes]
    if foreign:
        return SplatTrainError(f"{path} holds {foreign[0]}, but {tried}. Export a COLMAP model from that program.")
    if path.is_file() and not suffixes & VIDEOS:
        return SplatTrainError(
            f"{path} is a file, not a scene. Give the folder that holds sparse/ and images/, unpacked."
        )
    if error := _partial_model(path):
        return error
    if suffixes & VIDEOS or any(photos_under(path)):
        return SplatTrainError(
            f"{path} has no camera poses: {tried}. Compute them first with: splattrain prepare PHOTOS_OR_VIDEO -o SCENE"
        )
    return SplatTrainError(f"{path} is not a scene: {tried}. Check the path.")


def _named_model(path: Path, report: Report) -> Layout | None:
    if path.suffix.lower() == ".json" and path.is_file():
        return Layout(path, path.parent)
    if path.is_file() and path.stem.lower() in _MODEL_STEMS:
        path = path.parent
    model = _largest_model(path, report)
    return Layout(model, _photos_for(model)) if model else None


def _chosen_layout(path: Path, model: Path, report: Report) -> Layout:
    """The layout for `--model`."""
    for candidate in (path / model, path / "sparse" / model, path / "colmap/sparse" / model, model):
        if not os.path.exists(candidate):
            continue
        if layout := _named_model(candidate, report):
            return Layout(layout.model, layout.photos or _photo_folder(path, ("images",)))
    raise SplatTrainError(
        f"There is no model at {model}, in or beside {path}. Give --model a COLMAP folder or a JSON file."
    )


def _json_model(folder: Path) -> Path | None:
    for wanted in _JSON_NAMES:
        for name in entries(folder):
            if name.lower() == wanted:
                return folder / name
    return None


def find_layout(path: Path, model: Path | None, report: Report) -> Layout:
    if not os.path.exists(path):
        raise SplatTrainError(f"The scene {path} does not exist. Check the path; in Docker, mount it with -v.")
    if path.is_dir() and not os.access(path, os.R_OK | os.X_OK):
        raise SplatTrainError(f"Cannot read the scene {path}: permission denied. Let this user read the folder.")
    if model is not None:
        return _chosen_layout(path, model, report)
    without_photos = None  # the best COLMAP model whose photos were not found
    for place in _PLACES:
        found = _largest_model(_descend(path, place.model), report)
        if found is None:
            continue
        photos = _photos_for(found) if place.model == "." else _photo_folder(path, place.photos)
        if photos:
            return Layout(found, photos)
        without_photos = without_photos or Layout(found, None)
    if json_model := _json_model(path):
        return Layout(json_model, path)
    if without_photos:
        return without_photos
    if path.is_file() and (layout := _named_model(path, report)):
        return layout
    raise _no_model(path)
