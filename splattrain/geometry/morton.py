"""An order in which neighbours in space are neighbours in memory, and so are seen or culled together."""

import torch
from torch import Tensor

_SAMPLE = 10_000  # about so many means give the centre and the radius
_MIDDLE_CELL = 512  # an axis has 10 bits
_CELLS_EACH_WAY = 511.9  # just short of the half, so that the last cell is 1023
_BIT_SPREADING = ((16, 0x030000FF), (8, 0x0300F00F), (4, 0x030C30C3), (2, 0x09249249))  # shifts and masks


def _spread_bits(cells: Tensor) -> Tensor:
    """Move bit i of a 10-bit number to bit 3i."""
    for shift, mask in _BIT_SPREADING:
        cells = (cells | cells << shift) & mask
    return cells


def morton_order(means: Tensor) -> Tensor:
    """The permutation that sorts `[N, 3]` means along a Z-order curve."""
    if len(means) < 2:
        return torch.arange(len(means), device=means.device)
    sample = means[:: max(1, len(means) // _SAMPLE)]
    centre = sample.median(0).values
    radius = (sample - centre).abs().median().clamp(min=1e-20)
    code = torch.zeros(len(means), dtype=torch.int32, device=means.device)
    for axis in range(3):
        offset = (means[:, axis] - centre[axis]) / (2 * radius)
        contracted = (offset / (1 + offset.abs())).nan_to_num()  # in [-1, 1]: far points share the outer cells
        cells = (contracted * _CELLS_EACH_WAY + _MIDDLE_CELL).int()
        code |= _spread_bits(cells) << axis
    return code.argsort(stable=True)
