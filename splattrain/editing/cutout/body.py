"""The object's body: the connected voxels above its supports that the photos are aimed at."""

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from splattrain.editing.cutout.stage import NoObjectError
from splattrain.editing.cutout.supports import Support
from splattrain.editing.cutout.surface import VOXEL, Surface, voxels_of

_NEIGHBOURS = np.ones((3, 3, 3), bool)
_LEAST_AIM = 0.04  # the object's share of what the photos are aimed at
FEWEST_VOXELS = 30
_COMPANION_AIM = 0.35  # over that of the main part. The photos are of both, as of a pair of shoes
_RIVAL_AIM = 0.15  # the same, from which the user is told of a part that is left out
LONGEST_GAP = 4 * VOXEL  # to a loose part, such as a leaf whose stalk is too thin to show
_FEWEST_LEG_VOXELS = 5
_LEG_REACH = 2 * VOXEL  # sideways, from its top to what it carries
_LEG_GAP = 0.4  # up to that, over the leg's height
_HOVERING_LEG_GAP = 4  # the same, for a body that nothing else holds up
_NOTHING = "nothing stands out from the surface that its photos are aimed at"


def _labels(points: np.ndarray) -> np.ndarray:
    """From 0. Points in voxels that touch have the same."""
    voxels = voxels_of(points)
    voxels -= voxels.min(0)
    is_filled = np.zeros(voxels.max(0) + 1, bool)
    is_filled[tuple(voxels.T)] = True
    return np.asarray(ndimage.label(is_filled, _NEIGHBOURS)[0][tuple(voxels.T)] - 1)


def headroom(points: np.ndarray, supports: list[Support]) -> np.ndarray:
    """How far each point is beyond the clearance of the nearest support."""
    heights = [support.heights(points) - support.clearance for support in supports]
    return np.asarray(np.min([np.full(len(points), np.inf), *heights], 0))


def _with_loose_parts(points: np.ndarray, labels: np.ndarray, is_kept: np.ndarray, is_loose: np.ndarray) -> np.ndarray:
    """The last two have an entry for each label."""
    is_kept = is_kept.copy()
    added = points[is_kept[labels]]
    while len(added):
        rows = np.flatnonzero((is_loose & ~is_kept)[labels])
        gaps, _ = KDTree(added).query(points[rows], distance_upper_bound=LONGEST_GAP)
        reached = labels[rows[np.isfinite(gaps)]]
        is_kept[reached] = True
        added = points[np.isin(labels, reached)]
    return is_kept


def _gap_above(part: np.ndarray, body: np.ndarray) -> float:
    """From the top of a part straight up to the body."""
    top = part[part[:, 2].argmax()]
    is_over = (body[:, 2] >= top[2]) & (np.linalg.norm(body[:, :2] - top[:2], axis=1) < _LEG_REACH)
    return float(body[is_over, 2].min(initial=np.inf) - top[2])


def _legs(points: np.ndarray, labels: np.ndarray, is_kept: np.ndarray, stands: np.ndarray) -> list[int]:
    """The labels of parts that stand under the body. Photos from above do not show where legs meet a seat."""
    body = points[is_kept[labels]]
    longest_gap = _LEG_GAP if np.any(stands & is_kept) else _HOVERING_LEG_GAP
    legs = []
    for label in np.flatnonzero(stands & ~is_kept & (np.bincount(labels) >= _FEWEST_LEG_VOXELS)):
        part = points[labels == label]
        if _gap_above(part, body) < longest_gap * np.ptp(part[:, 2]):
            legs.append(int(label))
    return legs


def body_in(surface: Surface, supports: list[Support]) -> tuple[Surface, bool]:
    """The object where it is clear of its supports, and whether the photos might be of something else too."""
    clear = surface.select(headroom(surface.points, supports) > 0)
    if len(clear) < FEWEST_VOXELS:
        raise NoObjectError(_NOTHING, masks_may_help=True)
    labels = _labels(clear.points)
    aims = np.bincount(labels, clear.aim)
    is_main = np.bincount(labels, clear.mask_votes > 0) >= FEWEST_VOXELS
    if not is_main.any():
        is_main = (np.bincount(labels) >= FEWEST_VOXELS) & (aims >= _COMPANION_AIM * aims.max())
        if aims[is_main].sum() <= _LEAST_AIM * surface.aim.sum():
            raise NoObjectError(_NOTHING, masks_may_help=True)
    stands = np.bincount(labels, headroom(clear.points, supports) < 2 * VOXEL) > 0
    is_kept = _with_loose_parts(clear.points, labels, is_main, ~stands)
    is_kept[_legs(clear.points, labels, is_kept, stands)] = True
    has_rival = aims[~is_kept].max(initial=0) > _RIVAL_AIM * aims.max()
    return clear.select(is_kept[labels]), has_rival
