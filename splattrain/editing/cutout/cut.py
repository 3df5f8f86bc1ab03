"""The steps from a splat to its object."""

from dataclasses import replace
from typing import NamedTuple

import msgspec
import numpy as np

from splattrain.backends.backend import Backend
from splattrain.editing.aligning import levelled, with_up
from splattrain.editing.cutout.lifting import is_of_object, standing_alone
from splattrain.editing.cutout.masks import Masks
from splattrain.editing.cutout.mattes import Region, matte_of, ring_mattes
from splattrain.editing.cutout.piece import Piece, piece_by_shape, piece_in_masks
from splattrain.editing.cutout.stage import NoObjectError, Sight, shows, stage_of
from splattrain.editing.cutout.surface import surface_seen
from splattrain.events import ShowProgress
from splattrain.geometry.motion import moved, moved_camera, moved_table
from splattrain.geometry.splat import Splat, selected
from splattrain.geometry.world import Similarity
from splattrain.rendering.surface_depth import SurfaceDepth
from splattrain.support.errors import SplatTrainError
from splattrain.support.sampling import spaced
from splattrain.support.text import counted

_MOST_SIGHTS = 48
_UP = np.array([0.0, 0.0, 1.0])  # of the stage
_STRAY_SHARE = 0.001  # of the object's voxels, at each end of an axis
_REMEDY = "Give --masks FOLDER with masks of a few photos, or crop to a box in splattrain view."


class CutOut(NamedTuple):
    splat: Splat  # the object where it was, with the up of what it stands on
    foot: np.ndarray  # the point beneath its middle, relative to the splat's offset
    verdict: str  # for the user
    doubts: list[str]


def stood_on(splat: Splat, foot: np.ndarray) -> Splat:
    """Upright, with the foot at the origin."""
    to_origin = Similarity.of(translation=-foot - splat.gaussians.offset)
    return levelled(moved(splat, to_origin, offset=np.zeros(3)))


def _sights(cameras: list[Sight]) -> list[Sight]:
    """Those with a mask come first."""
    masked = [each for each in cameras if each.mask is not None]
    others = [each for each in cameras if each.mask is None and shows(each.camera, np.zeros(3))]
    return masked + [others[index] for index in spaced(len(others), max(0, _MOST_SIGHTS - len(masked)))]


def _up_and_foot(piece: Piece) -> tuple[np.ndarray, np.ndarray]:
    up = _UP if piece.floor is None else piece.floor.normal
    middle = np.quantile(piece.points, [_STRAY_SHARE, 1 - _STRAY_SHARE], axis=0).mean(0)
    lowest = np.quantile(piece.points @ up, _STRAY_SHARE) if piece.floor is None else piece.floor.offset
    return up, middle + (lowest - middle @ up) * up


def _verdict(piece: Piece, masks: Masks | None) -> str:
    means = f"by {counted(len(masks), 'mask')}" if masks else "by its shape"
    foot = "its lowest point is level with the origin" if piece.floor is None else "stands on the origin"
    return f"The object was found {means}. It is upright, and {foot}"


def _cut_out(splat: Splat, masks: Masks | None, backend: Backend, progress: ShowProgress) -> CutOut:
    to_stage = stage_of(splat)
    staged = Splat(replace(splat.gaussians, table=moved_table(splat.gaussians, to_stage)))
    cameras = [moved_camera(camera, to_stage) for camera in splat.plain_cameras]
    sights = _sights([Sight(camera, (masks or {}).get(index)) for index, camera in enumerate(cameras)])
    depth = SurfaceDepth(staged.gaussians)
    surface = surface_seen(depth, sights, progress)
    positions = np.array([sight.camera.position for sight in sights])
    piece = (piece_in_masks if masks else piece_by_shape)(surface, positions)

    region = Region(piece)
    mattes = []
    for done, sight in enumerate(sights, 1):
        if matte := matte_of(sight, region, depth):
            mattes.append(matte)
        progress("Outlining the object", done, len(sights), "view")
    chosen = selected(staged, is_of_object(staged, region, mattes, backend))
    if not len(chosen.gaussians):
        raise NoObjectError("no Gaussian belongs to it alone")
    alone = standing_alone(chosen, staged, mattes + ring_mattes(piece), backend, progress)

    from_stage = to_stage.inverse()
    world = msgspec.structs.replace(splat.world, dome=None)
    gaussians = replace(splat.gaussians, table=moved_table(alone.gaussians, from_stage), world=world)
    up, foot = _up_and_foot(piece)
    upright = with_up(replace(splat, gaussians=gaussians), from_stage.rotation.apply(up))
    doubts = [f"{doubt}. Look at the result. {_REMEDY}" for doubt in piece.doubts]
    return CutOut(upright, from_stage.apply(foot), _verdict(piece, masks), doubts)


def cut_out(splat: Splat, masks: Masks | None, backend: Backend, progress: ShowProgress, name: object) -> CutOut:
    """`name` stands for the splat in errors."""
    if not splat.cameras:
        raise SplatTrainError(
            f"{name} has no cameras, which tell what its object is. Give its scene with --scene, "
            "or crop to a box in splattrain view."
        )
    try:
        return _cut_out(splat, masks, backend, progress)
    except NoObjectError as error:
        remedy = _REMEDY if error.masks_may_help and not masks else "Crop to a box in splattrain view."
        raise SplatTrainError(f"{name} has no object that can be cut out: {error}. {remedy}") from error
