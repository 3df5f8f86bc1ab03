"""The gradients of projected Gaussians as one table, which goes from the blend's backward pass to the projector's."""

from dataclasses import dataclass

import torch
from torch import Tensor

from splattrain.backends.gpu.triton import layout
from splattrain.backends.rasterizer import ProjectedGradients, ScreenGradients


@dataclass(eq=False)
class ScreenSums(ProjectedGradients):
    table: Tensor  # [N, SUMS], with the fields of `ScreenGradients` in their order

    def plain(self) -> ScreenGradients:
        return ScreenGradients(
            centres=self.table[:, layout.D_X.value : layout.D_XX.value],
            conics=self.table[:, layout.D_XX.value : layout.D_OPACITY.value],
            opacities=self.table[:, layout.D_OPACITY.value],
            colours=self.table[:, layout.D_RED.value : layout.D_DEPTH.value],
            depths=self.table[:, layout.D_DEPTH.value],
            absolute_centres=self.table[:, layout.ABS_X.value : layout.ERROR.value],
            errors=self.table[:, layout.ERROR.value],
        )


def table_of(gradients: ProjectedGradients) -> Tensor:
    if isinstance(gradients, ScreenSums):
        return gradients.table
    plain = gradients.plain()
    padding = plain.colours  # which is never read, and has the width that is lacking
    return torch.column_stack([*plain, padding])
