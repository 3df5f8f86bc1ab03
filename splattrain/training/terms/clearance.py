"""Keeps Gaussians out of the free space around the cameras."""

from torch import Tensor

from splattrain.gaussians import MEAN, SCALE
from splattrain.training.clearance import Clearance
from splattrain.training.terms.term import Context, Term


class CameraClearance(Term):
    name = "clearance"

    def __init__(self, clearance: Clearance) -> None:
        self._clearance = clearance

    @classmethod
    def create(cls, context: Context) -> "CameraClearance | None":
        share = context.config.recipe.clearance
        if not share:
            return None
        cameras = [view.camera for view in context.scene.training_views]
        return cls(Clearance.around(cameras, context.scene.points.positions, share))

    def to_cull(self, geometry: Tensor, step: int) -> Tensor:
        return self._clearance.contains(geometry[:, MEAN:SCALE])
