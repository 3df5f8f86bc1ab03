"""From the coarse splat to the blocks: their cells, and the photos that show each."""

import numpy as np
import torch

from splattrain.geometry.camera import Camera, shrunk, unproject
from splattrain.geometry.cells import Cell, cut_into_cells
from splattrain.geometry.gaussians import MEAN, SCALE, column_count
from splattrain.geometry.vertical import stated_or_true_up
from splattrain.rendering.drawable import Drawable
from splattrain.scene.model import View
from splattrain.support.sampling import spaced
from splattrain.training.blocks.pieces import Pieces
from splattrain.training.output.block_checkpoint import Block
from splattrain.training.state import RunState

_MARGIN_SHARE = 0.15  # the Gaussians in a block's margin, over those in its cell
_MOST_POINTS = 300_000  # by which the cells are cut
_SIDE = 96  # the shorter side of the depth maps that tell what a photo shows
_SAMPLE_EVERY = 3  # of their pixels, across and down
_LEAST_ALPHA = 0.5
_LEAST_SHARE = 0.05  # of a photo that shows a block, for the block to train on it
_LEAST_SHARE_OF_BEST = 0.25  # that is enough too: this much of the largest share that any photo has
_FEWEST_VIEWS = 8


def _surface_points(drawable: Drawable, camera: Camera) -> np.ndarray:
    """The places that an even grid of the camera's pixels shows."""
    factor = max(1, min(camera.width, camera.height) / _SIDE)
    small = camera.resized(*shrunk(camera.width, camera.height, factor))
    frame = drawable.frame(small, (0, 0, 0), with_depth=True)
    assert frame.depth is not None
    alpha, depth = (plane[::_SAMPLE_EVERY, ::_SAMPLE_EVERY].cpu().numpy() for plane in (frame.alpha, frame.depth))
    rows, columns = np.nonzero(alpha > _LEAST_ALPHA)
    depths = depth[rows, columns] / alpha[rows, columns]
    return unproject(small, _SAMPLE_EVERY * columns + 0.5, _SAMPLE_EVERY * rows + 0.5, depths)


def _shares(drawable: Drawable, cameras: list[Camera], cells: list[Cell]) -> np.ndarray:
    """`[cameras, cells]`: how much of what a camera shows is in a cell or its margin."""
    lower = np.array([np.subtract(cell.lower, cell.margin) for cell in cells])[:, None]
    upper = np.array([np.add(cell.upper, cell.margin) for cell in cells])[:, None]
    shares = np.zeros((len(cameras), len(cells)))
    for index, camera in enumerate(cameras):
        coordinates = cells[0].coordinates(_surface_points(drawable, camera))
        shares[index] = ((coordinates >= lower) & (coordinates <= upper)).all(2).sum(1) / max(1, len(coordinates))
    return shares


def _chosen(shares: np.ndarray, fewest: int) -> np.ndarray:
    """Which views show enough of a cell, from how much of each shows it."""
    is_chosen = shares > min(_LEAST_SHARE, _LEAST_SHARE_OF_BEST * shares.max(initial=0))
    is_chosen[np.argsort(-shares, kind="stable")[:fewest]] = True
    return is_chosen


def lay_out(coarse_run: RunState, usable_views: list[View], pieces: Pieces, count: int) -> list[Block]:
    """A block also takes the photos that were taken inside it, which alone can keep floaters out of their way."""
    scene = coarse_run.scene
    values = np.concatenate(
        [rows[~pieces.is_sky(rows[:, MEAN:SCALE]), : column_count(0)] for rows in pieces.coarse_chunks()]
    )
    rasterizer = coarse_run.backend.rasterizer
    drawable = Drawable(rasterizer, rasterizer.projector.upload(torch.from_numpy(values), 0), coarse_run.mode)

    cameras = [coarse_run.terms.adjust_camera(view, view.camera) for view in usable_views]
    positions = np.array([camera.position for camera in cameras])
    up = stated_or_true_up(scene.world, cameras, scene.points.positions)
    cells = cut_into_cells(values[spaced(len(values), _MOST_POINTS), MEAN:SCALE], up, count, _MARGIN_SHARE)
    shares = _shares(drawable, cameras, cells)
    held_out = scene.held_out_views
    held_out_shares = _shares(drawable, [view.camera for view in held_out], cells)

    blocks = []
    for index, cell in enumerate(cells):
        trains_on = _chosen(shares[:, index], _FEWEST_VIEWS) | cell.holds(positions)
        is_scored_on = _chosen(held_out_shares[:, index], fewest=1)
        views = [usable_views[each].label for each in np.flatnonzero(trains_on)]
        held_out_views = [held_out[each].label for each in np.flatnonzero(is_scored_on)]
        blocks.append(Block(cell=cell, views=views, held_out_views=held_out_views))
    return blocks
