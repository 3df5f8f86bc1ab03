"""A smooth path along a scene's cameras."""

from dataclasses import replace

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist
from scipy.spatial.transform import Rotation

from splattrain.geometry import extent
from splattrain.geometry.camera import Camera
from splattrain.support.sampling import spaced

_KEYS = 200  # the most cameras that shape a path

# A gap parts two groups of cameras when it is wider than both of these:
_GAP_IN_RADII = 2  # times the median distance from the middle of the cameras
_GAP_IN_STEPS = 4  # times the upper quartile of the distances between nearest neighbours
_STEADY_STRIDE = 0.5  # the most that a step of a steady walk differs from the one before, as a share of its length
_SMALLEST_GROUP = 3  # positions; a group with fewer is stray
_MOST_STRAYS = 1 / 3  # as a share of the positions; with more, the cameras are just far apart

_SWAPS_PER_CAMERA = 10  # the most that the search for a tour makes
_WORTHWHILE_TOUR = 0.8  # a tour must be shorter than this share of the cameras' own order
_SAMPLES = 2000  # along the path, while it is smoothed
_FEWEST_BENDS = 8  # the smoothing is as wide as the path over its cameras, counted within these bounds
_MOST_BENDS = 40

# A pose is 12 numbers: the position, then the forward, down and right axes.
_POSITION = slice(0, 3)
_AXES = slice(3, 12)
_POSITION_AND_FORWARD = slice(0, 6)  # distances between poses are measured in these


def _strides(positions: np.ndarray, order: np.ndarray) -> np.ndarray:
    """`[N, N]`: true between positions, visited in `order`, where two steps in a row are nearly the same."""
    steps = np.diff(positions[order], axis=0)
    change = np.linalg.norm(steps[1:] - steps[:-1], axis=1)
    starts = np.flatnonzero(change < _STEADY_STRIDE * np.linalg.norm(steps[1:], axis=1))
    is_stride = np.zeros((len(positions), len(positions)), bool)
    is_stride[order[starts], order[starts + 1]] = True
    is_stride[order[starts + 1], order[starts + 2]] = True
    return is_stride


def without_strays(cameras: list[Camera]) -> list[Camera]:
    """Leave out cameras that stand far from all the rest, alone or as a pair. Their poses are most likely wrong."""
    # The views of one panorama share a position, and count once.
    positions, position_of = np.unique([camera.position for camera in cameras], axis=0, return_inverse=True)
    if len(positions) < _SMALLEST_GROUP:
        return cameras
    distances = cdist(positions, positions)
    to_nearest = np.sort(distances, axis=1)[:, 1]
    step = np.quantile(to_nearest, 0.75, method="lower")
    radius = np.median(np.linalg.norm(positions - np.median(positions, axis=0), axis=1))
    is_linked = distances <= max(_GAP_IN_RADII * radius, _GAP_IN_STEPS * step)
    # A walk may take long strides where the rest of the cameras crowd together: three in a row are no accident.
    _, group_of = connected_components(is_linked | _strides(positions, position_of.ravel()))
    group_sizes = np.bincount(group_of)
    is_stray = group_sizes[group_of] < min(_SMALLEST_GROUP, group_sizes.max())
    if is_stray.mean() > _MOST_STRAYS:
        return cameras
    return [camera for camera, index in zip(cameras, position_of.ravel(), strict=True) if not is_stray[index]]


def _tour(poses: np.ndarray) -> np.ndarray:
    """The cameras' own order if it is a walk. If it jumps about, a short tour found by 2-opt."""
    apart = np.linalg.norm(poses[:, None] - poses, axis=2)

    def length(order: np.ndarray) -> float:
        return float(apart[order[:-1], order[1:]].sum())

    own_order = np.arange(len(poses))
    order = own_order.copy()
    for _ in range(_SWAPS_PER_CAMERA * len(poses)):
        starts = order[:-1]
        ends = order[1:]
        legs = apart[starts, ends]
        # Reversing the stretch between legs i and j joins start to start and end to end in their place.
        gain = legs[:, None] + legs - apart[np.ix_(starts, starts)] - apart[np.ix_(ends, ends)]
        gain = np.triu(gain, 2)
        i, j = np.unravel_index(gain.argmax(), gain.shape)
        if gain[i, j] <= 1e-9:
            break
        order[i + 1 : j + 1] = order[i + 1 : j + 1][::-1].copy()
    return order if length(order) < _WORTHWHILE_TOUR * length(own_order) else own_order


def _evenly(poses: np.ndarray, count: int) -> np.ndarray:
    """`count` poses at equal distances along the path through `poses`."""
    legs = np.linalg.norm(np.diff(poses[:, _POSITION_AND_FORWARD], axis=0), axis=1)
    travelled = np.concatenate([[0], np.cumsum(legs + 1e-9)])
    stops = np.linspace(0, travelled[-1], count)
    return np.stack([np.interp(stops, travelled, column) for column in poses.T], 1)


def _nearest_rotations(matrices: np.ndarray) -> np.ndarray:
    left, _, right = np.linalg.svd(matrices)
    left[..., 2] *= np.sign(np.linalg.det(left @ right))[:, None]  # never a reflection
    return np.asarray(Rotation.from_matrix(left @ right).as_matrix())


def fly_through(cameras: list[Camera], frames: int) -> list[Camera]:
    """A path near the cameras, smoothed and at a steady pace, with the lens of the first that is not stray."""
    keys = without_strays([cameras[index] for index in spaced(len(cameras), _KEYS)])
    lens = replace(keys[0], cx=keys[0].width / 2, cy=keys[0].height / 2)
    if len(keys) < 2:
        return [lens] * frames
    unit = extent.camera_radius(keys) or 1.0
    origin = keys[0].position
    poses = np.array([[*(key.position - origin) / unit, *key.rotation[::-1].ravel()] for key in keys])
    poses = poses[_tour(poses[:, _POSITION_AND_FORWARD])]

    bends = min(max(len(keys), _FEWEST_BENDS), _MOST_BENDS)
    smoothed = gaussian_filter1d(_evenly(poses, _SAMPLES), _SAMPLES / bends, axis=0, mode="nearest")
    path = _evenly(smoothed, frames)
    rotations = _nearest_rotations(path[:, _AXES].reshape(-1, 3, 3)[:, ::-1])
    positions = origin + unit * path[:, _POSITION]
    return [
        replace(lens, rotation=rotation, position=position)
        for rotation, position in zip(rotations, positions, strict=True)
    ]
