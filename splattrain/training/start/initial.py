"""The Gaussians that a run starts from."""

from collections.abc import Callable

import numpy as np

from splattrain.formats.rows import spans
from splattrain.geometry import extent
from splattrain.geometry.gaussians import Gaussians, column_count
from splattrain.scene.model import FEW_POINTS, Points
from splattrain.scene.photos.store import ImageStore
from splattrain.scene.scene import Scene
from splattrain.settings.config import Config
from splattrain.storage.open import open_splat
from splattrain.support.errors import SplatTrainError
from splattrain.training.point_gaussians import gaussians_at, in_spatial_order
from splattrain.training.schedule import SEEDING
from splattrain.training.start.seeding import seed_points
from splattrain.training.start.stereo.points import stereo_points

_MOST_SEEDS = 100_000
_MOST_STEREO_POINTS = 300_000
_SEED_SHARE_WITH_FEW_POINTS = 0.25  # of the budget


def _check_seen(scene: Scene, positions: np.ndarray, what: str, remedy: str) -> None:
    cameras = [view.camera for view in scene.training_views]
    if extent.viewing_distance(cameras, positions) is None:
        raise SplatTrainError(
            f"No camera of {scene.label} sees any of {what}: the poses and the points disagree. {remedy}"
        )


def given_splat(scene: Scene, config: Config, warn: Callable[[str], None]) -> Gaussians | None:
    """The splat that `--init` names, in the scene's frame; and a check that the cameras see the start."""
    if config.init is None:
        if len(scene.points.positions):
            _check_seen(scene, scene.points.positions, "its points", "Export both from the same reconstruction.")
        return None
    from splattrain.editing.aligning import in_scene  # which imports Numba, and a GPU's run needs none

    splat = in_scene(open_splat(config.init, warn, needs_cameras=False).splat, scene, config.init).gaussians
    _check_seen(scene, splat.means, str(config.init), "Give --init a splat in this scene's coordinates.")
    return splat


def _from_splat(given: Gaussians, sh_degree: int, budget: int) -> Gaussians:
    """The most opaque Gaussians, with their spherical harmonics cut or padded to `sh_degree`."""
    rows = np.argsort(-given.logit_opacities, kind="stable")[:budget]
    rows = rows[in_spatial_order(given.means[rows])]
    table = np.zeros((len(rows), column_count(sh_degree)), np.float32)
    shared_columns = min(table.shape[1], given.table.shape[1])
    for span in spans(len(rows)):
        table[span, :shared_columns] = given.table[rows[span], :shared_columns]
    return Gaussians(table)


def _distinct_rows(positions: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """One row for each position. Copies of a point add nothing, and make the neighbour search quadratic."""
    hashes = positions @ random.normal(size=3)  # far quicker to sort than whole rows
    _, rows = np.unique(hashes, return_index=True)
    return rows


def _seed_count(known_points: int, config: Config, budget: int) -> int:
    share = config.recipe.seed_share if known_points >= FEW_POINTS else _SEED_SHARE_WITH_FEW_POINTS
    count = min(int(share * budget), _MOST_SEEDS)
    if known_points == 0:
        return max(count, 1)
    return count


def _joined(first: Points, second: Points) -> Points:
    return Points(np.concatenate([first.positions, second.positions]), np.concatenate([first.colours, second.colours]))


def initial_gaussians(
    scene: Scene, given: Gaussians | None, store: ImageStore, config: Config, budget: int, threads: int
) -> Gaussians:
    if given is not None:
        return _from_splat(given, config.sh_degree, budget)
    random = np.random.default_rng([config.seed, SEEDING])
    rows = _distinct_rows(scene.points.positions, random)
    seed_count = _seed_count(len(rows), config, budget)
    if len(rows) > budget - seed_count:
        rows = random.choice(rows, budget - seed_count, replace=False)
    points = Points(scene.points.positions[rows], scene.points.colours[rows])

    room = budget - seed_count - len(rows)
    stereo_count = min(int(config.recipe.stereo_share * budget), room, _MOST_STEREO_POINTS)
    if stereo_count > 0:
        points = _joined(points, stereo_points(store, stereo_count, points.positions, random, threads))
        seed_count = min(seed_count, _seed_count(len(points.positions), config, budget))
    if seed_count:
        points = _joined(points, seed_points(store, seed_count, points.positions, random, threads))
    return gaussians_at(points, scene.extent, config, threads)
