"""Seed points where structure from motion left none: on plain walls, in the sky, or everywhere.

A seed lies on a ray of a photo, at the depth where the photos taken nearest to it agree best with
its colour. Near known points, only depths at or a little behind theirs are tried: a wrong guess
behind a surface is hidden, and one in front of it becomes a floater.
"""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from splattrain.camera import Camera, project, shrunk
from splattrain.scene import extent
from splattrain.scene.model import Points
from splattrain.scene.store import ImageStore, reduced

_PHOTOS, _SIDE = 64, 96  # how many photos are used, and their shorter side
_NEIGHBOURS = 8  # photos that judge a depth, and known points that suggest one
_NEAR_KNOWN = np.geomspace(0.9, 1.5, 17)  # edges of the depth bins, over the known points' depth
_BLIND = np.geomspace(0.4, 4, 49)  # the same, over the distance at which the cameras' axes meet


class _Thumbnail(NamedTuple):
    camera: Camera
    pixels: np.ndarray  # float32 [H, W, 3]
    solid: np.ndarray  # [H, W]: neither masked nor empty


def _thumbnail(store: ImageStore, index: int) -> _Thumbnail:
    camera = store.views[index].camera
    size = shrunk(camera.width, camera.height, max(1, min(camera.width, camera.height) / _SIDE))
    photo = reduced(store.photo(index), *size)
    solid = np.ones(size[::-1], bool)
    for plane, least in ((photo.alpha, 128), (photo.keep, 1)):
        if plane is not None:
            solid &= plane.numpy() >= least
    return _Thumbnail(camera.resized(*size), photo.pixels.permute(1, 2, 0).numpy().astype(np.float32), solid)


def _candidates(
    photo: _Thumbnail, count: int, known: np.ndarray, distance: float, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """For each of `count` rays, the points on it to try, `[count, depths, 3]`, and its colour."""
    camera, usable = photo.camera, np.flatnonzero(photo.solid) if photo.solid.any() else photo.solid.size
    y, x = np.divmod(random.choice(usable, 3 * count), camera.width)
    places = np.stack([x, y], 1) + random.random((3 * count, 2))
    u, v, depth, inside = project(camera, known)
    chosen, edges = np.arange(count), np.tile(distance * _BLIND, (count, 1))
    if inside.sum() > _NEIGHBOURS:  # prefer the rays that are far from any known point
        gaps, nearest = KDTree(np.stack([u, v], 1)[inside]).query(places, _NEIGHBOURS)
        chosen = np.argsort(-gaps.mean(1) / random.exponential(size=len(places)), kind="stable")[:count]
        edges = np.median(depth[inside][nearest[chosen]], axis=1)[:, None] * _NEAR_KNOWN
    depths = edges[:, :-1] + np.diff(edges) * random.random((count, 1))
    slopes = (places[chosen] - (camera.cx, camera.cy)) / (camera.fx, camera.fy)
    rays = np.hstack([slopes, np.ones((count, 1))]) @ camera.rotation
    return camera.position + depths[..., None] * rays[:, None], photo.pixels[y[chosen], x[chosen]]


def _mismatch(judge: _Thumbnail, candidates: np.ndarray, colours: np.ndarray) -> np.ndarray:
    """Capped, because the point may be hidden from this photo, and middling where it is out of view."""
    u, v, _, inside = project(judge.camera, candidates.reshape(-1, 3))
    found = judge.pixels[np.where(inside, v, 0).astype(int), np.where(inside, u, 0).astype(int)]
    difference = np.abs(found.reshape(candidates.shape) - colours[:, None]).sum(-1)
    return np.where(inside.reshape(difference.shape), np.minimum(difference, 90), 50)


def seed_points(store: ImageStore, count: int, known: np.ndarray, random: np.random.Generator) -> Points:
    """`count` more points, from the training photos and the `known` positions."""
    cameras = [view.camera for view in store.views]
    distance = extent.viewing_distance(cameras, known) or extent.focus_distance(cameras)
    photos = [_thumbnail(store, index) for index in extent.spaced(len(cameras), min(_PHOTOS, count))]
    poses = np.array([[photo.camera.position / distance, photo.camera.rotation[2]] for photo in photos])
    known, each, positions, colours = known[extent.spaced(len(known), 20_000)], count // len(photos), [], []
    for photo, pose in zip(photos, poses, strict=True):
        candidates, colour = _candidates(photo, each, known, distance, random)
        nearest = np.argsort(np.linalg.norm(poses - pose, axis=2).sum(1), kind="stable")[1 : 1 + 2 * _NEIGHBOURS]
        cost = random.random(candidates.shape[:2])  # where the photos cannot tell, any depth will do
        for judge in nearest[:: 2 if len(nearest) == 2 * _NEIGHBOURS else 1]:
            cost += _mismatch(photos[judge], candidates, colour)
        positions.append(candidates[np.arange(each), cost.argmin(1)])
        colours.append(colour.astype(np.uint8))
    return Points(np.concatenate(positions), np.concatenate(colours))
