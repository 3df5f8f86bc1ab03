"""A scene: the posed photos and the points that a splat is trained on."""

import contextlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from splattrain.geometry.camera import Camera, NamedCamera
from splattrain.geometry.world import World
from splattrain.scene.archive import is_archive
from splattrain.scene.model import Points, PosedPhoto, Report, View
from splattrain.scene.photos.depth_files import find_depth_files
from splattrain.settings.config import Config
from splattrain.support.errors import SplatTrainError


@dataclass(frozen=True, eq=False, repr=False)
class Scene:
    """Cameras and seed points. Photos are decoded only when something needs them."""

    path: Path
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
    root: Path  # the folder that holds the folders of masks and depth maps
    has_rough_poses: bool
    depth_unit: float | None
    world: World
    model_path: Path  # a COLMAP folder, or a file of cameras
    posed_photos: list[PosedPhoto]

    @property
    def training_views(self) -> list[View]:
        return [view for view in self.views if not view.held_out]

    @property
    def held_out_views(self) -> list[View]:
        return [view for view in self.views if view.held_out]

    def named_cameras(self) -> list[NamedCamera]:
        return [NamedCamera(view.name, view.camera) for view in self.views]

    def photo_paths(self) -> dict[str, Path]:
        return {view.name: view.source.path for view in self.views}

    def training_cameras_by_photo(self) -> dict[int, Camera]:
        """By photo id: the camera of each training photo's first view."""
        return {view.photo_id: view.camera for view in reversed(self.training_views)}

    def input_files(self) -> set[Path]:
        """Every file that the scene is read from, as an absolute path with links resolved."""
        if is_archive(self.path):
            return {self.path.resolve()}
        files: set[Path | None] = {*self.report.files}
        for view in self.views:
            files |= {view.source.path, view.source.mask, view.source.depth, view.source.confidence}
        with contextlib.suppress(SplatTrainError):  # training reports a wrong --depths
            files |= set(find_depth_files(self.views, self.root, self.config.depths).values())
        return {file.resolve() for file in files if file is not None}
