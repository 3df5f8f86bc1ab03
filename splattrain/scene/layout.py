"""Where in a folder the model and its photos are."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from splattrain.scene.model import Report
from splattrain.scene.names import (
    VIDEOS,
    entries,
    is_photo,
    matching,
    matching_or_itself,
    reductions,
    subfolder,
)
from splattrain.scene.readers import colmap
from splattrain.scene.readers.apps.common import App, mentions
from splattrain.scene.readers.apps.registry import APPS, find_exports
from splattrain.scene.search import search
from splattrain.support.errors import SplatTrainError
from splattrain.support.text import first_few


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
_PHOTO_FOLDERS = ("images", "input", "photos", "rgb", ".")
_POSE_ENDINGS = (".csv", ".xml", ".json", ".sfm")  # of files that may have been meant to give the poses
_LEVELS_ABOVE = 3  # from an app's file up to the folder of its project
_AS_COLMAP = "Export a COLMAP model from that program"
# What is recognised but not read: its pattern, what it is, and the remedy.
_FOREIGN = (
    ("*.psht", "a Postshot project", _AS_COLMAP),
    ("*.ps[xz]", "a Metashape project", "Use its Export Cameras, as XML or as a COLMAP model"),
    ("*.r[cs]proj", "a RealityScan project", "Export its registration, as internal/external parameters or for COLMAP"),
    ("sfm_data.bin", "OpenMVG's binary file", "Convert it to JSON with openMVG_main_ConvertSfM_DataFormat"),
    ("sfm.abc", "Meshroom's Alembic file", "Give the cameras.sfm that Meshroom writes beside it"),
    ("*.mg", "a Meshroom project", "Give the cameras.sfm of its StructureFromMotion node"),
    ("*.nvm", "a VisualSfM model", _AS_COLMAP),
    ("bundle*.out", "a Bundler model", _AS_COLMAP),
    ("*.p4[dm]", "a Pix4D project", "Run splattrain prepare on its photos"),
    ("odometry.csv", "a Stray Scanner recording", "Run splattrain prepare on its rgb.mp4"),
    ("*.xmp", "RealityScan's XMP files", "Export its registration, as internal/external parameters or for COLMAP"),
)


@dataclass(frozen=True)
class Layout:
    model: Path  # a COLMAP folder, a transforms.json, or an app's file
    photos: Path | None  # the folder that names are relative to; only its reductions may exist
    app: App | None = None

    @property
    def project(self) -> Path | None:
        """Where else its photos may be, for an app that lists them from any folder."""
        if self.app is None or self.app.photo_folders or self.photos is None:
            return None
        return Path(os.path.commonpath([os.path.abspath(self.model.parent), os.path.abspath(self.photos)]))

    @property
    def has_folder_in_names(self) -> bool:
        return self.app is None and self.model.is_file()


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


def _colmap_models(folder: Path) -> dict[Path, dict[str, Path]]:
    """The files of the model in the folder itself, and of those in its numbered folders."""
    numbered = [folder / name for name in entries(folder) if name.isdecimal()]
    return {path: files for path in (folder, *numbered) if (files := colmap.model_files(path))}


def _largest_model(folder: Path, report: Report) -> Path | None:
    """The folder itself, or its numbered sub-model with the most registered photos."""
    models = _colmap_models(folder)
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


def _is_foreign(file: Path) -> bool:
    """Photo editors write XMP files too."""
    try:
        return file.suffix.lower() != ".xmp" or mentions("xcr:")(file)
    except OSError:
        return False


def _no_model(path: Path) -> SplatTrainError:
    names = [path.name] if path.is_file() else entries(path)
    suffixes = {os.path.splitext(name)[1].lower() for name in names}
    places = ", ".join("the folder itself" if place.model == "." else place.model for place in _PLACES)
    tried = (
        f"no COLMAP model (cameras and images, .bin or .txt) in {places} or their numbered folders such as sparse/0, "
        f"no transforms.json, and no export of {', '.join(app.name for app in APPS)}"
    )
    for pattern, kind, remedy in _FOREIGN:
        files = matching_or_itself(path, pattern)
        if files and _is_foreign(files[0]):
            return SplatTrainError(f"{path} holds {kind}, which splattrain does not read. {remedy}.")
    if path.is_file() and not suffixes & VIDEOS:
        return SplatTrainError(
            f"{path} is a file, not a scene. Give the folder that holds the poses and the photos, or a .zip of it."
        )
    if error := _partial_model(path):
        return error
    if inner := [name for name in entries(path) if (path / name).is_dir() and _has_model(path / name)]:
        return SplatTrainError(f"{path} is not a scene itself, but holds some: {first_few(inner)}. Give one of them.")
    if unread := [name for name in names if name.lower().endswith(_POSE_ENDINGS)]:
        tried += f". {first_few(unread)} is not laid out as any of those"
    if suffixes & VIDEOS or search(path).photos:
        return SplatTrainError(
            f"{path} has no camera poses: {tried}. Compute them first with: splattrain prepare PHOTOS_OR_VIDEO -o SCENE"
        )
    return SplatTrainError(f"{path} is not a scene: {tried}. Check the path.")


def _photos_of_export(app: App, file: Path) -> Path:
    """Failing all else the file's own folder, since the file may give whole paths."""
    if app.photo_folders:
        folders = app.photo_folders(file)
        return next((folder for folder in folders if folder.is_dir()), folders[0])
    if found := _photo_folder(file.parent, _PHOTO_FOLDERS[:-1]):
        return found
    projects = [
        project
        for project in Path(os.path.abspath(file)).parents[1 : 1 + _LEVELS_ABOVE]
        if any(file.samefile(each) for place in app.places for each in matching(project, place))
    ]
    for project in projects:
        if found := _photo_folder(project, _PHOTO_FOLDERS):
            return found
    for project in (file.parent, *projects):
        if search(project).photos:
            return project
    return file.parent


def _app_layout(path: Path, report: Report) -> Layout | None:
    exports = find_exports(path)
    if not exports:
        return None
    app, file = exports[0]
    photos = _photos_of_export(app, file)
    usual = [name for name in entries(photos.parent) if name.lower() in _PHOTO_FOLDERS]
    if photos.name in usual and len(usual) > 1:
        usual.remove(photos.name)
        report.notes.append(f"Photos are taken from {photos} first; --images chooses another: {first_few(usual)}")
    return Layout(file, photos, app)


def _named_model(path: Path, report: Report) -> Layout | None:
    if path.is_file() and (layout := _app_layout(path, report)):
        return layout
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
            return replace(layout, photos=layout.photos or _photo_folder(path, ("images",)))
    raise SplatTrainError(
        f"There is no model at {model}, in or beside {path}. Give --model a COLMAP folder or a file of cameras."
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
    layout = _best_layout(path, report)
    if path.is_dir():
        _note_other_models(path, layout, report)
    return layout


def _models_in(folder: Path) -> Iterator[Path]:
    """Of every kind. Numbered COLMAP models count as the folder that holds them."""
    for place in _PLACES:
        top = _descend(folder, place.model)
        if _colmap_models(top):
            yield top
    split_files = {f"transforms_{split}.json" for split in ("val", "test")}
    yield from (file for file in matching(folder, "transforms*.json") if file.name.lower() not in split_files)
    yield from (file for _, file in find_exports(folder))


def _has_model(folder: Path) -> bool:
    return next(_models_in(folder), None) is not None


def _note_other_models(path: Path, layout: Layout, report: Report) -> None:
    own = {layout.model, layout.model.parent} if layout.model.name.isdecimal() else {layout.model}
    if others := [model.relative_to(path).as_posix() for model in _models_in(path) if model not in own]:
        report.notes.append(f"{path} has other models too, which --model chooses: {first_few(others)}")
    files = colmap.model_files(layout.model)
    if files and files["images"].suffix.lower() == ".bin" and matching(layout.model, "images.txt"):
        report.notes.append(f"{layout.model} has a text model too; the binary one is used")


def _best_layout(path: Path, report: Report) -> Layout:
    without_photos = None  # the best COLMAP model whose photos are not in their usual place
    for place in _PLACES:
        found = _largest_model(_descend(path, place.model), report)
        if found is None:
            continue
        photos = _photos_for(found) if place.model == "." else _photo_folder(path, place.photos)
        if photos:
            return Layout(found, photos)
        # The photos may be in folders of any name, unless only its own will do.
        may_be_anywhere = not place.model.startswith(("dense/", "distorted/")) and search(path).photos
        without_photos = without_photos or Layout(found, path if may_be_anywhere else None)
    if json_model := _json_model(path):
        return Layout(json_model, path)
    if layout := _app_layout(path, report) or without_photos:
        return layout
    if path.is_file() and (layout := _named_model(path, report)):
        return layout
    raise _no_model(path)


def innermost_scene(folder: Path) -> Path:
    """An archive often wraps its scene in a folder or two."""
    inner = [folder / name for name in entries(folder) if not name.startswith(".") and (folder / name).is_dir()]
    return folder if len(inner) != 1 or _has_model(folder) else innermost_scene(inner[0])
