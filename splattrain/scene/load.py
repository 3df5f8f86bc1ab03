"""From a path to a `Scene`."""

import os
from collections.abc import Hashable
from dataclasses import replace
from pathlib import Path

import numpy as np

from splattrain.geometry import extent
from splattrain.geometry.camera import near_plane
from splattrain.scene.archive import is_archive, unpacked
from splattrain.scene.layout import Layout, find_layout, innermost_scene
from splattrain.scene.lenses import Lens
from splattrain.scene.model import Points, PosedPhoto, Reconstruction, Report, Source, View
from splattrain.scene.names import photos_under
from splattrain.scene.photos.masks import MaskFinder
from splattrain.scene.photos.photo_files import UnreadablePhotoError, read_header
from splattrain.scene.photos.photo_finder import PhotoFinder
from splattrain.scene.photos.sizing import requested_factor
from splattrain.scene.photos.sources import Sources, find_sources
from splattrain.scene.readers import colmap
from splattrain.scene.readers.apps.common import Export
from splattrain.scene.readers.apps.registry import read_export
from splattrain.scene.readers.transforms import read_transforms
from splattrain.scene.scene import Scene
from splattrain.scene.split import held_out_names
from splattrain.scene.warp import plan_views, share_lost
from splattrain.scene.world_file import FILE_NAME as WORLD_FILE
from splattrain.scene.world_file import read_world
from splattrain.settings.config import SIZE_SETTINGS, Config, size_cap, values_of
from splattrain.support import limits
from splattrain.support.errors import SplatTrainError
from splattrain.support.sampling import spaced
from splattrain.support.text import counted, first_few

_MOSTLY_REGISTERED = 0.75  # a model with a smaller share of its folder's photos gets a warning
_FINGERPRINT_POSES = 32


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
    return PhotoFinder(folder, layout.has_folder_in_names, chosen)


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

    if layout.app:
        model = read_export(layout.app, Export(layout.model, finder.folder, size_of, report))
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


def _describe(layout: Layout, sources: Sources, listed: int, report: Report) -> None:
    origin = f", from {layout.app.name}" if layout.app else ""
    places = [f"Model: {layout.model}{origin}", *(f"Images: {folder}" for folder in sources.folders)]
    report.notes = places + report.notes
    if report.skipped:
        names = first_few([f"{name} ({why})" for name, why in report.skipped])
        report.warnings.append(f"Skipped {len(report.skipped)} of {listed} photos: {names}")
    if sources.folders and layout.model.is_dir() and layout.model not in sources.folders:
        folder = next(iter(sources.folders))
        files = sum(1 for _ in photos_under(folder))
        if listed < _MOSTLY_REGISTERED * files:
            report.warnings.append(f"Only {listed} of the {files} photos in {folder} are registered in the model")


def _warn_of_idle_mask_settings(sources: Sources, config: Config, report: Report) -> None:
    if any(source.mask for source in sources.by_photo.values()):
        return
    cause = "--no-masks is given" if config.no_masks else "no photo has a mask"
    if config.masks is not None and config.no_masks:
        report.warnings.append(f"--masks has no effect: {cause}")
    if config.invert_masks:
        report.warnings.append(f"--invert-masks has no effect: {cause}")
    if config.mask_mode != Config.mask_mode:
        report.warnings.append(f"--mask-mode has no effect: {cause}")


def _lens_ids(photos: list[PosedPhoto]) -> dict[Hashable, int]:
    """By `lens_key`, in the order of each lens's first photo."""
    keys = dict.fromkeys(photo.lens_key for photo in photos)
    return {key: index for index, key in enumerate(keys)}


def _views(
    photos: list[PosedPhoto], sources: dict[PosedPhoto, Source], held_out: set[str], report: Report
) -> list[View]:
    """The views of the photos that have a source. The ids count all of `photos`, so no setting changes them."""
    lens_ids = _lens_ids(photos)
    views = []
    described_models = set()
    for photo_id, photo in enumerate(photos):
        if photo not in sources:
            continue
        source = sources[photo]
        lens = photo.lens.resized(*source.size)
        warps = plan_views(lens)
        for warp in warps:
            view = View(
                name=photo.name,
                camera=warp.camera(photo.rotation, photo.position),
                held_out=photo.name in held_out,
                source=source,
                warp=None if lens.is_pinhole else warp,
                photo_id=photo_id,
                lens_id=lens_ids[photo.lens_key],
            )
            views.append(view)
        if not warps:
            report.skipped.append((photo.name, "its lens parameters leave no pixel in view"))
        if not lens.is_pinhole and lens.model not in described_models:
            described_models.add(lens.model)
            report.notes.append(_lens_note(lens))
    return views


def _lens_note(lens: Lens) -> str:
    if not lens.is_wide:
        return f"Undistorting {lens.model} photos"
    beyond = "" if lens.model == "EQUIRECTANGULAR" else ", as is anything past 180 degrees"
    views = counted(len(plan_views(lens)), "pinhole view")
    return f"Resampling each {lens.model} photo to {views}; {share_lost(lens):.0%} of its field is lost{beyond}"


def _pose_fingerprint(photos: list[PosedPhoto]) -> np.ndarray:
    """`[N, 6]`: the positions and forward axes of some of the photos."""
    sample = [photos[index] for index in spaced(len(photos), _FINGERPRINT_POSES)]
    return np.array([[*photo.position, *photo.rotation[2]] for photo in sample])


def _root(path: Path, layout: Layout) -> Path:
    """The folder that holds the folders of masks and depth maps."""
    if layout.photos == path and path.is_dir():
        return path
    if layout.app and layout.photos and layout.photos != layout.model.parent:
        return layout.photos.parent
    if layout.model.is_file():
        return layout.model.parent
    return (layout.photos or path).parent


def _check_trainable(views: list[View], listed: int, layout: Layout, config: Config, report: Report) -> None:
    if len({view.name for view in views}) < 2:
        cause = "; ".join(report.warnings) or f"it registers {listed}"
        raise SplatTrainError(
            f"{layout.model} has fewer than two usable photos ({cause}). "
            f"Check the photos in {config.images or layout.photos}, or name their folder with --images."
        )
    if all(view.held_out for view in views):
        raise SplatTrainError(
            f"Every photo of {layout.model} is held out, so none is left to train on. Hold out fewer."
        )


def _in_scene_frame(view: View, offset: np.ndarray, near: float) -> View:
    camera = replace(view.camera, position=view.camera.position - offset, near=near)
    return replace(view, camera=camera)


def load_scene(path: str | os.PathLike[str], config: Config | None = None) -> Scene:
    """Read a scene from a folder, a file of cameras or a zip. `config` gives the size, masks and held-out photos."""
    return read_scene(Path(path), config or Config())


def with_size_of(scene: Scene, sizing: Config) -> Scene:
    """The scene at the size that `sizing` asks for. It is read again only if that changes some view."""
    config = scene.config.replace(**values_of(sizing, SIZE_SETTINGS))
    before = scene.config
    same_factor = config.downscale_factor == before.downscale_factor and config.resolution == before.resolution
    cap = size_cap(config)
    longest_side = max(max(view.camera.width, view.camera.height) for view in scene.views)
    no_cap_applies = not scene.capped and (cap == 0 or longest_side <= cap)
    if same_factor and (cap == size_cap(before) or no_cap_applies):
        return replace(scene, config=config)
    return read_scene(scene.path, config)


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
    return replace(scene, path=path, warnings=list(scene.report.warnings))


def _read_unpacked(path: Path, config: Config) -> Scene:
    report = Report()
    layout = find_layout(path, config.model, report)
    finder = _photo_finder(path, layout, config)
    model = _read_model(layout, finder, config, report)
    photos = model.photos
    points = model.points
    masks = None if config.no_masks else MaskFinder(_root(path, layout), config.masks, [photo.name for photo in photos])
    sources = find_sources(photos, finder, masks, config, report)
    if masks:
        masks.summarise(report)
    held_out, unused = held_out_names(list(sources.by_photo), config, path)
    used = {photo: source for photo, source in sources.by_photo.items() if photo.name not in unused}
    views = _views(photos, used, held_out, report)
    _describe(layout, sources, len(photos), report)
    _warn_of_idle_mask_settings(sources, config, report)
    _check_trainable(views, len(photos), layout, config, report)

    cameras = [view.camera for view in views]
    distance = extent.viewing_distance(cameras, points.positions) or extent.focus_distance(cameras)
    size = extent.scene_extent(cameras, distance)
    offset = extent.georeference_offset(cameras, size)
    if offset.any():
        report.notes.append(f"Georeferenced coordinates: the origin is moved to {' '.join(map(str, offset))}")
        points = Points(points.positions - offset, points.colours)
    near = near_plane(distance)
    return Scene(
        path=path,
        views=[_in_scene_frame(view, offset, near) for view in views],
        offset=offset,
        warnings=list(report.warnings),
        points=points,
        extent=size,
        config=config,
        report=report,
        pose_fingerprint=_pose_fingerprint(photos),
        capped=sources.capped,
        photo_count=len(photos),
        lens_count=len(_lens_ids(photos)),
        root=_root(path, layout),
        has_rough_poses=model.has_rough_poses,
        depth_unit=model.depth_unit,
        world=read_world(layout.model),
        model_path=layout.model,
        posed_photos=photos,
    )
