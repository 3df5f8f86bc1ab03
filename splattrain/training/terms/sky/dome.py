"""The dome: ordinary Gaussians on a sphere far around the scene, which every viewer and format can hold."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree
from torch import Tensor

from splattrain.geometry.camera import Camera
from splattrain.geometry.gaussians import MEAN, OPACITY, ROTATION, SCALE, SH_FACTORS, Gaussians, column_count, logit
from splattrain.geometry.world import DOME_INNER_EDGE
from splattrain.training.terms.sky.candidates import Surroundings
from splattrain.training.terms.sky.panorama import cell_directions

# The radius, over that of the scene. Farther is truer, but viewers clip.
_FARTHEST = 30
_NEAREST = 4
_COMFORTABLE_RADIUS = 820  # viewers clip at about 1,000 units
_SCENE_QUANTILE = 0.99  # of the points' distances from the centre

_LOWEST = math.sin(math.radians(-12))  # below the horizon, so that a raised camera sees no gap there
_SCALE_OVER_SPACING = 0.75
_OPACITY = 0.9
_COLOUR_NEIGHBOURS = 8
_GOLDEN_ANGLE = math.pi * (3 - math.sqrt(5))

_LARGEST_SCALE = 0.15  # of the radius. A larger Gaussian beside the camera would be drawn over the whole picture
_LARGEST_ASPECT = 3  # of its longest axis to its shortest. A longer one is a streak where no photo shows the sky

# The skirt is the part below the horizon. The ground hides it from the photos, so training would fray it unnoticed.
_SKIRT_TOP = math.sin(math.radians(-2))
_SMALLEST_SKIRT_SCALE = 0.05  # of the radius
_LEAST_OPACITY = 0.5


@dataclass(frozen=True)
class Dome:
    centre: np.ndarray
    radius: float
    axes: np.ndarray  # two level directions, and up

    @staticmethod
    def around(cameras: list[Camera], surroundings: Surroundings, extent: float) -> "Dome":
        positions = np.array([camera.position for camera in cameras])
        centre = np.median(positions, axis=0)
        reach = extent
        for places in (positions, surroundings.points):
            if len(places):
                reach = max(reach, float(np.quantile(np.linalg.norm(places - centre, axis=1), _SCENE_QUANTILE)))
        radius = float(np.clip(_COMFORTABLE_RADIUS, _NEAREST * reach, _FARTHEST * reach))
        return Dome(centre, radius, surroundings.axes)

    def _directions(self, count: int) -> np.ndarray:
        """Evenly spread, along a Fibonacci spiral."""
        heights = 1 - (1 - _LOWEST) * (np.arange(count) + 0.5) / count
        bearings = _GOLDEN_ANGLE * np.arange(count)
        widths = np.sqrt(1 - heights**2)
        local = np.stack([widths * np.cos(bearings), widths * np.sin(bearings), heights], 1)
        return np.asarray(local @ self.axes)

    def gaussians(self, count: int, panorama: np.ndarray, sh_degree: int) -> Gaussians:
        """Each has the colour of the nearest sky that a photo shows, so what none shows is filled in too."""
        directions = self._directions(count)
        is_seen = np.isfinite(panorama[:, 0])
        neighbours = range(1, 1 + min(_COLOUR_NEIGHBOURS, is_seen.sum()))
        _, nearest = KDTree(cell_directions(self.axes)[is_seen]).query(directions, list(neighbours))
        colours = panorama[is_seen][nearest].mean(1)
        spacing = math.sqrt(2 * math.pi * (1 - _LOWEST) / count)
        dome = Gaussians(np.zeros((count, column_count(sh_degree)), np.float32))
        dome.means[:] = self.centre + self.radius * directions
        dome.log_scales[:] = math.log(min(_SCALE_OVER_SPACING * spacing, _LARGEST_SCALE) * self.radius)
        dome.quaternions[:, 0] = 1
        dome.logit_opacities[:] = logit(_OPACITY)
        dome.sh[:, 0] = (colours - 0.5) / SH_FACTORS[0]
        return dome

    def holds(self, means: Tensor) -> Tensor:
        return (means - means.new_tensor(self.centre)).norm(dim=1) > DOME_INNER_EDGE * self.radius

    def keep_in_shape(self, geometry: Tensor) -> None:
        """Put its Gaussians back on the sphere, in place. No photo tells their distance, so they would wander."""
        rows = self.holds(geometry[:, MEAN:SCALE]).nonzero()[:, 0]
        centre = geometry.new_tensor(self.centre)
        offsets = geometry[rows, MEAN:SCALE] - centre
        factors = self.radius / offsets.norm(dim=1, keepdim=True)
        geometry[rows, MEAN:SCALE] = centre + factors * offsets
        log_scales = geometry[rows, SCALE:ROTATION] + factors.log()
        log_scales.clamp_(min=log_scales.amax(1, keepdim=True) - math.log(_LARGEST_ASPECT))
        in_skirt = factors[:, 0] * (offsets @ geometry.new_tensor(self.axes[2])) < _SKIRT_TOP * self.radius
        log_scales[in_skirt] = log_scales[in_skirt].clamp(min=math.log(_SMALLEST_SKIRT_SCALE * self.radius))
        geometry[rows, SCALE:ROTATION] = log_scales.clamp(max=math.log(_LARGEST_SCALE * self.radius))
        geometry[rows, OPACITY] = geometry[rows, OPACITY].clamp(min=logit(_LEAST_OPACITY))
