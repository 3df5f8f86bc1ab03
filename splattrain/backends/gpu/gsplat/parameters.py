"""Gaussians as one contiguous torch tensor for each group of parameters."""

from typing import NamedTuple

import torch
from torch import Tensor

from splattrain.backends.model import Parameters
from splattrain.geometry.gaussians import MEAN, OPACITY, ROTATION, SCALE, SH

GEOMETRY_COLUMNS = (slice(MEAN, SCALE), slice(SCALE, ROTATION), slice(ROTATION, OPACITY), slice(OPACITY, SH))
_COLUMNS = (*GEOMETRY_COLUMNS, slice(SH, SH + 3), slice(SH + 3, None))


class Groups(NamedTuple):
    """Values, moments or gradients, with a tensor for each of the `LearningRates`, in their order."""

    means: Tensor  # [N, 3]
    log_scales: Tensor  # [N, 3]
    quaternions: Tensor  # [N, 4]
    logit_opacities: Tensor  # [N, 1]
    base_colours: Tensor  # [N, 3]
    # [N, (sh_degree + 1)², 3]. The constant coefficient stays zero, since `base_colours` holds it. A kernel that
    # takes all the spherical harmonics can thus have this tensor as it is, with no concatenation in each step.
    sh: Tensor

    @classmethod
    def zeros(cls, count: int, sh_degree: int, device: torch.device) -> "Groups":
        return cls(
            means=torch.zeros(count, 3, device=device),
            log_scales=torch.zeros(count, 3, device=device),
            quaternions=torch.zeros(count, 4, device=device),
            logit_opacities=torch.zeros(count, 1, device=device),
            base_colours=torch.zeros(count, 3, device=device),
            sh=torch.zeros(count, (sh_degree + 1) ** 2, 3, device=device),
        )

    @property
    def geometry(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        return self.means, self.log_scales, self.quaternions, self.logit_opacities

    def _column_views(self) -> list[Tensor]:
        return [*self.geometry, self.base_colours, self.sh.flatten(1)[:, 3:]]

    def read(self, start: int = 0, stop: int | None = None) -> Tensor:
        """A copy of some rows, with the columns of a `Gaussians` table."""
        return torch.cat([view[start:stop] for view in self._column_views()], 1)

    def write(self, start: int, rows: Tensor) -> None:
        rows = rows.detach().to(self.means.device)
        for view, columns in zip(self._column_views(), _COLUMNS, strict=True):
            view[start : start + len(rows)] = rows[:, columns]

    def add(self, rows: Tensor) -> None:
        """`rows` has every row of a `Gaussians` table, and its first columns."""
        for view, columns in zip(self._column_views(), _COLUMNS, strict=True):
            part = rows[:, columns]
            view[:, : part.shape[1]] += part


class TorchParameters(Parameters):
    def __init__(self, device: torch.device, count: int, sh_degree: int) -> None:
        """All the values start at zero."""
        self.device = device
        self.count = count
        self.sh_degree = sh_degree
        self.values = Groups.zeros(count, sh_degree, device)
