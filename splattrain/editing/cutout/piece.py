"""The piece of the surface that is the object."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from splattrain.editing.cutout.stage import NoObjectError
from splattrain.editing.cutout.supports import Support, floors_and_walls, pedestal_in, refitted_beside
from splattrain.editing.cutout.surface import VOXEL, Surface, voxels_of

_NEIGHBOURS = np.ones((3, 3, 3), bool)
_LEAST_AIM = 0.04  # the object's share of what the photos are aimed at
_FEWEST_VOXELS = 30
_COMPANION_AIM = 0.35  # over that of the main part. The photos are of both, as of a pair of shoes
_RIVAL_AIM = 0.15  # the same, from which the user is told of a part that is left out
_LONGEST_GAP = 4 * VOXEL  # to a loose part, such as a leaf whose stalk is too thin to show
_FEWEST_LEG_VOXELS = 5
_LEG_REACH = 2 * VOXEL  # sideways, from its top to what it carries
_LEG_GAP = 0.4  # up to that, over the leg's height
_HOVERING_LEG_GAP = 4  # the same, for a body that nothing else holds up
_FOOT_REACH = 1.2 * VOXEL  # sideways, from the object's body to a point of its foot
_STRAY_SHARE = 0.001  # of the object's voxels, at each end of an axis
_FLAT_SHARE = 0.5  # of a masked object's pixels. With more on a support, it is too flat to be parted by height

_FRAMED = 0.5  # of the photos. What lies in fewer is not what they are of
_MOST_SHARE_UNFRAMED = 0.02  # of the object's voxels
_HIGHER_CLEARANCES = VOXEL * np.array([1.5, 2, 3, 4.5, 7])
_ALONE = 0.97  # with this share of all pixels, a piece has no surroundings
_NOTHING = "nothing stands out from the surface that its photos are aimed at"


class Piece(NamedTuple):
    points: np.ndarray
    supports: list[Support]  # that it was parted from
    floor: Support | None  # that it stands on
    doubts: list[str]  # sentences for the user

    @property
    def up(self) -> np.ndarray:
        return np.array([0.0, 0.0, 1.0]) if self.floor is None else self.floor.normal

    @property
    def foot(self) -> np.ndarray:
        """Beneath its middle: on its floor, or else level with its lowest point."""
        middle = np.quantile(self.points, [_STRAY_SHARE, 1 - _STRAY_SHARE], axis=0).mean(0)
        lowest = np.quantile(self.points @ self.up, _STRAY_SHARE) if self.floor is None else self.floor.offset
        return np.asarray(middle + (lowest - middle @ self.up) * self.up)


def _labels(points: np.ndarray) -> np.ndarray:
    """From 0. Points in voxels that touch have the same."""
    voxels = voxels_of(points)
    voxels -= voxels.min(0)
    is_filled = np.zeros(voxels.max(0) + 1, bool)
    is_filled[tuple(voxels.T)] = True
    return np.asarray(ndimage.label(is_filled, _NEIGHBOURS)[0][tuple(voxels.T)] - 1)


def _headroom(points: np.ndarray, supports: list[Support]) -> np.ndarray:
    """How far each point is beyond the clearance of the nearest support."""
    heights = [support.heights(points) - support.clearance for support in supports]
    return np.asarray(np.min([np.full(len(points), np.inf), *heights], 0))


def _with_loose_parts(points: np.ndarray, labels: np.ndarray, is_kept: np.ndarray, is_loose: np.ndarray) -> np.ndarray:
    """The last two have an entry for each label."""
    is_kept = is_kept.copy()
    added = points[is_kept[labels]]
    while len(added):
        rows = np.flatnonzero((is_loose & ~is_kept)[labels])
        gaps, _ = KDTree(added).query(points[rows], distance_upper_bound=_LONGEST_GAP)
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


def _body(surface: Surface, supports: list[Support]) -> tuple[Surface, bool]:
    """The object where it is clear of its supports, and whether the photos might be of something else too."""
    clear = surface.select(_headroom(surface.points, supports) > 0)
    if len(clear) < _FEWEST_VOXELS:
        raise NoObjectError(_NOTHING, masks_may_help=True)
    labels = _labels(clear.points)
    aims = np.bincount(labels, clear.aim)
    is_main = np.bincount(labels, clear.mask_votes > 0) >= _FEWEST_VOXELS
    if not is_main.any():
        is_main = (np.bincount(labels) >= _FEWEST_VOXELS) & (aims >= _COMPANION_AIM * aims.max())
        if aims[is_main].sum() <= _LEAST_AIM * surface.aim.sum():
            raise NoObjectError(_NOTHING, masks_may_help=True)
    stands = np.bincount(labels, _headroom(clear.points, supports) < 2 * VOXEL) > 0
    is_kept = _with_loose_parts(clear.points, labels, is_main, ~stands)
    is_kept[_legs(clear.points, labels, is_kept, stands)] = True
    has_rival = aims[~is_kept].max(initial=0) > _RIVAL_AIM * aims.max()
    return clear.select(is_kept[labels]), has_rival


def _foot(surface: Surface, body: Surface, support: Support) -> np.ndarray:
    """The points that join the body to a support."""
    heights = support.heights(surface.points)
    low = surface.points[(heights > support.roughness) & (heights <= support.clearance)]
    lowest = body.points[support.heights(body.points) < support.clearance + VOXEL]
    gaps, _ = KDTree(support.flattened(lowest)).query(support.flattened(low), distance_upper_bound=_FOOT_REACH)
    return np.asarray(low[np.isfinite(gaps)])


def _floor_under(points: np.ndarray, supports: list[Support]) -> Support | None:
    level = [each for each in supports if each.is_level and _headroom(points, [each]).min() < _LONGEST_GAP]
    return min(level, key=lambda each: each.heights(points).min(), default=None)


def _piece(surface: Surface, body: Surface, supports: list[Support], doubts: list[str]) -> Piece:
    points = np.concatenate([body.points, *(_foot(surface, body, support) for support in supports)])
    return Piece(points, supports, _floor_under(body.points, supports), doubts)


def _is_unframed(body: Surface) -> np.ndarray:
    return np.asarray(body.framed < _FRAMED * np.average(body.framed, weights=body.aim))


def _runs_out(body: Surface) -> bool:
    return bool(_is_unframed(body).mean() > _MOST_SHARE_UNFRAMED)


def _parted(surface: Surface, body: Surface, supports: list[Support]) -> Piece:
    """For a body that runs out of the photos. Often it is only folds, grass or bumps that join it to the rest."""
    for clearance in _HIGHER_CLEARANCES:
        raised = [support._replace(clearance=max(support.clearance, clearance)) for support in supports]
        with suppress(NoObjectError):
            higher, _ = _body(surface, raised)
            if not _runs_out(higher):
                return _piece(surface, higher, raised, ["What the object rests on is uneven, so its base is a guess"])
    framed, _ = _body(body.select(~_is_unframed(body)), supports)
    doubt = "The object is joined to something that runs out of the photos, so where it ends is a guess"
    return _piece(surface, framed, supports, [doubt])


def piece_by_shape(surface: Surface, cameras: np.ndarray) -> Piece:
    """What the photos are aimed at, as far as that is joined above its supports. `cameras` are their positions."""
    supports = floors_and_walls(surface, cameras)
    body, _ = _body(surface, supports)
    if body.pixels.sum() > _ALONE:
        return _piece(surface, body, supports, [])
    if pedestal := pedestal_in(body, cameras):
        supports.append(pedestal)
        body, _ = _body(surface, supports)
    supports = [refitted_beside(support, surface, body) for support in supports]
    body, has_rival = _body(surface, supports)
    if _runs_out(body):
        return _parted(surface, body, supports)

    doubts = []
    if not supports:
        doubts.append("No flat table, ground or wall was found, so whatever touches the object is kept with it")
    elif _headroom(body.points, supports).min() > _LONGEST_GAP:
        doubts.append("The object touches no table, ground or wall, so thin legs or a stand may be missing")
    if has_rival:
        doubts.append("Something else is near the middle of the photos too, and was left out")
    return _piece(surface, body, supports, doubts)


def piece_in_masks(surface: Surface, cameras: np.ndarray) -> Piece:
    """The supports still trim a mask that is drawn too wide."""
    supports = floors_and_walls(surface, cameras)
    held = surface.select(surface.mask_votes > 0)
    if len(held) < _FEWEST_VOXELS:
        raise NoObjectError("the masks agree on no part of it")
    if held.pixels[_headroom(held.points, supports) <= 0].sum() > _FLAT_SHARE * held.pixels.sum():
        body, _ = _body(held, [])
        return Piece(body.points, [], _floor_under(body.points, supports), [])
    allowed = surface.select(surface.mask_votes >= 0)
    body, _ = _body(allowed, supports)
    return _piece(allowed, body, supports, [])
