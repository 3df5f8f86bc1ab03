"""A scene, and the records that the readers hand over to build one."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from splattrain.geometry.camera import Camera, NamedCamera
from splattrain.geometry.world import World
from splattrain.scene.lenses import Lens
from splattrain.scene.orientation import UPRIGHT
from splattrain.scene.warp import Warp, plan_views
from splattrain.settings.config import Config

FEW_POINTS = 100  # with fewer, a scene's points say little, and training starts mostly from seeds

SizeOf = Callable[[str], tuple[int, int] | None]  # a named photo's width and height, if it can be read


@dataclass
class Report:
    """What loading found, for the log and for `splattrain inspect`."""

    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    skipped: list[tuple[str, str]] = field(default_factory=list)  # a photo, and why
    unposed: list[str] = field(default_factory=list)  # photos that the model lists without a pose


@dataclass(frozen=True, eq=False)
class PosedPhoto:
    """A photo as the model states it."""

    name: str
    lens: Lens
    lens_key: Hashable  # equal for the photos that the model gives the same camera
    rotation: np.ndarray  # world to camera
    position: np.ndarray
    mask: str | None = None
    split: str | None = None  # "train", "val" or "test", where the data set has its own
    depth: Path | None = None  # the depth map that the model names
    confidence: Path | None = None  # a map that is zero where that depth is not to be trusted
    margin: float = 0  # a border to ignore, as a share of the longer side


@dataclass(frozen=True, eq=False)
class Points:
    positions: np.ndarray = field(default_factory=lambda: np.zeros((0, 3)))  # float64 [N, 3]
    colours: np.ndarray = field(default_factory=lambda: np.zeros((0, 3), np.uint8))  # uint8 [N, 3]
    is_triangulated: bool = False  # whether the model lists several photos for a typical point


@dataclass(frozen=True, eq=False)
class Reconstruction:
    """What a reader finds in a model."""

    photos: list[PosedPhoto]
    points: Points
    has_rough_poses: bool = False  # they seem to be from a phone's tracking or a network, with no bundle adjustment
    depth_unit: float | None = None  # what a 1 in a depth map stands for, if the model says


@dataclass(frozen=True, eq=False)
class Source:
    """How to get a photo's pixels."""

    path: Path
    size: tuple[int, int]  # width and height after turning and resizing
    orientation: int = UPRIGHT  # the EXIF turn to apply
    alpha_mode: str = "empty"
    mask: Path | None = None
    mask_mode: str = "ignore"
    invert_mask: bool = False
    depth: Path | None = None  # the depth map that the model names
    confidence: Path | None = None  # a map that is zero where that depth is not to be trusted
    margin: float = 0  # a border to ignore, as a share of the longer side


@dataclass(frozen=True, eq=False)
class View:
    """One pinhole view. A fisheye or 360° photo gives several, which share their name."""

    name: str
    camera: Camera
    held_out: bool
    source: Source = field(repr=False)
    warp: Warp | None = field(default=None, repr=False)
    photo_id: int = 0
    """Its photo's index among all that the model lists, by name. Held-out and skipped photos count too."""
    lens_id: int = 0
    """Shared by the photos that have the same camera in the model, numbered in the order of their first photo."""

    @property
    def is_whole_photo(self) -> bool:
        """False for the views of a photo that gives several."""
        return self.warp is None or len(plan_views(self.warp.lens)) == 1

    @property
    def label(self) -> str:
        """A name that no other view of the scene has."""
        if self.warp is None or self.warp.face == "front":
            return self.name
        return f"{self.name}:{self.warp.face}"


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
