"""A list of edits, and the order in which they are made."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np
from scipy.spatial.transform import Rotation

from splattrain.backends.backend import Backend, BackendOptions
from splattrain.backends.select import open_usable_backend
from splattrain.editing.aligning import georeferenced, levelled, with_up
from splattrain.editing.cleaning import Cleaning, find_floaters
from splattrain.editing.cropping import cropped, cropped_to_subject
from splattrain.editing.cutout.cut import CutOut, cut_out, stood_on
from splattrain.editing.cutout.masks import Masks
from splattrain.editing.evidence import TrainingPhotos
from splattrain.editing.influence import removal_costs
from splattrain.editing.measuring import SCALES, describe_scaling, distance_between, in_metres, unit_from
from splattrain.editing.shrinking import refitted, trimmed, with_sh_degree
from splattrain.events import ShowProgress
from splattrain.geometry.bounds import is_background, tilt_of
from splattrain.geometry.motion import moved_in_place
from splattrain.geometry.regions import Box, Sphere
from splattrain.geometry.splat import Splat, selected
from splattrain.geometry.world import IDENTITY, Similarity
from splattrain.scene.load import read_scene
from splattrain.settings.config import Config
from splattrain.support import limits
from splattrain.support.errors import SplatTrainError
from splattrain.support.text import excerpt
from splattrain.support.threads import one_torch_thread

_SPHERE_NUMBERS = 4
_BOX_NUMBERS = 6
_AXES = {"x": (1, 0, 0), "y": (0, 1, 0), "z": (0, 0, 1), "-x": (-1, 0, 0), "-y": (0, -1, 0), "-z": (0, 0, -1)}
_SHORTEST_DIRECTION = 1e-9
_LEVEL_DEGREES = 0.1


def _check_numbers(name: str, numbers: Sequence[float], counts: tuple[int, ...], remedy: str) -> None:
    if (
        isinstance(numbers, str)
        or len(numbers) not in counts
        or not all(abs(each) < limits.COORDINATE for each in numbers)
    ):
        raise SplatTrainError(f"Cannot {name} {excerpt(numbers)}. Give {remedy}.")


def _direction(up: str | Sequence[float]) -> np.ndarray:
    numbers = _AXES.get(up.lower().removeprefix("+"), ()) if isinstance(up, str) else up
    try:
        direction = np.array(numbers, float)
    except (TypeError, ValueError):
        direction = np.zeros(3)
    if direction.shape != (3,) or not _SHORTEST_DIRECTION < np.abs(direction).max() < limits.COORDINATE:
        raise SplatTrainError(
            f"Cannot take {excerpt(up)} as up. Give an axis, such as -y or z, or three numbers that are not all zero."
        )
    return direction


@dataclass(frozen=True, kw_only=True)
class Edits:
    """They are made in the order of these fields."""

    up: str | Sequence[float] | None = None
    gps: Path | None = None
    gcp: Path | None = None
    level: bool = False
    clean: bool = False
    no_sky: bool = False
    crop: Literal["subject", "object"] | Sequence[float] | None = None
    between: Sequence[float] | None = None  # two points of the input
    length: float | None = None  # their true distance, in metres
    scale: float = 1.0
    rotate: Sequence[float] = (0, 0, 0)
    move: Sequence[float] = (0, 0, 0)
    max_gaussians: int | None = None
    sh_degree: int | None = None

    @property
    def unit(self) -> float | None:
        """The metres in one of the input's units, if a length was given."""
        if self.between is None and self.length is None:
            return None
        if self.between is None or self.length is None:
            raise SplatTrainError(
                "Setting the scale takes two points and their true distance. Give --between and --length."
            )
        return unit_from(distance_between(self.between), self.length)

    def __post_init__(self) -> None:
        if self.up is not None:
            _direction(self.up)
        if self.gps is not None and self.gcp is not None:
            raise SplatTrainError("--gps and --gcp each place the splat. Give only --gcp, and its scene with --scene.")
        if self.crop is not None and not (isinstance(self.crop, str) and self.crop in ("subject", "object")):
            remedy = "object, subject, a box's two corners as six numbers, or a sphere's centre and radius as four"
            _check_numbers("crop to", self.crop, (_SPHERE_NUMBERS, _BOX_NUMBERS), remedy)
        if self.unit is not None and (self.gps or self.gcp):
            source = "GPS" if self.gps else "Ground control"
            raise SplatTrainError(f"{source} and a length each set the scale. Give one, or each in its own edit.")
        _check_numbers("rotate by", self.rotate, (3,), "three angles in degrees, about x, y and z")
        _check_numbers("move by", self.move, (3,), "three distances, along x, y and z")
        if not SCALES[0] <= self.scale <= SCALES[1]:
            raise SplatTrainError(f"Cannot scale by {self.scale}. Give a factor from {SCALES[0]:g} to {SCALES[1]:g}.")
        if self.max_gaussians is not None and self.max_gaussians < 1:
            raise SplatTrainError(f"Cannot keep {self.max_gaussians} Gaussians. Give at least 1.")
        if self.sh_degree not in (None, 0, 1, 2, 3):
            raise SplatTrainError(f"There is no degree {self.sh_degree} of spherical harmonics. Give 0, 1, 2 or 3.")


def _region(splat: Splat, crop: Sequence[float]) -> Box | Sphere:
    """The numbers include the splat's offset, as those that `inspect` prints do."""
    if len(crop) == _SPHERE_NUMBERS:
        return Sphere(np.array(crop[:3]) - splat.gaussians.offset, crop[3])
    corners = np.reshape(crop, (2, 3)) - splat.gaussians.offset
    return Box(corners.min(0), corners.max(0), np.eye(3))


@dataclass
class Editor:
    device: str = "auto"
    say: Callable[[str], None] = field(default=lambda _text: None)
    warn: Callable[[str], None] = field(default=lambda _text: None)
    progress: ShowProgress = field(default=lambda *_: None)

    @cached_property
    def _backend(self) -> Backend:
        return open_usable_backend(self.device, BackendOptions(), self.warn)

    def floaters(self, splat: Splat, photos: TrainingPhotos | None) -> Cleaning:
        cleaning = find_floaters(splat, photos, self._backend, self.progress)
        if photos is not None and not cleaning.has_photos:
            self.warn(
                f"The photos of {photos.scene.label} cannot be read or do not look like the splat, so cleaning did not "
                "use them. Give the scene that it was trained on"
            )
        return cleaning

    def object_in(self, splat: Splat, masks: Masks | None, name: object) -> CutOut:
        return cut_out(splat, masks, self._backend, self.progress, name)

    def _cropped(self, splat: Splat, crop: str | Sequence[float], masks: Masks | None, name: object) -> Splat:
        if not isinstance(crop, str):
            return self._kept("Cropping", splat, cropped(splat, _region(splat, crop)))
        if crop == "subject":
            return self._kept("Cropping", splat, cropped_to_subject(splat))
        cut = self.object_in(splat, masks, name)
        self.say(cut.verdict)
        for doubt in cut.doubts:
            self.warn(doubt)
        return stood_on(cut.splat, cut.foot)

    def _kept(self, what: str, before: Splat, after: Splat) -> Splat:
        if not len(after.gaussians):
            raise SplatTrainError(f"{what} would leave no Gaussians. splattrain inspect gives a splat's bounds.")
        self.say(f"{what} removed {len(before.gaussians) - len(after.gaussians)} of {len(before.gaussians)} gaussians")
        return after

    def _level(self, splat: Splat) -> Splat:
        if not splat.cameras and splat.world.up is None:
            self.warn("With no cameras, levelling mends only a tilt of up to about 25°. Give --scene, or --up")
        self.say(f"Levelling turned the splat by {tilt_of(splat):.1f}°")
        return levelled(splat)

    def _place_by_control(self, splat: Splat, path: Path, photos: TrainingPhotos | None, name: object) -> Splat:
        from splattrain.editing.ground_control import placed_by_control  # SciPy's solvers are slow to import

        if photos is None:
            raise SplatTrainError(f"{path} marks photos, and those of {name} were not found. Give them with --scene.")
        return placed_by_control(splat, photos.scene, path, name, self.say, self.warn)

    def _say_if_tilted(self, splat: Splat, edits: Edits) -> None:
        """After an edit that a user may expect to stand both the file and its orbit upright."""
        about_x, _, about_z = edits.rotate
        if splat.world.up is None or (edits.up is None and about_x == about_z == 0):
            return
        if (tilt := tilt_of(splat)) > _LEVEL_DEGREES:
            self.say(
                f"Its up, which orbits, pages and maps follow, is {tilt:.1f}° from -y. "
                "--level turns the splat to match, and --up -y says that it is upright as it is"
            )

    def _shrink(self, splat: Splat, count: int | None, degree: int | None) -> Splat:
        smaller = splat
        if count is not None and count < len(splat.gaussians):
            costs = removal_costs(splat, self._backend, self.progress) if splat.cameras else None
            smaller = self._kept("Trimming", splat, trimmed(splat, count, costs))
        if degree is not None and degree < splat.gaussians.sh_degree:
            smaller = with_sh_degree(smaller, degree)
        elif degree is not None and degree > splat.gaussians.sh_degree:
            self.warn(f"The splat's harmonics are of degree {splat.gaussians.sh_degree}, which cannot be raised")
        if smaller is splat:
            return splat
        if not splat.cameras:
            self.warn("With no cameras the splat cannot be refitted, and loses more. --scene gives cameras")
            return smaller
        return refitted(smaller, splat, self._backend, self.progress)

    def apply(
        self,
        splat: Splat,
        edits: Edits,
        name: object = "The splat",
        photos: TrainingPhotos | None = None,
        masks: Masks | None = None,
    ) -> Splat:
        """`name` stands for the splat in errors. Cleaning and control points use `photos`; `masks` show the object."""
        with one_torch_thread():
            if edits.up is not None:
                splat = with_up(splat, _direction(edits.up))
            if edits.gcp is not None:
                splat = self._place_by_control(splat, edits.gcp, photos, name)
            elif edits.gps is not None:
                splat, fit = georeferenced(splat, read_scene(edits.gps, Config()), name)
                self.say(str(fit or "In metres and north-aligned, by the place on earth that the scene states"))
                if fit and fit.warning:
                    self.warn(fit.warning)
            elif edits.level:
                splat = self._level(splat)
            if edits.clean:
                cleaning = self.floaters(splat, photos)
                splat = self._kept("Cleaning", splat, selected(splat, ~cleaning.is_floater))
                self.say(cleaning.verdict)
            if edits.no_sky:
                splat = self._kept("Removing the sky", splat, selected(splat, ~is_background(splat)))
            if edits.crop is not None:
                splat = self._cropped(splat, edits.crop, masks, name)
            if edits.unit is not None:
                self.say(describe_scaling(splat, edits.unit))
                splat = in_metres(splat, edits.unit)
            motion = Similarity.of(
                edits.scale, Rotation.from_euler("xyz", edits.rotate, degrees=True), np.array(edits.move)
            )
            if motion != IDENTITY:
                splat = moved_in_place(splat, motion)
            self._say_if_tilted(splat, edits)
            return self._shrink(splat, edits.max_gaussians, edits.sh_degree)
