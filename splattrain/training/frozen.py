"""Gaussians that are drawn in every step but never trained. They are the model's first rows."""

import torch
from torch import Tensor

from splattrain.backends.model import DensifyUpdate
from splattrain.training.densify import Plan


def after_frozen_rows(frozen_geometry: Tensor, plan: Plan) -> Plan:
    """From a plan for the other rows alone, that for the whole model."""
    if not len(frozen_geometry):
        return plan
    rows = torch.arange(len(frozen_geometry), device=frozen_geometry.device)
    update = DensifyUpdate(
        source=torch.cat([rows, plan.update.source + len(rows)]),
        geometry=torch.cat([frozen_geometry, plan.update.geometry]),
        reset_moments=torch.cat([torch.zeros_like(rows, dtype=torch.bool), plan.update.reset_moments]),
    )
    return plan._replace(update=update)
