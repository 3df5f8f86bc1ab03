"""What keeps a block to its cell, and which of its Gaussians go into the whole splat."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.special import expit, logit
from torch import Tensor

from splattrain.backends.model import Model
from splattrain.formats.rows import Rows
from splattrain.geometry.camera import Camera, cropped
from splattrain.geometry.cells import Cell
from splattrain.geometry.gaussians import MEAN, OPACITY, ROTATION, SCALE, Gaussians
from splattrain.support.arrays import by_rows
from splattrain.support.sampling import spaced
from splattrain.training.blocks.pieces import Pieces, rows_of_model
from splattrain.training.point_gaussians import in_spatial_order
from splattrain.training.terms.term import Context, Term
from splattrain.training.terms.visibility import view_counts

_FADE_WIDTH = 2  # of a Gaussian's longest scale, on each side of a cut
_NARROWEST_FADE = 1e-20
_FAINTEST = 0.02  # the opacity below which one that has been faded is left out
_WIDENING = 0.15  # of a picture, on each side: a Gaussian whose centre is there may reach into it
_FIRST_SHARE = 0.75  # of its budget: the most that a block starts with


@dataclass(frozen=True)
class Territory:
    """A block's part of the whole splat.

    Two blocks cover the same surface with different Gaussians, so a sharp cut would leave gaps and overlaps as large as
    those are. So each Gaussian fades out across the cut, while the other block's fade in.
    """

    pieces: Pieces
    cell: Cell
    share: int  # of the budget

    def _faded(self, geometry: np.ndarray) -> np.ndarray:
        means = geometry[:, MEAN:SCALE]
        logits = geometry[:, OPACITY]
        with np.errstate(all="ignore"):
            half_widths = np.minimum(_FADE_WIDTH * np.exp(geometry[:, SCALE:ROTATION].max(1)), self.cell.margin)
            weights = self.cell.weights(means, half_widths + _NARROWEST_FADE)
        weights[self.pieces.is_sky(means)] = 0
        opacities = weights * expit(logits)
        return np.select([weights == 1, opacities >= _FAINTEST], [logits, logit(opacities)], -np.inf)

    def logit_opacities(self, geometry: Tensor) -> np.ndarray:
        """Those that the Gaussians have in the whole splat: -inf for one that is no part of it."""
        return by_rows(self._faded, geometry.cpu().numpy())

    def own_rows(self, model: Model) -> Rows:
        """A few more than the block's share may have wandered into the cell. Then the faintest are left out."""
        logits = self.logit_opacities(model.geometry())
        logits[np.argsort(-logits, kind="stable")[self.share :]] = -np.inf
        return rows_of_model(model, logits)


def _widened(camera: Camera) -> Camera:
    across = round(_WIDENING * camera.width)
    down = round(_WIDENING * camera.height)
    return cropped(camera, (slice(-down, camera.height + down), slice(-across, camera.width + across)))


def _at_most(rows: np.ndarray, count: float) -> np.ndarray:
    return np.asarray(rows[spaced(len(rows), max(0, int(count)))])


class Confinement(Term):
    """Only the Gaussians in the cell and its margin may split. Those beyond stand in for the neighbouring blocks.

    Stand-ins are trained too, so that the block's own Gaussians need not make up for their faults. The sky is frozen.
    """

    name = "cell"

    def __init__(self, territory: Territory, context: Context) -> None:
        self._territory = territory
        self._cell = territory.cell
        self._pieces = territory.pieces
        self._cameras = [_widened(view.camera) for view in context.store.views]
        if len(self._pieces.sky):
            self.frozen_rows = torch.from_numpy(self._pieces.sky).to(context.device)

    def _seen_coarse_gaussians(self) -> np.ndarray:
        chunks = []
        for rows in self._pieces.coarse_chunks():
            means = rows[:, MEAN:SCALE]
            is_seen = view_counts(torch.from_numpy(means), self._cameras).numpy() > 0
            chunks.append(rows[(is_seen | self._cell.is_near(means)) & ~self._pieces.is_sky(means)])
        return np.concatenate(chunks)

    def adjust_start(self, start: Gaussians, budget: int) -> Gaussians:
        """The sky, the coarse Gaussians that the photos see, and as many of an ordinary start as have room.

        The more blocks there are, the fewer coarse Gaussians each has. The ordinary start makes up for that.
        """
        share = self._territory.share
        sky = self._pieces.sky
        coarse = _at_most(self._seen_coarse_gaussians(), budget - len(sky))
        coarse_inside = np.count_nonzero(self._cell.holds(coarse[:, MEAN:SCALE]))
        coarse_outside = len(sky) + len(coarse) - coarse_inside
        is_inside = self._cell.holds(start.means)
        is_new = ~self._pieces.is_sky(start.means)
        inside = _at_most(start.table[is_new & is_inside], _FIRST_SHARE * share - coarse_inside)
        outside = _at_most(start.table[is_new & ~is_inside], _FIRST_SHARE * (budget - share) - coarse_outside)
        table = _at_most(np.concatenate([coarse, inside, outside]), budget - len(sky))
        return Gaussians(np.concatenate([sky, table[in_spatial_order(table[:, MEAN:SCALE])]]))

    def to_cull(self, geometry: Tensor, step: int) -> Tensor:
        """What has strayed on to the dome would be a second sky."""
        is_sky = by_rows(self._pieces.is_sky, geometry[:, MEAN:SCALE].cpu().numpy())
        return torch.from_numpy(is_sky).to(geometry.device)

    def limit_growth(self, geometry: Tensor, statistics: Tensor, budget: int) -> int:
        is_near = by_rows(self._cell.is_near, geometry[:, MEAN:SCALE].cpu().numpy())
        statistics[torch.from_numpy(~is_near).to(statistics.device)] = 0
        left_out = np.count_nonzero(self._territory.logit_opacities(geometry) == -np.inf)
        return min(budget, self._territory.share + int(left_out))
