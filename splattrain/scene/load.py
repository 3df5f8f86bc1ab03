"""From a path to a `Scene`."""

import os
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from splattrain.scene.archive import is_archive, unpacked
from splattrain.scene.gps import Fix, read_fix
from splattrain.scene.layout import Layout, find_layout, innermost_scene
from splattrain.scene.model import Points, Reconstruction, Report, View
from splattrain.scene.names import as_posix
from splattrain.scene.photos.masks import MaskFinder
from splattrain.scene.photos.photo_files import UnreadablePhotoError, read_header
from splattrain.scene.photos.photo_finder import PhotoFinder
from splattrain.scene.photos.sizing import requested_factor
from splattrain.scene.photos.sources import Sources, find_sources
from splattrain.scene.readers import colmap
from splattrain.scene.readers.apps.common import Export
from splattrain.scene.readers.apps.registry import read_export
from splattrain.scene.readers.faults import FEWEST_PHOTOS
from splattrain.scene.readers.transforms import read_transforms
from splattrain.scene.scene import Location, Scene, assemble
from splattrain.scene.views import make_views
from splattrain.scene.world_file import FILE_NAME as WORLD_FILE
from splattrain.scene.world_file import read_world
from splattrain.settings.config import Config
from splattrain.support import limits
from splattrain.support.errors import SplatTrainError
from splattrain.support.text import counted, first_few

_MOSTLY_REGISTERED = 0.75  # a model with a smaller share of its folder's photos gets a warning


def _photo_finder(path: Path, layout: Layout, config: Config) -> PhotoFinder:
    chosen = None
    if config.images is not None:
        places = (path / config.images, (layout.photos or layout.model).parent / config.images, config.images)
        chosen = next((place for place in places if os.path.isdir(place)), None)
        if chosen is None:
            raise SplatTrainError(
                f"There is no folder {config.images}, in or beside {path}. Give --images the folder of photos."
            )
    folder = layout.photos or chosen
    if folder is None:
        raise SplatTrainError(
            f"The model {layout.model} has no images folder beside it. Name the folder of photos with --images."
        )
    return PhotoFinder(folder, layout.has_folder_in_names, chosen, layout.project)


def _read_model(layout: Layout, finder: PhotoFinder, config: Config, report: Report) -> Reconstruction:
    def size_of(name: str) -> tuple[int, int] | None:
        file = finder.find(name, requested_factor(config))
        if file is None:
            return None
        try:
            header = read_header(file.path)
        except UnreadablePhotoError:
            return None
        return header.width * file.reduced_by, header.height * file.reduced_by

    def gps_of(name: str) -> Fix | None:
        file = finder.find(name, factor=1)
        return read_fix(file.path) if file else None

    if layout.app:
        model = read_export(layout.app, Export(layout.model, finder.folder, size_of, finder.names_for, gps_of, report))
    elif files := colmap.model_files(layout.model):
        model = colmap.read_colmap(files, report)
    else:
        model = read_transforms(layout.model, size_of, report)
    if (layout.model / WORLD_FILE).is_file():
        report.files.add(layout.model / WORLD_FILE)
    points = model.points
    finite = (np.abs(points.positions) < limits.COORDINATE).all(1)
    if not finite.all():
        report.warnings.append(f"Dropped {np.count_nonzero(~finite)} points that are not finite")
        points = Points(points.positions[finite], points.colours[finite])
    return replace(model, photos=sorted(model.photos, key=lambda photo: photo.name), points=points)


def _note_unlisted(layout: Layout, folder: Path, listed: int, report: Report) -> None:
    """Photos that the model names, but gives no usable pose, have been told of already."""
    told_of = [*report.unposed, *(name for name, _ in report.skipped)]
    stems = {stem for name in told_of for stem in (as_posix(name).name, as_posix(name).stem)}
    report.unlisted = [name for name in report.unlisted if as_posix(name).stem not in stems]
    if not report.unlisted:
        return
    report.notes.append(f"No pose is given for {counted(len(report.unlisted), 'photo')}: {first_few(report.unlisted)}")
    files = listed + len(report.unlisted)
    has_only_photos = folder not in (layout.model, layout.model.parent) and not layout.has_folder_in_names
    if has_only_photos and listed < _MOSTLY_REGISTERED * files:
        report.warnings.append(f"Only {listed} of the {files} photos in {folder} are registered in the model")


def _describe(layout: Layout, model: Reconstruction, sources: Sources, listed: int, report: Report) -> None:
    origin = f", from {layout.app.name}" if layout.app else ""
    places = [f"Model: {layout.model}{origin}", *(f"Images: {folder}" for folder in sources.folders)]
    report.notes = places + report.notes
    if earth := model.world.earth:
        report.notes.append(f"The model is placed on earth, about {earth.latitude:.6f}, {earth.longitude:.6f}")
    if report.skipped:
        names = first_few([f"{name} ({why})" for name, why in report.skipped])
        report.warnings.append(f"Skipped {len(report.skipped)} of {listed} photos: {names}")
    if sources.folders:
        _note_unlisted(layout, next(iter(sources.folders)), listed, report)


def _root(path: Path, layout: Layout) -> Path:
    """The folder that holds the folders of masks and depth maps."""
    if layout.photos == path and path.is_dir():
        return path
    if layout.app and layout.photos:
        holds_model = layout.model.absolute().is_relative_to(layout.photos.absolute())
        return layout.photos if holds_model else layout.photos.parent
    if layout.model.is_file():
        return layout.model.parent
    return (layout.photos or path).parent


def _check_enough_photos(views: list[View], listed: int, layout: Layout, config: Config, report: Report) -> None:
    if len({view.name for view in views}) < FEWEST_PHOTOS:
        cause = "; ".join(report.warnings) or f"it registers {listed}"
        raise SplatTrainError(
            f"{layout.model} has fewer than two usable photos ({cause}). "
            f"Check the photos in {config.images or layout.photos}, or name their folder with --images."
        )


def load_scene(path: str | os.PathLike[str], config: Config | None = None) -> Scene:
    """Read a scene from a folder, a file of cameras or a zip. `config` gives the size, masks and held-out photos."""
    return read_scene(Path(path), config or Config())


def read_scene(path: Path, config: Config) -> Scene:
    if not is_archive(path):
        return _read_unpacked(path, config)
    folder = unpacked(path)

    def as_in_archive(text: str) -> str:
        return text.replace(str(folder), str(path))

    try:
        scene = _read_unpacked(innermost_scene(folder), config)
    except SplatTrainError as error:
        raise SplatTrainError(as_in_archive(str(error))) from error
    scene.report.notes = [as_in_archive(note) for note in scene.report.notes]
    scene.report.warnings = [as_in_archive(warning) for warning in scene.report.warnings]
    return replace(scene, path=path, warnings=list(scene.report.warnings), reload=partial(read_scene, path))


def _read_unpacked(path: Path, config: Config) -> Scene:
    report = Report()
    layout = find_layout(path, config.model, report)
    finder = _photo_finder(path, layout, config)
    model = _read_model(layout, finder, config, report)
    photos = model.photos
    root = _root(path, layout)
    masks = None if config.no_masks else MaskFinder(root, config.masks, [photo.name for photo in photos])
    listed = len(photos) + len(report.skipped)
    sources = find_sources(photos, finder, masks, config, report)
    views = make_views(photos, sources, config, str(path), report)
    _describe(layout, model, sources, listed, report)
    _check_enough_photos(views, listed, layout, config, report)
    location = Location(path=path, model_path=layout.model, root=root, world=read_world(layout.model))
    return assemble(model, sources, views, location, config, report, reload=partial(read_scene, path))
