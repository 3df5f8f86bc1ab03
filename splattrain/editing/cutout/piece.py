"""The piece of the surface that is the object: its body and its foot, and what is in doubt about them."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from splattrain.editing.cutout.body import FEWEST_VOXELS, LONGEST_GAP, body_in, headroom
from splattrain.editing.cutout.stage import NoObjectError
from splattrain.editing.cutout.supports import Support, floors_and_walls, pedestal_in, refitted_beside
from splattrain.editing.cutout.surface import VOXEL, Surface

_FOOT_REACH = 1.2 * VOXEL  # sideways, from the object's body to a point of its foot
_STRAY_SHARE = 0.001  # of the object's voxels, at each end of an axis
_FLAT_SHARE = 0.5  # of a masked object's pixels. With more on a support, it is too flat to be parted by height

_FRAMED = 0.5  # of the photos. What lies in fewer is not what they are of
_WIDEST_RADIUS = 1.2  # beyond which that is cut off
_MOST_SHARE_UNFRAMED = 0.02  # of the object's voxels
_HIGHER_CLEARANCES = VOXEL * np.array([1.5, 2, 3, 4.5, 7])
_ALONE = 0.97  # with this share of all pixels, a piece has no surroundings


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


def _foot(surface: Surface, body: Surface, support: Support) -> np.ndarray:
    """The points that join the body to a support."""
    heights = support.heights(surface.points)
    low = surface.points[(heights > support.roughness) & (heights <= support.clearance)]
    lowest = body.points[support.heights(body.points) < support.clearance + VOXEL]
    gaps, _ = KDTree(support.flattened(lowest)).query(support.flattened(low), distance_upper_bound=_FOOT_REACH)
    return np.asarray(low[np.isfinite(gaps)])


def _floor_under(points: np.ndarray, supports: list[Support]) -> Support | None:
    level = [each for each in supports if each.is_level and headroom(points, [each]).min() < LONGEST_GAP]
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
            higher, _ = body_in(surface, raised)
            if not _runs_out(higher):
                return _piece(surface, higher, raised, ["What the object rests on is uneven, so its base is a guess"])
    is_aside = _is_unframed(body) & (np.linalg.norm(body.points[:, :2], axis=1) > _WIDEST_RADIUS)
    if not is_aside.any():  # it is only tall, as a statue in close-up photos is
        return _piece(surface, body, supports, ["Few photos show all of the object, so it may include what it touches"])
    framed, _ = body_in(body.select(~is_aside), supports)
    doubt = "The object is joined to something that runs out of the photos, so where it ends is a guess"
    return _piece(surface, framed, supports, [doubt])


def piece_by_shape(surface: Surface, cameras: np.ndarray) -> Piece:
    """What the photos are aimed at, as far as that is joined above its supports. `cameras` are their positions."""
    supports = floors_and_walls(surface, cameras)
    body, _ = body_in(surface, supports)
    if body.pixels.sum() > _ALONE:
        return _piece(surface, body, supports, [])
    if pedestal := pedestal_in(body, cameras):
        supports.append(pedestal)
        body, _ = body_in(surface, supports)
    supports = [refitted_beside(support, surface, body) for support in supports]
    body, has_rival = body_in(surface, supports)
    if _runs_out(body):
        return _parted(surface, body, supports)

    doubts = []
    if not supports:
        doubts.append("No flat table, ground or wall was found, so whatever touches the object is kept with it")
    elif headroom(body.points, supports).min() > LONGEST_GAP:
        doubts.append("The object touches no table, ground or wall, so thin legs or a stand may be missing")
    if has_rival:
        doubts.append("Something else is near the middle of the photos too, and was left out")
    return _piece(surface, body, supports, doubts)


def piece_in_masks(surface: Surface, cameras: np.ndarray) -> Piece:
    """The supports still trim a mask that is drawn too wide."""
    supports = floors_and_walls(surface, cameras)
    held = surface.select(surface.mask_votes > 0)
    if len(held) < FEWEST_VOXELS:
        raise NoObjectError("the masks agree on no part of it")
    if held.pixels[headroom(held.points, supports) <= 0].sum() > _FLAT_SHARE * held.pixels.sum():
        body, _ = body_in(held, [])
        return Piece(body.points, [], _floor_under(body.points, supports), [])
    allowed = surface.select(surface.mask_votes >= 0)
    body, _ = body_in(allowed, supports)
    return _piece(allowed, body, supports, [])
