"""The box around what the photos are of."""

import cv2
import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from splattrain.geometry.bounds import is_background, surface_points, up_of
from splattrain.geometry.camera import Camera, project
from splattrain.geometry.regions import Box
from splattrain.geometry.splat import Splat, selected
from splattrain.geometry.world import LEVEL_UP, levelling
from splattrain.support.sampling import spaced

_MOST_CAMERAS = 100
_CELLS = 12  # along each side of the middle of a picture, where the nearest surface is looked for
_MIDDLE = 0.5  # of a picture's width and height
_FRONT = 0.25  # the quantile of a cell's depths that stands for its nearest surface
_FARTHEST = 1.3  # times the median depth in a picture's middle. What is farther is seen past the subject
_STRAY_SHARE = 0.02  # of the subject's points, at each end of an axis
_STRAY_HEIGHT_SHARE = 0.001
_UNAIMED_STRAY_SHARE = 0.05  # the same as the first, where no cameras tell what the subject is
_MARGIN = 0.12  # of the box's mean side, all round
_FEWEST_POINTS = 10
_VOXELS = 20  # along the box's mean side. Points in neighbouring voxels are joined
_LONGEST_WING = 1  # in those mean sides. What goes on for farther is a wall or a wood, and no part of the subject
_GROUND = 0.2  # the share of the subject's height, from its foot, in which the ground may join it to other things


def _aimed_at(camera: Camera, points: np.ndarray) -> np.ndarray:
    """A point of the nearest surface in each cell of the picture's middle."""
    u, v, depths, in_view = project(camera, points)
    places = (np.stack([u / camera.width, v / camera.height], 1) - 0.5) / _MIDDLE + 0.5
    rows = np.flatnonzero(in_view & ((places >= 0) & (places < 1)).all(1))
    if not len(rows):
        return points[:0]
    cells = (places[rows] * _CELLS).astype(int) @ [1, _CELLS]
    order = np.lexsort([depths[rows], cells])
    _, firsts, counts = np.unique(cells[order], return_index=True, return_counts=True)
    fronts = rows[order[firsts + (_FRONT * counts).astype(int)]]
    return np.asarray(points[fronts[depths[fronts] <= _FARTHEST * np.median(depths[fronts])]])


def _snug_axes(points: np.ndarray, up: np.ndarray) -> np.ndarray:
    """Level axes, the second of them down, along which the points' ground plan is smallest."""
    level = levelling(up).rotation
    plan = level.apply(points)[:, [0, 2]]
    plan -= np.median(plan, 0)
    distances = np.linalg.norm(plan, axis=1)
    reach = np.quantile(distances, 1 - 2 * _STRAY_SHARE)
    _, _, degrees = cv2.minAreaRect((plan[distances <= reach] / (reach or 1)).astype(np.float32))
    return np.asarray((Rotation.from_rotvec(-degrees * np.array(LEVEL_UP), degrees=True) * level).as_matrix())


def _joined_to(
    subject: np.ndarray, points: np.ndarray, low: np.ndarray, high: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The bounds, widened to the ends of what is joined to the subject above the ground. All are in the box's axes."""
    side = (high - low).mean() or 1
    outer_low = low - _LONGEST_WING * side
    outer_high = high + _LONGEST_WING * side
    outer_low[1] -= side  # for a tower
    outer_high[1] = high[1] - _GROUND * (high[1] - low[1])
    above_ground = Box(outer_low, outer_high, np.eye(3))
    points = points[above_ground.holds(points)]
    subject = subject[Box(low, np.minimum(high, outer_high), np.eye(3)).holds(subject)]
    if not len(subject):
        return low, high

    def voxels_of(places: np.ndarray) -> tuple[np.ndarray, ...]:
        return tuple(((places - outer_low) * (_VOXELS / side)).astype(int).T)

    is_filled = np.zeros(np.add(voxels_of(outer_high), 1), bool)
    is_filled[voxels_of(points)] = True
    groups, _ = ndimage.label(is_filled, np.ones((3, 3, 3)))
    is_part = np.bincount(groups[voxels_of(subject)], minlength=groups.max() + 1) > _STRAY_SHARE * len(subject)
    joined = np.concatenate([subject, points[is_part[groups[voxels_of(points)]]]])
    first, last = joined.min(0), joined.max(0)
    voxel = side / _VOXELS
    return (
        np.where(first > outer_low + voxel, np.minimum(low, first), low),
        np.where(last < outer_high - voxel, np.maximum(high, last), high),
    )


def subject_box(splat: Splat) -> Box:
    """An upright box around what the cameras were aimed at, with its wings, its towers and whatever stands on it."""
    points = surface_points(selected(splat, ~is_background(splat)))
    cameras = splat.plain_cameras
    subject = np.concatenate(
        [points[:0], *(_aimed_at(cameras[i], points) for i in spaced(len(cameras), _MOST_CAMERAS))]
    )
    stray_share = _STRAY_SHARE
    if len(subject) < _FEWEST_POINTS:
        subject, stray_share = points, _UNAIMED_STRAY_SHARE
    if len(subject) < _FEWEST_POINTS:
        stray_share = 0
    axes = _snug_axes(subject, up_of(splat))
    low, high = np.quantile(subject @ axes.T, [stray_share, 1 - stray_share], axis=0)
    margin = _MARGIN * ((high - low).mean() or 1)
    low, high = low - margin, high + margin

    column = Box(np.where([1, 0, 1], low, -np.inf), np.where([1, 0, 1], high, np.inf), axes)
    depths = np.append(points[column.holds(points)] @ axes[1], (low[1] + high[1]) / 2)
    top, bottom = np.quantile(depths, [_STRAY_HEIGHT_SHARE, 1 - _STRAY_SHARE])
    low[1] = min(low[1], top - margin / 2)
    high[1] = max(high[1] - margin, bottom) + margin / 2

    whole_low, whole_high = _joined_to(subject @ axes.T, points @ axes.T, low + margin / 2, high - margin / 2)
    return Box(whole_low - margin / 2, whole_high + margin / 2, axes)
