"""From a path to a `Scene`."""

import os
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np

from splattrain.config import Config
from splattrain.errors import SplatTrainError
from splattrain.scene import colmap, extent
from splattrain.scene.layout import Layout, find_layout
from splattrain.scene.lenses import Lens
from splattrain.scene.masks import MaskFinder
from splattrain.scene.model import Points, Posed, Report, Scene, Source, View
from splattrain.scene.names import photos_under
from splattrain.scene.photo_files import (
    PhotoFinder,
    UnreadablePhotoError,
    choose_orientation,
    read_header,
    requested_factor,
    training_size,
)
from splattrain.scene.split import held_out_names
from splattrain.scene.transforms import read_transforms
from splattrain.scene.warp import plan_views, share_lost
from splattrain.text import first_few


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
    return PhotoFinder(folder, requested_factor(config), layout.model.is_file(), chosen)


def _read_model(layout: Layout, finder: PhotoFinder, report: Report) -> tuple[list[Posed], Points]:
    def size_of(name: str) -> tuple[int, int] | None:
        try:
            header = read_header(found[0]) if (found := finder.find(name)) else None
        except UnreadablePhotoError:
            return None
        return (header.width * found[1], header.height * found[1]) if header and found else None

    if files := colmap.model_files(layout.model):
        photos, points = colmap.read_photos(files, report), colmap.read_points(files, report)
    else:
        photos, points = read_transforms(layout.model, size_of, report)
    finite = (np.abs(points.positions) < 1e15).all(1)
    if not finite.all():
        report.warnings.append(f"Dropped {np.count_nonzero(~finite)} points that are not finite")
        points = Points(points.positions[finite], points.colours[finite])
    return sorted(photos, key=lambda photo: photo.name), points


def _sources(
    photos: list[Posed], finder: PhotoFinder, masks: MaskFinder | None, config: Config, report: Report
) -> dict[Posed, Source]:
    finder.inexact.clear()
    files = {photo: finder.find(photo.name) for photo in photos}
    claims, guessed = Counter(found[0] for found in files.values() if found), dict(finder.inexact)
    sources = {}
    for photo, found in files.items():
        try:
            if found is None or (claims[found[0]] > 1 and photo.name in guessed):  # never another photo's file
                raise UnreadablePhotoError("missing")
            header = read_header(found[0])
        except UnreadablePhotoError as error:
            report.skipped.append((photo.name, str(error)))
            continue
        turn = choose_orientation(found[0], header, photo.lens, config.exif)
        upright = (header.height, header.width) if turn >= 5 else (header.width, header.height)
        mask, reverse = masks.find(photo, found[0]) if masks else (None, False)
        sources[photo] = Source(
            found[0], training_size(*upright, found[1], config), turn, config.alpha_mode,
            mask, config.mask_mode, reverse != config.invert_masks,
        )  # fmt: skip
    for name, path in finder.inexact[:1]:
        report.notes.append(f"{len(guessed)} photos are stored under another spelling, such as {name} as {path.name}")
    if turned := sum(source.orientation != 1 for source in sources.values()):
        report.notes.append(f"Applied the EXIF orientation of {turned} photos")
    return sources


def _describe(layout: Layout, finder: PhotoFinder, listed: int, config: Config, report: Report) -> None:
    report.notes[:0] = [f"Model: {layout.model}", *(f"Images: {folder}" for folder in finder.used)]
    if (factor := max(finder.used.values(), default=1)) > requested_factor(config):
        report.notes.append(f"Only photos at 1/{factor} size exist, so that size is used")
    if report.skipped:
        names = first_few([f"{name} ({why})" for name, why in report.skipped])
        report.warnings.append(f"Skipped {len(report.skipped)} of {listed} photos: {names}")
    for folder in list(finder.used)[:1] if layout.model.is_dir() and layout.model not in finder.used else []:
        if (files := sum(1 for _ in photos_under(folder))) * 0.75 > listed:
            report.warnings.append(f"Only {listed} of the {files} photos in {folder} are registered in the model")


def _views(sources: dict[Posed, Source], held_out: set[str], report: Report) -> list[View]:
    views, described = [], set()
    for photo, source in sources.items():
        lens = photo.lens.resized(*source.size)
        for warp in plan_views(lens):
            camera = warp.camera(photo.rotation, photo.position)
            views.append(View(photo.name, camera, photo.name in held_out, source, None if lens.is_pinhole else warp))
        if not plan_views(lens):
            report.skipped.append((photo.name, "its lens parameters leave no pixel in view"))
        if not lens.is_pinhole and lens.model not in described:
            described.add(lens.model)
            report.notes.append(_lens_note(lens))
    return views


def _lens_note(lens: Lens) -> str:
    if not lens.is_wide:
        return f"Undistorting {lens.model} photos"
    beyond = "" if lens.model == "EQUIRECTANGULAR" else ", as is anything past 180 degrees"
    count = len(plan_views(lens))
    return (
        f"Resampling each {lens.model} photo to {count} pinhole view{'s' * (count != 1)}; "
        f"{share_lost(lens):.0%} of its field is lost{beyond}"
    )


def _landmarks(photos: list[Posed]) -> np.ndarray:
    return np.array([[*photos[i].position, *photos[i].rotation[2]] for i in extent.spaced(len(photos), 32)])


def load_scene(path: str | os.PathLike[str], config: Config | None = None) -> Scene:
    """Read a COLMAP or transforms.json scene. `config` gives the size, masks and held-out photos."""
    path, config, report = Path(path), config or Config(), Report()
    layout = find_layout(path, config.model, report)
    finder = _photo_finder(path, layout, config)
    photos, points = _read_model(layout, finder, report)
    beside = layout.model.parent if layout.model.is_file() else (layout.photos or path).parent
    roots = [path] if layout.photos == path and path.is_dir() else [beside]
    masks = None if config.no_masks else MaskFinder(roots, config.masks, photos)
    sources = _sources(photos, finder, masks, config, report)
    if masks:
        masks.summarise(report)
    held_out, unused = held_out_names(list(sources), config, path)
    views = _views({photo: source for photo, source in sources.items() if photo.name not in unused}, held_out, report)
    _describe(layout, finder, len(photos), config, report)
    if len({view.name for view in views}) < 2:
        cause = "; ".join(report.warnings) or f"it registers {len(photos)}"
        raise SplatTrainError(
            f"{layout.model} has fewer than two usable photos ({cause}). "
            f"Check the photos in {config.images or layout.photos}, or name their folder with --images."
        )
    if all(view.held_out for view in views):
        raise SplatTrainError(
            f"Every photo of {layout.model} is held out, so none is left to train on. Hold out fewer."
        )

    cameras = [view.camera for view in views]
    distance = extent.viewing_distance(cameras, points.positions) or extent.focus_distance(cameras)
    size = extent.scene_extent(cameras, distance)
    offset = extent.georeference_offset(cameras, size)
    if offset.any():
        report.notes.append(f"Georeferenced coordinates: the origin is moved to {' '.join(map(str, offset))}")
        points = Points(points.positions - offset, points.colours)
    near = min(0.01, 0.01 * distance)
    views = [replace(v, camera=replace(v.camera, position=v.camera.position - offset, near=near)) for v in views]
    return Scene(path, views, offset, points, size, config, report, _landmarks(photos))
