"""Seed points where structure from motion left none: on plain walls, in the sky, or everywhere.

A seed lies on a ray of a photo, at the depth where the photos taken nearest to it agree best with
its colour. Near known points, only depths at or a little behind theirs are tried: a wrong guess
behind a surface is hidden, and one in front of it becomes a floater.
"""

import numpy as np
from scipy.spatial import KDTree

from splattrain.geometry import extent
from splattrain.geometry.camera import project
from splattrain.scene.model import Points
from splattrain.scene.photos.store import ImageStore
from splattrain.support.sampling import spaced
from splattrain.support.threads import in_order
from splattrain.training.thumbnails import Thumbnail, thumbnail

_PHOTOS = 64  # how many are used
_SIDE = 96  # their shorter side
_MOST_KNOWN_POINTS = 20_000
_JUDGES = 8  # photos that judge a depth
_NEIGHBOURS = 8  # known points that suggest a depth
_RAYS_TRIED = 3  # for each one that gets a seed
_NEAR_KNOWN = np.geomspace(0.9, 1.5, 17)  # edges of the depth bins, over the known points' depth
_BLIND = np.geomspace(0.4, 4, 49)  # the same, over the distance at which the cameras' axes meet

# Colour differences, summed over 8-bit RGB.
_WORST_MISMATCH = 90  # a cap, because the point may be hidden from the judge
_OUT_OF_VIEW_MISMATCH = 50


def _candidates(
    photo: Thumbnail, count: int, known: np.ndarray, distance: float, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """For each of `count` rays, the points on it to try, `[count, depths, 3]`, and its colour."""
    camera = photo.camera
    tried = _RAYS_TRIED * count
    usable_pixels = np.flatnonzero(photo.solid) if photo.solid.any() else np.arange(photo.solid.size)
    y, x = np.divmod(random.choice(usable_pixels, tried), camera.width)
    places = np.stack([x, y], 1) + random.random((tried, 2))

    seen = project(camera, known)
    if seen.in_view.sum() > _NEIGHBOURS:
        known_places = np.stack([seen.u, seen.v], 1)[seen.in_view]
        gaps, nearest = KDTree(known_places).query(places, _NEIGHBOURS)
        # Sample without replacement, weighted by the gap, to prefer the rays that are far from any known point.
        priority = gaps.mean(1) / random.exponential(size=tried)
        chosen = np.argsort(-priority, kind="stable")[:count]
        known_depths = np.median(seen.depth[seen.in_view][nearest[chosen]], axis=1)
        bin_edges = known_depths[:, None] * _NEAR_KNOWN
    else:
        chosen = np.arange(count)
        bin_edges = np.tile(distance * _BLIND, (count, 1))

    depths = bin_edges[:, :-1] + np.diff(bin_edges) * random.random((count, 1))
    at_unit_depth = (places[chosen] - (camera.cx, camera.cy)) / (camera.fx, camera.fy)
    rays = np.hstack([at_unit_depth, np.ones((count, 1))]) @ camera.rotation
    points = camera.position + depths[..., None] * rays[:, None]
    return points, photo.pixels[y[chosen], x[chosen]]


def _mismatch(judge: Thumbnail, candidates: np.ndarray, colours: np.ndarray) -> np.ndarray:
    """`[count, depths]`: how far each ray's colour is from what this photo shows at each of its candidates."""
    seen = project(judge.camera, candidates.reshape(-1, 3))
    rows = np.where(seen.in_view, seen.v, 0).astype(int)
    columns = np.where(seen.in_view, seen.u, 0).astype(int)
    shown = judge.pixels[rows, columns].reshape(candidates.shape)
    difference = np.abs(shown - colours[:, None]).sum(-1)
    in_view = seen.in_view.reshape(difference.shape)
    return np.where(in_view, np.minimum(difference, _WORST_MISMATCH), _OUT_OF_VIEW_MISMATCH)


def _judges(poses: np.ndarray, pose: np.ndarray) -> np.ndarray:
    """The photos taken nearest to `pose`. Where there are enough, every second one, for a wider baseline."""
    apart = np.linalg.norm(poses - pose, axis=2).sum(1)
    others = np.argsort(apart, kind="stable")[1:]
    if len(others) < 2 * _JUDGES:
        return others
    return others[: 2 * _JUDGES : 2]


def seed_points(
    store: ImageStore, count: int, known: np.ndarray, random: np.random.Generator, threads: int = 1
) -> Points:
    """`count` more points, from the training photos and the `known` positions."""
    cameras = [view.camera for view in store.views]
    distance = extent.subject_distance(cameras, known)
    chosen = spaced(len(cameras), min(_PHOTOS, count))
    photos = list(in_order(lambda index: thumbnail(store, index, _SIDE), chosen, threads))
    poses = np.array([[photo.camera.position / distance, photo.camera.rotation[2]] for photo in photos])
    known = known[spaced(len(known), _MOST_KNOWN_POINTS)]
    per_photo = count // len(photos)

    def drawn(index: int) -> tuple[int, np.ndarray, np.ndarray, np.ndarray]:
        """All that takes random numbers, which one thread draws in a fixed order."""
        candidates, colours = _candidates(photos[index], per_photo, known, distance, random)
        cost = random.random(candidates.shape[:2])  # where the photos cannot tell, any depth will do
        return index, candidates, colours, cost

    def judged(draw: tuple[int, np.ndarray, np.ndarray, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        index, candidates, colours, cost = draw
        for judge in _judges(poses, poses[index]):
            cost += _mismatch(photos[judge], candidates, colours)
        return candidates[np.arange(per_photo), cost.argmin(1)], colours.astype(np.uint8)

    positions, colours = zip(*in_order(judged, map(drawn, range(len(photos))), threads), strict=True)
    return Points(np.concatenate(positions), np.concatenate(colours))
