"""A smooth path along a scene's cameras."""

from dataclasses import replace

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist
from scipy.spatial.transform import Rotation

from splattrain.camera import Camera
from splattrain.scene import extent

_KEYS = 200  # the most cameras that shape a path

# A gap parts two groups of cameras when it is wider than both of these:
_GAP_IN_RADII = 2  # times the median distance from the middle of the cameras
_GAP_IN_STEPS = 4  # times the upper quartile of the distances between nearest neighbours
_STEADY_STRIDE = 0.5  # the most that a step of a steady walk differs from the one before, as a share of its length
_SMALLEST_GROUP = 3  # positions; a group with fewer is stray
_MOST_STRAYS = 1 / 3  # as a share of the positions; with more, the cameras are just far apart


def _strides(positions: np.ndarray, order: np.ndarray) -> np.ndarray:
    """`[N, N]`: true between positions, visited in `order`, where two steps in a row are nearly the same."""
    steps = np.diff(positions[order], axis=0)
    change = np.linalg.norm(steps[1:] - steps[:-1], axis=1)
    starts = np.flatnonzero(change < _STEADY_STRIDE * np.linalg.norm(steps[1:], axis=1))
    is_stride = np.zeros((len(positions), len(positions)), bool)
    is_stride[order[starts], order[starts + 1]] = True
    is_stride[order[starts + 1], order[starts + 2]] = True
    return is_stride


def _without_strays(cameras: list[Camera]) -> list[Camera]:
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
    apart, order = np.linalg.norm(poses[:, None] - poses, axis=2), np.arange(len(poses))
    given = apart[order[:-1], order[1:]].sum()
    for _ in range(10 * len(poses)):
        a, b = order[:-1], order[1:]
        gain = np.triu(apart[a, b][:, None] + apart[a, b] - apart[np.ix_(a, a)] - apart[np.ix_(b, b)], 2)
        i, j = np.unravel_index(gain.argmax(), gain.shape)
        if gain[i, j] <= 1e-9:
            break
        order[i + 1 : j + 1] = order[i + 1 : j + 1][::-1].copy()
    return order if apart[order[:-1], order[1:]].sum() < 0.8 * given else np.arange(len(poses))


def _evenly(values: np.ndarray, pace: np.ndarray, count: int) -> np.ndarray:
    """`count` rows of `values`, equally far apart as measured in `pace`."""
    travelled = np.concatenate([[0], np.cumsum(np.linalg.norm(np.diff(pace, axis=0), axis=1) + 1e-9)])
    return np.stack([np.interp(np.linspace(0, travelled[-1], count), travelled, column) for column in values.T], 1)


def fly_through(cameras: list[Camera], frames: int) -> list[Camera]:
    """A path near the cameras, smoothed and at a steady pace, with the lens of the first that is not stray."""
    keys = _without_strays([cameras[index] for index in extent.spaced(len(cameras), _KEYS)])
    lens = replace(keys[0], cx=keys[0].width / 2, cy=keys[0].height / 2)
    if len(keys) < 2:
        return [lens] * frames
    unit, origin = extent.camera_radius(keys) or 1.0, keys[0].position
    poses = np.array([[*(key.position - origin) / unit, *key.rotation[::-1].ravel()] for key in keys])
    poses = poses[_tour(poses[:, :6])]
    path = gaussian_filter1d(
        _evenly(poses, poses[:, :6], 2000), 2000 / min(max(len(keys), 8), 40), axis=0, mode="nearest"
    )
    path = _evenly(path, path[:, :6], frames)
    left, _, right = np.linalg.svd(path[:, 3:].reshape(-1, 3, 3)[:, ::-1])  # the rotations nearest to the blends
    left[..., 2] *= np.sign(np.linalg.det(left @ right))[:, None]
    rotations = Rotation.from_matrix(left @ right).as_matrix()
    return [
        replace(lens, rotation=rotation, position=origin + unit * pose[:3])
        for rotation, pose in zip(rotations, path, strict=True)
    ]
