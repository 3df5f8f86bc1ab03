"""The parts of a scene: what the readers hand over, and the views that are made from it."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from splattrain.geometry.camera import Camera
from splattrain.geometry.world import UNKNOWN_WORLD, World
from splattrain.scene.lenses import Lens
from splattrain.scene.orientation import UPRIGHT
from splattrain.scene.video_frames import UNTAGGED, Provenance
from splattrain.scene.warp import Warp, plan_views

FEW_POINTS = 100  # with fewer, a scene's points say little, and training starts mostly from seeds

SizeOf = Callable[[str], tuple[int, int] | None]  # a named photo's width and height, if it can be read


@dataclass
class Report:
    """What loading found, for the log and for `splattrain inspect`."""

    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    skipped: list[tuple[str, str]] = field(default_factory=list)  # a photo, and why
    unposed: list[str] = field(default_factory=list)  # photos that the model lists without a pose
    unlisted: list[str] = field(default_factory=list)  # photos in its folders that no pose was found for
    files: set[Path] = field(default_factory=set)  # those of the model and its points, and every photo's


class GivenMotion(NamedTuple):
    """As a phone's sensors have it. Each field is a turn and a move, in the camera's axes."""

    readout: np.ndarray  # from the top row to the bottom one
    exposure: np.ndarray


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
    motion: GivenMotion | None = None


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
    world: World = UNKNOWN_WORLD  # its up and its metres, if the app measured those


@dataclass(frozen=True, eq=False)
class Source:
    """How to get a photo's pixels."""

    path: Path | None  # None for a photo that is given as `pixels`
    size: tuple[int, int]  # width and height after orienting and resizing
    orientation: int = UPRIGHT  # the EXIF orientation to apply
    alpha_mode: str = "empty"
    mask: Path | None = None
    mask_mode: str = "ignore"
    invert_mask: bool = False
    depth: Path | None = None  # the depth map that the model names
    confidence: Path | None = None  # a map that is zero where that depth is not to be trusted
    margin: float = 0  # a border to ignore, as a share of the longer side
    pixels: np.ndarray | None = field(default=None, repr=False)  # uint8 [H, W], [H, W, 3] or [H, W, 4]
    turns_to_upright: int = 0  # clockwise quarter turns that EXIF asks for, and `orientation` does not make
    provenance: Provenance = UNTAGGED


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
