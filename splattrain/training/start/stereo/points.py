"""Dense points from stereo.

A pixel's depth counts if its matches with two different photos agree, and the depth maps of other photos confirm it.
A wrong point behind a wall would never be seen in training, and so would stay there as fog.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from splattrain.geometry import extent
from splattrain.geometry.camera import Camera, project, unproject
from splattrain.scene.model import Points
from splattrain.scene.photos.store import ImageStore
from splattrain.support.sampling import spaced
from splattrain.support.threads import in_order
from splattrain.training.start.stereo.matching import inverse_depths
from splattrain.training.thumbnails import Thumbnail, thumbnail

_MOST_PHOTOS = 48  # that get a depth map
_SIDE = 224  # a photo's shorter side
_SIDE_FOR_FEW_POINTS = 176  # matching takes half as long
_FEW_POINTS = 30_000
_AGREEMENT = 0.02  # of the depth
_CONFIRMATIONS = 2  # by depth maps besides a point's own, where enough of them cover it
_MAPS_PER_CONFIRMATION = 3
_CANDIDATES = 2  # for each point that is wanted

# The depths that are searched.
_MOST_KNOWN_POINTS = 5000
_FEWEST_KNOWN_POINTS = 20  # in a photo, for them to tell how far its subject is
_NEAR_QUANTILE = 0.1  # of their depths
_SUBJECT_QUANTILE = 0.4
_NEAREST = 0.3  # times the depth of the near points
_FARTHEST = 10  # times the depth of the subject

# The choice of partners.
_BEST_PARALLAX = 0.1  # radians
_LEAST_PARALLAX = 0.01
_MOST_FORWARD = 0.7  # the cosine between a baseline and the direction of view
_LEAST_ALIGNED = 0.5  # the cosine between two directions of view
_FORWARD_COST = 2  # these two are beside the logarithm of the parallax over the best
_LOOKING_AWAY_COST = 3  # for each radian


class _DepthMap(NamedTuple):
    photo: Thumbnail
    depths: np.ndarray  # [H, W]: NaN where unknown


def _partners(camera: Camera, distance: float, cameras: list[Camera]) -> np.ndarray:
    """The indices of the cameras that see the spot at `distance` from a little to the side, best first."""
    axis = camera.rotation[2]
    baselines = np.array([other.position for other in cameras]) - camera.position
    other_axes = np.array([other.rotation[2] for other in cameras])
    lengths = np.linalg.norm(baselines, axis=1)
    parallaxes = lengths / distance
    to_spot = distance * axis - baselines
    with np.errstate(all="ignore"):  # the camera itself has no baseline
        forward = np.abs(baselines @ axis) / lengths
        facing = (to_spot * other_axes).sum(1) / np.linalg.norm(to_spot, axis=1)
        costs = np.abs(np.log(parallaxes / _BEST_PARALLAX))
    costs += _FORWARD_COST * forward + _LOOKING_AWAY_COST * np.arccos(facing.clip(-1, 1))
    is_usable = (parallaxes > _LEAST_PARALLAX) & (forward < _MOST_FORWARD) & (other_axes @ axis > _LEAST_ALIGNED)
    best_first = np.argsort(costs, kind="stable")
    return best_first[is_usable[best_first]]


def _depth_maps(store: ImageStore, known: np.ndarray, side: int, threads: int) -> list[_DepthMap]:
    cameras = [view.camera for view in store.views]
    known = known[spaced(len(known), _MOST_KNOWN_POINTS)]
    usual_distance = extent.subject_distance(cameras, known)

    @cache
    def small(index: int) -> Thumbnail:
        return thumbnail(store, index, side)

    def with_depths(index: int) -> _DepthMap | None:
        seen = project(cameras[index], known)
        near = distance = usual_distance
        if seen.in_view.sum() >= _FEWEST_KNOWN_POINTS:
            near, distance = np.quantile(seen.depth[seen.in_view], [_NEAR_QUANTILE, _SUBJECT_QUANTILE]).tolist()
        partners = _partners(cameras[index], distance, cameras)[:2].tolist()
        if len(partners) < 2:
            return None
        photo = small(index)
        first, second = (inverse_depths(photo, small(each), _NEAREST * near, _FARTHEST * distance) for each in partners)
        mean = (first + second) / 2
        return _DepthMap(photo, np.where(np.abs(first - second) < _AGREEMENT * mean, 1 / mean, np.nan))

    results = in_order(with_depths, spaced(len(cameras), _MOST_PHOTOS).tolist(), threads)
    return [each for each in results if each is not None]


def _candidates(maps: list[_DepthMap], count: int, random: np.random.Generator) -> Points:
    """About `count`, spread evenly over the pixels that have a depth."""
    matched = sum(np.isfinite(depths).sum() for _, depths in maps)
    positions = [np.zeros((0, 3))]
    colours = [np.zeros((0, 3))]
    for photo, depths in maps:
        pixels = np.argwhere(np.isfinite(depths))
        rows, columns = pixels[random.random(len(pixels)) * matched < count].T
        positions.append(unproject(photo.camera, columns + 0.5, rows + 0.5, depths[rows, columns]))
        colours.append(photo.pixels[rows, columns])
    return Points(np.concatenate(positions), np.concatenate(colours).astype(np.uint8))


def _verdicts(depth_map: _DepthMap, positions: np.ndarray) -> np.ndarray:
    """`[2, N]`: whether the map has a depth in each point's direction, and whether that is the point's."""
    u, v, depths, in_view = project(depth_map.photo.camera, positions)
    mapped = np.full(len(positions), np.nan)
    mapped[in_view] = depth_map.depths[v[in_view].astype(int), u[in_view].astype(int)]
    return np.stack([np.isfinite(mapped), np.abs(depths - mapped) < _AGREEMENT * mapped])


def _is_confirmed(maps: list[_DepthMap], positions: np.ndarray, threads: int) -> np.ndarray:
    counts = np.zeros((2, len(positions)), int)
    for verdicts in in_order(lambda each: _verdicts(each, positions), maps, threads):
        counts += verdicts
    covering, agreeing = counts - 1  # without the point's own map
    return np.asarray(agreeing >= np.minimum(_CONFIRMATIONS, covering // _MAPS_PER_CONFIRMATION))


def stereo_points(
    store: ImageStore, count: int, known: np.ndarray, random: np.random.Generator, threads: int
) -> Points:
    """At most `count`. `known` are the scene's own positions."""
    maps = _depth_maps(store, known, _SIDE_FOR_FEW_POINTS if count < _FEW_POINTS else _SIDE, threads)
    candidates = _candidates(maps, _CANDIDATES * count, random)
    rows = random.permutation(np.flatnonzero(_is_confirmed(maps, candidates.positions, threads)))[:count]
    return Points(candidates.positions[rows], candidates.colours[rows])
