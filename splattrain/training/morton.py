"""An order in which neighbours in space are neighbours in memory, and so are seen or culled together."""

import torch
from torch import Tensor


def morton_order(means: Tensor) -> Tensor:
    if len(means) < 2:
        return torch.arange(len(means), device=means.device)
    sample = means[:: max(1, len(means) // 10_000)]
    centre = sample.median(0).values
    radius = (sample - centre).abs().median().clamp(min=1e-20)
    code = torch.zeros(len(means), dtype=torch.int32, device=means.device)
    for axis in range(3):
        offset = (means[:, axis] - centre[axis]) / (2 * radius)
        cell = ((offset / (1 + offset.abs())).nan_to_num() * 511.9 + 512).int()  # far points share the outer cells
        for shift, mask in ((16, 0x030000FF), (8, 0x0300F00F), (4, 0x030C30C3), (2, 0x09249249)):
            cell = (cell | cell << shift) & mask
        code |= cell << axis
    return code.argsort(stable=True)
