"""The steps from a splat to its object."""

from dataclasses import replace
from typing import NamedTuple

import msgspec
import numpy as np

from splattrain.backends.backend import Backend
from splattrain.editing.aligning import levelled, with_up
from splattrain.editing.cutout.lifting import chosen_by, standing_alone
from splattrain.editing.cutout.masks import Masks
from splattrain.editing.cutout.mattes import Region, matte_of, ring_mattes
from splattrain.editing.cutout.piece import Piece, piece_by_shape, piece_in_masks
from splattrain.editing.cutout.stage import NoObjectError, Sight, shows, stage_of
from splattrain.editing.cutout.surface import surface_seen
from splattrain.events import ShowProgress
from splattrain.geometry.motion import moved, moved_camera, moved_table
from splattrain.geometry.splat import Splat
from splattrain.geometry.world import Similarity
from splattrain.rendering.surface_depth import SurfaceDepth
from splattrain.support.errors import SplatTrainError
from splattrain.support.sampling import spaced
from splattrain.support.text import counted

_MOST_SIGHTS = 48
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


def _sights(splat: Splat, masked: list[Sight], to_stage: Similarity) -> list[Sight]:
    """Those with a mask, and then others that are aimed at the object."""
    focus = to_stage.inverse().apply(np.zeros(3))
    taken = [sight.camera for sight in masked]
    others = [Sight(camera) for camera in splat.plain_cameras if camera not in taken and shows(camera, focus)]
    sights = masked + [others[index] for index in spaced(len(others), max(0, _MOST_SIGHTS - len(masked)))]
    return [Sight(moved_camera(camera, to_stage), mask) for camera, mask in sights]


def _verdict(piece: Piece, masks: int, count: int) -> str:
    means = counted(masks, "mask") if masks else "its shape"
    foot = "its lowest point is level with the origin" if piece.floor is None else "stands on the origin"
    return f"Cut out the object by {means}: {count} gaussians. It is upright, and {foot}"


def _cut_out(splat: Splat, masks: Masks | None, backend: Backend, progress: ShowProgress) -> CutOut:
    to_stage = stage_of(splat)
    staged = Splat(replace(splat.gaussians, table=moved_table(splat.gaussians, to_stage)))
    masked = [] if masks is None else masks.sights(splat)
    sights = _sights(splat, masked, to_stage)
    depth = SurfaceDepth(staged.gaussians)
    surface = surface_seen(depth, sights, progress)
    positions = np.array([sight.camera.position for sight in sights])
    piece = (piece_in_masks if masked else piece_by_shape)(surface, positions)

    region = Region(piece)
    mattes = []
    for done, sight in enumerate(sights, 1):
        if matte := matte_of(sight, region, depth, masks_decide=bool(masked)):
            mattes.append(matte)
        progress("Outlining the object", done, len(sights), "view")
    ring = ring_mattes(region)
    chosen = chosen_by(staged, region, mattes, ring, backend)
    if not len(chosen.gaussians):
        raise NoObjectError("no Gaussian belongs to it alone")
    alone = standing_alone(chosen, staged, mattes + ring, backend, progress)

    from_stage = to_stage.inverse()
    world = msgspec.structs.replace(splat.world, dome=None)
    gaussians = replace(splat.gaussians, table=moved_table(alone.gaussians, from_stage), world=world)
    upright = with_up(replace(splat, gaussians=gaussians), from_stage.rotation.apply(piece.up))
    doubts = [f"{doubt}. Look at the result. {_REMEDY}" for doubt in piece.doubts]
    return CutOut(upright, from_stage.apply(piece.foot), _verdict(piece, len(masked), len(gaussians)), doubts)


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
        remedy = _REMEDY if error.masks_may_help and masks is None else "Crop to a box in splattrain view."
        raise SplatTrainError(f"{name} has no object that can be cut out: {error}. {remedy}") from error
