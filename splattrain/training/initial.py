"""The Gaussians that a run starts from."""

import numpy as np
import torch
from scipy.spatial import KDTree

from splattrain.config import Config
from splattrain.errors import SplatTrainError
from splattrain.formats.splat import load_splat
from splattrain.gaussians import SH_FACTORS, Gaussians, column_count, logit, moved_to
from splattrain.scene import extent
from splattrain.scene.model import LoadedScene, Points
from splattrain.scene.store import ImageStore
from splattrain.training.morton import morton_order
from splattrain.training.schedule import SEEDING
from splattrain.training.seeding import seed_points

_MOST_SEEDS = 100_000
FEW_POINTS = 100  # below this, a scene is mostly seeds, and the user is warned


def _in_spatial_order(positions: np.ndarray) -> np.ndarray:
    return morton_order(torch.from_numpy(positions.astype(np.float32))).numpy()


def _from_points(points: Points, size: float, config: Config, threads: int) -> Gaussians:
    order = _in_spatial_order(points.positions)
    positions, colours = points.positions[order], points.colours[order]
    neighbours = KDTree(positions, balanced_tree=False).query(positions, [2, 3, 4], workers=threads)[0]
    gaps = np.sqrt(np.mean(np.minimum(neighbours, size) ** 2, axis=1))
    start = Gaussians(np.zeros((len(positions), column_count(config.sh_degree)), np.float32))
    start.means[:] = positions
    start.log_scales[:] = np.log(np.maximum(config.recipe.start_scale * gaps, 1e-5 * size))[:, None]
    start.quaternions[:, 0] = 1
    start.logit_opacities[:] = logit(config.recipe.start_opacity)
    start.sh[:, 0] = (colours / 255 - 0.5) / SH_FACTORS[0]
    return start


def _check_seen(scene: LoadedScene, positions: np.ndarray, what: str, remedy: str) -> None:
    cameras = [view.camera for view in scene.training_views]
    if extent.viewing_distance(cameras, positions) is None:
        raise SplatTrainError(
            f"No camera of {scene.path} sees any of {what}: the poses and the points disagree. {remedy}"
        )


def given_splat(scene: LoadedScene, config: Config) -> Gaussians | None:
    """The splat that `--init` names, in the scene's frame; and a check that the cameras see the start."""
    if config.init is None:
        if len(scene.points.positions):
            _check_seen(scene, scene.points.positions, "its points", "Export both from the same reconstruction.")
        return None
    splat = moved_to(load_splat(config.init), scene.offset)
    _check_seen(scene, splat.means, str(config.init), "Give --init a splat in this scene's coordinates.")
    return splat


def initial_gaussians(
    scene: LoadedScene, given: Gaussians | None, store: ImageStore, config: Config, budget: int, threads: int
) -> Gaussians:
    if given is not None:
        rows = np.argsort(-given.logit_opacities, kind="stable")[:budget]
        rows = rows[_in_spatial_order(given.means[rows])]
        table = np.zeros((len(rows), column_count(config.sh_degree)), np.float32)
        table[:, : given.table.shape[1]] = given.table[rows, : table.shape[1]]
        return Gaussians(table)
    random, points = np.random.default_rng([config.seed, SEEDING]), scene.points
    # Copies of a point add nothing, and make the neighbour search quadratic.
    rows = np.unique(points.positions @ random.normal(size=3), return_index=True)[1]
    share = config.recipe.seed_share if len(rows) >= FEW_POINTS else 0.25
    wanted = max(min(int(share * budget), _MOST_SEEDS), int(not len(rows)))
    if len(rows) > budget - wanted:
        rows = random.choice(rows, budget - wanted, replace=False)
    parts = [Points(points.positions[rows], points.colours[rows])]
    if wanted:
        parts.append(seed_points(store, wanted, parts[0].positions, random))
    points = Points(np.concatenate([p.positions for p in parts]), np.concatenate([p.colours for p in parts]))
    return _from_points(points, scene.extent, config, threads)
