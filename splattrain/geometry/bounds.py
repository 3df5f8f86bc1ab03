"""Where a splat's bulk is, which way is up, and what is far background."""

import math
from typing import NamedTuple

import numpy as np

from splattrain.geometry import extent
from splattrain.geometry.dome import is_dome
from splattrain.geometry.gaussians import are_beyond
from splattrain.geometry.splat import Splat, thinned
from splattrain.geometry.vertical import true_up
from splattrain.geometry.world import LEVEL_UP
from splattrain.support.sampling import spaced

_MOST_SAMPLES = 100_000
_MOST_CANDIDATES = 1_000_000  # that those are chosen from
_BULK = 0.75  # the share of the Gaussians that lies within the bulk's radius
_BACKGROUND_DISTANCE = 3  # in those radii, or in the cameras'
_SOLID_LOGIT = -1.0  # an opacity of 0.27


class Bulk(NamedTuple):
    centre: np.ndarray
    radius: float


def surface_points(splat: Splat) -> np.ndarray:
    """The means of some Gaussians, solid ones if there are enough. None is of the sky's dome."""
    splat = thinned(splat, _MOST_CANDIDATES)
    gaussians = splat.gaussians
    rows = np.flatnonzero(~is_dome(splat))
    logits = gaussians.logit_opacities[rows]
    rows = rows[logits >= min(_SOLID_LOGIT, float(np.median(logits)))]
    return np.asarray(gaussians.means[rows[spaced(len(rows), _MOST_SAMPLES)]], float)


def bulk_of(splat: Splat) -> Bulk:
    points = surface_points(splat)
    centre = np.median(points, 0)
    return Bulk(centre, float(np.quantile(np.linalg.norm(points - centre, axis=1), _BULK)) or 1.0)


def up_of(splat: Splat) -> np.ndarray:
    if splat.world.up is not None:
        return np.array(splat.world.up)
    return true_up(splat.plain_cameras, surface_points(splat))


def tilt_of(splat: Splat) -> float:
    """In degrees from level."""
    return math.degrees(math.acos(np.clip(up_of(splat) @ LEVEL_UP, -1, 1)))


def is_background(splat: Splat) -> np.ndarray:
    """The sky's dome, and whatever else is far beyond the cameras and the bulk."""
    centre, radius = bulk_of(splat)
    if splat.cameras:
        radius = max(radius, extent.camera_radius(splat.plain_cameras))
    is_far = are_beyond(splat.gaussians, centre, _BACKGROUND_DISTANCE * radius)
    return np.asarray(is_far | is_dome(splat))
