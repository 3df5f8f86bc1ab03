"""A splat's photos and surfaces in level axes, and what kind of capture they are."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree

from splattrain.geometry.bounds import is_background, surface_points, up_of
from splattrain.geometry.camera import Camera, project, upright_together
from splattrain.geometry.splat import Splat, selected, thinned
from splattrain.geometry.world import levelling
from splattrain.rendering.fly_through import without_strays
from splattrain.rendering.navigation.angles import Arc, bearing_of, elevation_of
from splattrain.rendering.navigation.limits import Frame, Kind
from splattrain.rendering.navigation.veil import Blobs
from splattrain.support.sampling import spaced

_MOST_GAUSSIANS = 500_000
_MOST_CAMERAS = 400
_MOST_POINTS = 20_000
_MOST_POINTS_AIMED_AT = 5000
_MIDDLE = 0.4  # of a picture's width and height
_FRONT = 0.25  # the share of the points there, from the nearest on, that stands for the surface
_STRAYS = 8  # so many points make no surface

_LEAST_AXIS_SPREAD = 1e-3  # a mean squared sine. Below it the cameras' axes are parallel, and meet nowhere
_MOST = 0.8  # of the photos
_AIMED_COSINE = math.cos(math.radians(20))  # within which a photo is aimed at the focus
_SUBJECT_DEPTHS = (0.5, 1.5)  # over the distance to the focus. Farther surfaces are the walls across an empty room
_ROUND_A_CORNER = math.radians(100)  # from this arc on, the focus may lie deep inside the subject
_ROUND_THE_SIDES = math.radians(140)
_LOOKING_DOWN = math.radians(30)
_LEAST_SHARE_BELOW = 0.95  # of a site's points, below its cameras
_ONE_HEADING = 0.85  # the length of the cameras' mean forward axis
_LONGEST_APPROACH = 1.5  # along that axis, in depths. A longer way is a walk down a street


@dataclass(frozen=True, eq=False)
class Capture:
    axes: np.ndarray  # the level axes as rows
    cameras: list[Camera]  # only those that show something
    aims: np.ndarray  # for each of them, a point of the surface in the middle of its picture
    points: np.ndarray  # on the surfaces, without the far background
    blobs: Blobs

    @cached_property
    def positions(self) -> np.ndarray:
        return np.array([camera.position for camera in self.cameras])

    @cached_property
    def forwards(self) -> np.ndarray:
        return np.array([camera.rotation[2] for camera in self.cameras])

    @cached_property
    def depths(self) -> np.ndarray:
        return np.asarray(np.linalg.norm(self.aims - self.positions, axis=1))

    @property
    def depth(self) -> float:
        return float(np.median(self.depths))

    @cached_property
    def frame(self) -> Frame:
        """That of the typical photo."""
        return Frame(*np.median([Frame.of(camera) for camera in self.cameras], 0).tolist())

    @cached_property
    def focus(self) -> np.ndarray | None:
        """The point with the least sum of squared distances to the cameras' axes."""
        across = np.eye(3) - self.forwards[:, :, None] * self.forwards[:, None, :]
        if np.linalg.eigvalsh(across.mean(0))[0] <= _LEAST_AXIS_SPREAD:
            return None
        return np.asarray(np.linalg.solve(across.sum(0), np.einsum("nij,nj->i", across, self.positions)))

    @cached_property
    def _tree(self) -> KDTree:
        return KDTree(self.points, balanced_tree=False)

    def clearance(self, places: np.ndarray) -> np.ndarray:
        """How far each is from the nearest surface."""
        distances, _ = self._tree.query(places, [min(_STRAYS, len(self.points))])
        return np.asarray(distances[..., 0])


def _aim_of(camera: Camera, points: np.ndarray) -> np.ndarray | None:
    u, v, depths, in_view = project(camera, points)
    in_middle = (
        in_view & (np.abs(u / camera.width - 0.5) < _MIDDLE / 2) & (np.abs(v / camera.height - 0.5) < _MIDDLE / 2)
    )
    if not in_middle.any():
        return None
    in_front = in_middle & (depths <= np.quantile(depths[in_middle], _FRONT))
    return np.asarray(np.median(points[in_front], 0))


def capture_of(splat: Splat) -> Capture:
    up = up_of(splat)
    x, down, z = levelling(up).rotation.as_matrix()
    axes = np.stack([x, z, -down])
    sample = thinned(splat, _MOST_GAUSSIANS)
    points = surface_points(selected(sample, ~is_background(sample)))
    points = points[spaced(len(points), _MOST_POINTS)] @ axes.T

    cameras = [splat.cameras[index].camera for index in spaced(len(splat.cameras), _MOST_CAMERAS)]
    if cameras:
        cameras = upright_together(without_strays(cameras), up)
    cameras = [replace(each, rotation=each.rotation @ axes.T, position=axes @ each.position) for each in cameras]
    sample = points[spaced(len(points), _MOST_POINTS_AIMED_AT)]
    aims = {camera: aim for camera in cameras if (aim := _aim_of(camera, sample)) is not None}
    return Capture(axes, list(aims), np.array(list(aims.values())), points, Blobs.of(splat.gaussians, axes))


def is_aimed_at_one_subject(capture: Capture) -> bool:
    """Whether most photos have the focus in their middle, and a surface there."""
    if capture.focus is None:
        return False
    to_focus = capture.focus - capture.positions
    distances = np.linalg.norm(to_focus, axis=1)
    is_aimed = np.sum(to_focus * capture.forwards, 1) > _AIMED_COSINE * distances
    nearest, farthest = np.multiply(_SUBJECT_DEPTHS, np.median(distances))
    return bool(is_aimed.mean() >= _MOST and nearest < capture.depth < farthest)


def _surround_a_building(capture: Capture) -> bool:
    """Such photos face its walls, and not one point."""
    if capture.focus is None:
        return False
    to_focus = (capture.focus - capture.positions)[:, :2]
    faces_in = np.sum(to_focus * capture.forwards[:, :2], 1) > 0
    to_aims = np.linalg.norm((capture.aims - capture.positions)[:, :2], axis=1)
    is_before_focus = to_aims < _SUBJECT_DEPTHS[1] * np.linalg.norm(to_focus, axis=1)
    return bool(np.mean(faces_in & is_before_focus) >= _MOST and _arc_about_focus(capture) >= _ROUND_A_CORNER)


def _arc_about_focus(capture: Capture) -> float:
    return Arc.covering(bearing_of(capture.positions - capture.focus)).span


def _look_down_on_a_site(capture: Capture) -> bool:
    are_above = np.mean(capture.points[:, 2] < np.quantile(capture.positions[:, 2], _MOST)) >= _LEAST_SHARE_BELOW
    return bool(are_above and np.median(elevation_of(-capture.forwards)) > _LOOKING_DOWN)


def _face_a_wall(capture: Capture) -> bool:
    heading = capture.forwards.mean(0)
    agreement = np.linalg.norm(heading)
    return bool(agreement > _ONE_HEADING and np.ptp(capture.positions @ heading) < _LONGEST_APPROACH * capture.depth)


def kind_of(capture: Capture) -> Kind:
    """What fits no other kind is "inside", whose camera never leaves the photos' way."""
    if not capture.cameras:
        return "unknown"
    if is_aimed_at_one_subject(capture):
        return "around" if _arc_about_focus(capture) >= _ROUND_THE_SIDES else "wall"
    if _look_down_on_a_site(capture):
        return "site"
    if _surround_a_building(capture):
        return "around"
    return "wall" if _face_a_wall(capture) else "inside"
