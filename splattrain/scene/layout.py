"""Where in a folder the model and its photos are."""

import os
import re
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from splattrain.errors import SplatTrainError
from splattrain.scene import colmap
from splattrain.scene.model import Report
from splattrain.scene.names import entries, is_photo, photos_under, subfolder

# Where a model may be, best first, and the folders that may hold its photos. An undistorted model
# goes only with its own photos, and so does the distorted one that it was made from.
_PLACES = (
    ("dense/0/sparse", ("dense/0/images",)),
    ("dense/sparse", ("dense/images",)),
    ("sparse", ("images", "input", ".")),
    ("colmap/sparse", ("images", "colmap/images")),
    (".", ("images", "input", ".")),
    ("colmap", ("images", "colmap/images")),
    ("distorted/sparse", ("input", "distorted/images")),
)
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
    matches = (pattern.fullmatch(name) for name in entries(folder.parent))
    found = {int(m[1] or 1): folder.parent / m[0] for m in matches if m and os.path.isdir(folder.parent / m[0])}
    return found | ({1: folder} if os.path.isdir(folder) else {})


def _descend(root: Path, relative: str) -> Path:
    for part in Path(relative).parts:
        root = subfolder(root, part) or root / part
    return root


def _photo_folder(root: Path, choices: tuple[str, ...]) -> Path | None:
    for choice in choices:
        folder = _descend(root, choice)
        if any(map(is_photo, entries(root))) if choice == "." else reductions(folder):
            return folder
    return None


def _photos_for(model: Path) -> Path | None:
    """The photos of a model folder that was named outright."""
    model = Path(os.path.abspath(model))
    for folder in (model.parent, model) if model.name.isdecimal() else (model,):
        for place, choices in sorted(_PLACES, key=lambda entry: -len(Path(entry[0]).parts)):
            parts = Path(place).parts
            if parts and tuple(part.lower() for part in folder.parts[-len(parts) :]) == parts:
                if found := _photo_folder(folder.parents[len(parts) - 1], choices):
                    return found
                if parts[0] in ("dense", "distorted"):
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


def _no_model(path: Path) -> SplatTrainError:
    names = [path.name] if path.is_file() else entries(path)
    suffixes = {os.path.splitext(name)[1].lower() for name in names}
    places = ", ".join(place if place != "." else "the folder itself" for place, _ in _PLACES)
    tried = (
        f"no COLMAP model (cameras and images, .bin or .txt) in {places} or their numbered folders such as sparse/0, "
        "and no transforms.json"
    )
    for suffix in suffixes & _FOREIGN.keys():
        return SplatTrainError(
            f"{path} holds {_FOREIGN[suffix]}, but {tried}. Export a COLMAP model from that program."
        )
    if path.is_file() and not suffixes & VIDEOS:
        return SplatTrainError(
            f"{path} is a file, not a scene. Give the folder that holds sparse/ and images/, unpacked."
        )
    for place, _ in _PLACES:
        for folder in (_descend(path, place), _descend(path, place) / "0"):
            stems = {name.lower()[:-4] for name in entries(folder) if name.lower().endswith((".bin", ".txt"))}
            if stems & {"cameras", "images", "points3d"}:
                missing = " and ".join(f"{stem}.bin (or .txt)" for stem in ("cameras", "images") if stem not in stems)
                return SplatTrainError(f"The COLMAP model in {folder} lacks {missing}. Export or copy the whole model.")
    if suffixes & VIDEOS or list(islice(photos_under(path), 1)):
        return SplatTrainError(
            f"{path} has no camera poses: {tried}. Compute them first with: splattrain prepare PHOTOS_OR_VIDEO -o SCENE"
        )
    return SplatTrainError(f"{path} is not a scene: {tried}. Check the path.")


def _named_model(path: Path, report: Report) -> Layout | None:
    if path.suffix.lower() == ".json" and path.is_file():
        return Layout(path, path.parent)
    if path.is_file() and path.stem.lower() in ("cameras", "images", "points3d"):
        path = path.parent
    model = _largest_model(path, report)
    return Layout(model, _photos_for(model)) if model else None


def find_layout(path: Path, model: Path | None, report: Report) -> Layout:
    if not os.path.exists(path):
        raise SplatTrainError(f"The scene {path} does not exist. Check the path; in Docker, mount it with -v.")
    if path.is_dir() and not os.access(path, os.R_OK | os.X_OK):
        raise SplatTrainError(f"Cannot read the scene {path}: permission denied. Let this user read the folder.")
    if model is not None:
        for candidate in (path / model, path / "sparse" / model, path / "colmap/sparse" / model, model):
            if os.path.exists(candidate) and (layout := _named_model(candidate, report)):
                return Layout(layout.model, layout.photos or _photo_folder(path, ("images",)))
        raise SplatTrainError(
            f"There is no model at {model}, in or beside {path}. Give --model a COLMAP folder or a JSON file."
        )
    without_photos = None
    for place, choices in _PLACES:
        if found := _largest_model(_descend(path, place), report):
            photos = _photos_for(found) if place == "." else _photo_folder(path, choices)
            if photos:
                return Layout(found, photos)
            without_photos = without_photos or Layout(found, None)
    for wanted in _JSON_NAMES:
        for name in (name for name in entries(path) if name.lower() == wanted):
            return Layout(path / name, path)
    if layout := without_photos or (_named_model(path, report) if path.is_file() else None):
        return layout
    raise _no_model(path)
