"""Made-up floaters, to plant in a trained splat."""

import numpy as np
from scipy.spatial import KDTree
from scipy.special import logit

import splattrain
from splattrain.geometry.bounds import is_background, surface_points
from splattrain.geometry.camera import project
from splattrain.geometry.gaussians import SH_FACTORS
from splattrain.geometry.splat import Splat, selected

CLUMP_SIZES = (1, 1, 1, 4, 10, 30)  # Gaussians, in turn
CLUMPS_OF_EACH_KIND = 18
GAP = 0.06  # of a place's distance from its camera, which it keeps from every surface
TRIES = 4000


def _places(splat: Splat, random: np.random.Generator) -> dict[str, np.ndarray]:
    """Rows of a point and a length. The seen lie between a camera and a surface, the unseen in no camera's field."""
    points = surface_points(selected(splat, ~is_background(splat)))
    cameras = splat.plain_cameras
    in_view = []
    around = []
    for index in random.integers(len(cameras), size=TRIES // 20):
        camera = cameras[index]
        rays = random.permutation(points[project(camera, points).in_view])[:20] - camera.position
        lengths = np.linalg.norm(rays, axis=1, keepdims=True)
        shares = random.uniform(0.15, 0.8, lengths.shape)
        in_view.append(np.hstack([camera.position + shares * rays, shares * lengths]))
        around.append(np.hstack([camera.position + random.normal(0, 0.6, rays.shape) * lengths, lengths / 2]))
    places = {"seen": np.concatenate(in_view), "unseen": np.concatenate(around)}
    is_in_a_field = np.any([project(camera, places["unseen"][:, :3]).in_view for camera in cameras], 0)
    places["unseen"] = places["unseen"][~is_in_a_field]
    surfaces = KDTree(points)
    return {
        kind: random.permutation(rows[surfaces.query(rows[:, :3])[0] > GAP * rows[:, 3]])[:CLUMPS_OF_EACH_KIND]
        for kind, rows in places.items()
    }


def floaters(splat: Splat, seed: int = 0) -> dict[str, splattrain.Gaussians]:
    """Single Gaussians and clumps, of any colour, faint to opaque, and about a hundredth of a picture wide."""
    random = np.random.default_rng(seed)
    planted = {}
    for kind, places in _places(splat, random).items():
        clumps = np.repeat(np.arange(len(places)), np.resize(CLUMP_SIZES, len(places)))
        count = len(clumps)
        sizes = (places[:, 3:] * random.uniform(0.003, 0.012, (len(places), 1)))[clumps]
        gaussians = splattrain.Gaussians(np.zeros((count, splat.gaussians.table.shape[1]), np.float32))
        gaussians.means[:] = places[clumps, :3] + sizes * random.normal(size=(count, 3))
        gaussians.log_scales[:] = np.log(sizes) + random.normal(0, 0.3, (count, 3))
        gaussians.quaternions[:] = random.normal(size=(count, 4))
        gaussians.logit_opacities[:] = logit(random.uniform(0.1, 0.95, len(places)))[clumps]
        gaussians.sh[:, 0] = random.uniform(-0.5, 0.5, (len(places), 3))[clumps] / SH_FACTORS[0]
        planted[kind] = gaussians
    return planted
