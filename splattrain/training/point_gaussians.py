"""Gaussians that start at given points."""

import numpy as np
import torch
from scipy.spatial import KDTree

from splattrain.geometry.gaussians import SH_FACTORS, Gaussians, column_count, logit
from splattrain.geometry.morton import morton_order
from splattrain.scene.model import Points
from splattrain.settings.config import Config

_NEAREST_OTHERS = [2, 3, 4]  # a point's nearest neighbour is itself
_SMALLEST_SCALE = 1e-5  # of the scene's extent


def in_spatial_order(positions: np.ndarray) -> np.ndarray:
    return morton_order(torch.from_numpy(positions.astype(np.float32))).numpy()


def gaussians_at(points: Points, scene_extent: float, config: Config, threads: int) -> Gaussians:
    """Round Gaussians, sized by the RMS distance to their three nearest neighbours."""
    order = in_spatial_order(points.positions)
    positions = points.positions[order]
    colours = points.colours[order]
    distances, _ = KDTree(positions, balanced_tree=False).query(positions, _NEAREST_OTHERS, workers=threads)
    gaps = np.sqrt(np.mean(np.minimum(distances, scene_extent) ** 2, axis=1))
    scales = np.maximum(config.recipe.start_scale * gaps, _SMALLEST_SCALE * scene_extent)

    start = Gaussians(np.zeros((len(positions), column_count(config.sh_degree)), np.float32))
    start.means[:] = positions
    start.log_scales[:] = np.log(scales)[:, None]
    start.quaternions[:, 0] = 1
    start.logit_opacities[:] = logit(config.recipe.start_opacity)
    start.sh[:, 0] = (colours / 255 - 0.5) / SH_FACTORS[0]
    return start
