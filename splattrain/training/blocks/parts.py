"""The scene and the settings of each part of a run in blocks. With them, a part is an ordinary run."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import msgspec
import numpy as np
import torch

from splattrain.formats.cameras_json import from_entries, to_entries
from splattrain.geometry.camera import NamedCamera
from splattrain.geometry.vertical import stated_or_true_up
from splattrain.geometry.world import as_vector
from splattrain.scene.model import Points, Report, View
from splattrain.scene.photos.depth_files import find_depth_files
from splattrain.scene.scene import Scene
from splattrain.settings.config import Config
from splattrain.support.errors import SplatTrainError
from splattrain.support.sampling import spaced
from splattrain.training.blocks.confinement import Territory
from splattrain.training.blocks.terms import block_terms, coarse_terms
from splattrain.training.output.block_checkpoint import Block, CoarseResult, Piece
from splattrain.training.output.describe import describe_device
from splattrain.training.start.coarse import CoarseRun
from splattrain.training.state import RunState
from splattrain.training.terms.exposure import Exposure
from splattrain.training.terms.motion.term import CameraMotion
from splattrain.training.terms.registry import Terms
from splattrain.training.terms.term import Context, Term
from splattrain.training.terms.visibility import view_counts

_CAMERAS_FOR_POINTS = 100  # of a block's, which choose the points that it gets


class Part(NamedTuple):
    scene: Scene
    config: Config
    create_terms: Callable[[Context], Terms]


def coarse_part(scene: Scene, config: Config, coarse: CoarseRun) -> Part:
    """Its photos take no more memory than a block's do. The rest of them go to the scratch file."""
    config = config.replace(
        blocks=1,
        num_iters=coarse.steps,
        max_gaussians=coarse.budget,
        max_size=coarse.longest_side,
        image_memory=coarse.photo_bytes / 2**30 if config.image_memory is None else config.image_memory,
    )
    return Part(replace(scene.with_size_of(config), report=Report()), config, coarse_terms)


def _settled(state: RunState, term: type[Term]) -> dict[str, list[float]]:
    """The term's tensors, flattened. Its latest fits are of no use to another splat."""
    prefix = f"{term.name}/"
    return {
        name.removeprefix(prefix): tensor.flatten().tolist()
        for name, tensor in state.terms.state().items()
        if name.startswith(prefix) and not name.startswith(f"{prefix}fits/")
    }


def coarse_result(state: RunState, piece: Piece) -> CoarseResult:
    cameras = [NamedCamera(view.label, state.terms.adjust_camera(view, view.camera)) for view in state.scene.views]
    return CoarseResult(
        piece=piece,
        cameras=to_entries(cameras),
        world=state.world,
        exposure=_settled(state, Exposure),
        motion=_settled(state, CameraMotion),
        device=describe_device(state),
    )


def with_settled_poses(scene: Scene, coarse: CoarseResult) -> Scene:
    """Each view keeps its own size."""
    settled = dict(from_entries(coarse.cameras))

    def posed(view: View) -> View:
        camera = settled.get(view.label, view.camera)
        return replace(view, camera=replace(view.camera, rotation=camera.rotation, position=camera.position))

    return replace(scene, views=[posed(view) for view in scene.views])


def _points_of(scene: Scene, block: Block, views: list[View]) -> Points:
    points = scene.points
    cameras = [views[index].camera for index in spaced(len(views), _CAMERAS_FOR_POINTS)]
    is_seen = view_counts(torch.tensor(points.positions, dtype=torch.float32), cameras).numpy() > 0
    if not is_seen.any():
        return Points()
    rows = np.flatnonzero(is_seen | block.cell.is_near(points.positions))
    return replace(points, positions=points.positions[rows], colours=points.colours[rows])


def _block_scene(scene: Scene, block: Block) -> Scene:
    """It keeps the whole scene's extent, which sets the learning rates, and its up."""
    training_labels = set(block.views)
    held_out_labels = set(block.held_out_views)
    views = [view for view in scene.views if view.label in (held_out_labels if view.held_out else training_labels)]
    training_views = [view for view in views if not view.held_out]
    if not training_views:
        raise SplatTrainError(f"{scene.label} has lost every photo of a block, such as {block.views[0]}. Restore them.")
    up = stated_or_true_up(scene.world, [view.camera for view in scene.training_views], scene.points.positions)
    return replace(
        scene,
        views=views,
        points=_points_of(scene, block, training_views),
        world=msgspec.structs.replace(scene.world, up=as_vector(up)),
        report=Report(),
    )


def block_part(whole_scene: Scene, config: Config, block: Block, territory: Territory, capacity: int) -> Part:
    """`capacity` is the most Gaussians that it may hold, with those of its margin and its stand-ins."""
    scene = _block_scene(with_settled_poses(whole_scene, territory.pieces.coarse), block)
    config = config.replace(blocks=1, max_gaussians=capacity, init=None, refine_poses=False)
    if config.depths is not None and not config.no_depths:
        files = find_depth_files(whole_scene.views, scene.root, config.depths)
        if not any(view.name in files for view in scene.training_views):
            config = config.replace(depths=None, no_depths=True)
    return Part(scene, config, partial(block_terms, territory))
