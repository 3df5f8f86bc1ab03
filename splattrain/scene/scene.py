"""A scene: the posed photos and the points that a splat is trained on."""

import contextlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields, replace
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from splattrain.geometry import extent
from splattrain.geometry.camera import Camera, NamedCamera, near_plane, rolled
from splattrain.geometry.scene_poses import sampled_poses
from splattrain.geometry.vertical import true_up
from splattrain.geometry.world import UNKNOWN_WORLD, World, as_vector
from splattrain.scene.archive import is_archive
from splattrain.scene.given import GivenPhoto, GivenScene, checked_scene
from splattrain.scene.lidar_scale import lidar_unit
from splattrain.scene.model import Points, PosedPhoto, Reconstruction, Report, View
from splattrain.scene.photos.depth_files import find_depth_files
from splattrain.scene.photos.given_sources import given_sources
from splattrain.scene.photos.sources import Sources
from splattrain.scene.views import lens_ids_of, make_views
from splattrain.settings.config import SIZE_SETTINGS, Config, size_cap, values_of
from splattrain.support.errors import SplatTrainError
from splattrain.support.text import excerpt

_GIVEN_SCENE = "the given scene"  # what messages call a scene that has no path


@dataclass(frozen=True, eq=False, repr=False, init=False)
class Scene:
    """Cameras and seed points, from `load_scene` or `Scene.from_cameras`. Photos are decoded only when needed."""

    path: Path | None
    """None for a scene from `from_cameras`."""
    views: list[View]
    """In the order of their names."""
    offset: np.ndarray
    """What was subtracted from georeferenced coordinates; otherwise zero."""
    warnings: list[str]

    # The rest is for splattrain's own use.
    points: Points
    extent: float  # the scene's size, in its own units
    config: Config
    report: Report
    pose_fingerprint: np.ndarray  # some cameras' positions and axes, to know the scene by
    capped: bool  # whether `max_size` made any view smaller
    photo_count: int  # every `View.photo_id` is below this; the id of a skipped photo has no view
    lens_count: int  # the same, for `View.lens_id`
    root: Path | None  # the folder that holds the folders of masks and depth maps
    has_rough_poses: bool
    depth_unit: float | None
    lidar_unit: float  # what a phone's depth maps are divided by, to be in the units of its cameras
    world: World
    model_path: Path | None  # a COLMAP folder, or a file of cameras
    posed_photos: list[PosedPhoto]
    reload: Callable[[Config], "Scene"]  # makes the same scene under other settings

    def __init__(self, *positional: object, **parts: Any) -> None:
        """Only `assemble` has all the parts. Anyone else is told what to call."""
        if positional or parts.keys() != {field.name for field in fields(self)}:
            raise SplatTrainError(
                "A Scene cannot be made directly. Use Scene.from_cameras(cameras, photos), or load_scene(path)."
            )
        vars(self).update(parts)

    @staticmethod
    def from_cameras(
        cameras: Iterable[Camera],
        photos: Iterable[GivenPhoto],
        points: ArrayLike | None = None,
        colours: ArrayLike | None = None,
        config: Config | None = None,
        *,
        names: Iterable[str] | None = None,
    ) -> "Scene":
        """Build a scene from one pinhole camera for each photo.

        A photo is a path, or a uint8 array `[height, width, 3]`; a fourth channel is alpha. Arrays are not copied.
        `points` is `[N, 3]`, and `colours` is their RGB, as integers up to 255 or floats up to 1.
        `config` gives the size, masks and held-out photos, as for `load_scene`.
        The views are sorted by `names`, which default to the files' names and the arrays' indices.
        """
        if config is not None and not isinstance(config, Config):
            raise SplatTrainError(f"config is {excerpt(config)}. Give a splattrain.Config.")
        return _from_given(checked_scene(cameras, photos, points, colours, names), config or Config())

    @property
    def label(self) -> str:
        """What messages call the scene."""
        return _GIVEN_SCENE if self.path is None else str(self.path)

    @property
    def training_views(self) -> list[View]:
        return [view for view in self.views if not view.held_out]

    @property
    def held_out_views(self) -> list[View]:
        return [view for view in self.views if view.held_out]

    @property
    def is_video(self) -> bool:
        """Whether the model gives the cameras' motion, or most photos seem to be frames of a video."""
        frames = sum(view.source.provenance.is_video_frame(view.source.size) for view in self.views)
        return 2 * frames > len(self.views) or any(photo.motion for photo in self.posed_photos)

    def named_cameras(self) -> list[NamedCamera]:
        return [NamedCamera(view.name, view.camera) for view in self.views]

    def photo_paths(self) -> dict[str, Path]:
        """By name, for the photos that are files."""
        return {view.name: view.source.path for view in self.views if view.source.path is not None}

    def training_cameras_by_photo(self) -> dict[int, Camera]:
        """By photo id: the camera of each training photo's first view."""
        return {view.photo_id: view.camera for view in reversed(self.training_views)}

    def input_files(self) -> set[Path]:
        """Every file that the scene is read from, as an absolute path with links resolved."""
        if self.path is not None and is_archive(self.path):
            return {self.path.resolve()}
        files: set[Path | None] = {*self.report.files}
        for view in self.views:
            files |= {view.source.path, view.source.mask, view.source.depth, view.source.confidence}
        with contextlib.suppress(SplatTrainError):  # training reports a wrong --depths
            files |= set(find_depth_files(self.views, self.root, self.config.depths).values())
        return {file.resolve() for file in files if file is not None}

    def with_size_of(self, sizing: Config) -> "Scene":
        """The scene at the size that `sizing` asks for. It is made again only if that changes some view."""
        before = self.config
        config = before.replace(**values_of(sizing, SIZE_SETTINGS))
        same_factor = config.downscale_factor == before.downscale_factor and config.resolution == before.resolution
        cap = size_cap(config)
        longest_side = max(max(view.camera.width, view.camera.height) for view in self.views)
        no_cap_applies = not self.capped and (cap == 0 or longest_side <= cap)
        if same_factor and (cap == size_cap(before) or no_cap_applies):
            return replace(self, config=config)
        return self.reload(config)


@dataclass(frozen=True)
class Location:
    """Where a scene is on disk and in the world. The fields are those of `Scene`."""

    path: Path | None = None
    model_path: Path | None = None
    root: Path | None = None
    world: World = UNKNOWN_WORLD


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


def _in_scene_frame(view: View, offset: np.ndarray, near: float) -> View:
    camera = replace(view.camera, position=view.camera.position - offset, near=near)
    return replace(view, camera=camera)


def _measured_world(model: Reconstruction, views: list[View], location: Location) -> tuple[World, float]:
    """The world, with a phone's metres corrected by its LiDAR, and the factor of that correction."""
    world = model.world if location.world == UNKNOWN_WORLD else location.world
    if world.metres_per_unit != 1 or world.earth is not None:
        return world, 1.0
    unit = lidar_unit(views)
    return msgspec.structs.replace(world, metres_per_unit=unit), unit


def _with_up(world: World, model: Reconstruction, views: list[View]) -> World:
    """A splat's cameras do not tell of EXIF orientations, so where those matter, up is settled here."""
    fronts = [view for view in views if view.label == view.name]
    if world.up is not None or not any(view.source.turns_to_upright for view in fronts):
        return world
    cameras = [rolled(view.camera, view.source.turns_to_upright) for view in fronts]
    return msgspec.structs.replace(world, up=as_vector(true_up(cameras, model.points.positions)))


def assemble(
    model: Reconstruction,
    sources: Sources,
    views: list[View],
    location: Location,
    config: Config,
    report: Report,
    reload: Callable[[Config], Scene],
) -> Scene:
    """Measure the scene, and move it to the origin if its coordinates are too large for float32."""
    _warn_of_idle_mask_settings(sources, config, report)
    if all(view.held_out for view in views):
        raise SplatTrainError(
            f"Every photo of {location.model_path or _GIVEN_SCENE} is held out, so none is left to train on. "
            "Hold out fewer."
        )
    points = model.points
    cameras = [view.camera for view in views]
    distance = extent.subject_distance(cameras, points.positions)
    size = extent.scene_extent(cameras, distance)
    offset = extent.georeference_offset(cameras, size)
    if offset.any():
        report.notes.append(f"Georeferenced coordinates: the origin is moved to {' '.join(map(str, offset))}")
        points = Points(points.positions - offset, points.colours)
    near = near_plane(distance)
    world, unit = _measured_world(model, views, location)
    return Scene(
        path=location.path,
        views=[_in_scene_frame(view, offset, near) for view in views],
        offset=offset,
        warnings=list(report.warnings),
        points=points,
        extent=size,
        config=config,
        report=report,
        pose_fingerprint=sampled_poses(model.photos),
        capped=sources.capped,
        photo_count=len(model.photos),
        lens_count=len(lens_ids_of(model.photos)),
        root=location.root,
        has_rough_poses=model.has_rough_poses,
        depth_unit=model.depth_unit,
        lidar_unit=unit,
        world=_with_up(world, model, views),
        model_path=location.model_path,
        posed_photos=model.photos,
        reload=reload,
    )


def _from_given(given: GivenScene, config: Config) -> Scene:
    report = Report()
    for name in ("images", "model"):
        if getattr(config, name) is not None:
            report.warnings.append(f"The setting {name} has no effect on a scene that is built from cameras")
    sources = given_sources(given.model.photos, given.photos, config, report)
    views = make_views(given.model.photos, sources, config, _GIVEN_SCENE, report)
    return assemble(given.model, sources, views, Location(), config, report, reload=partial(_from_given, given))
