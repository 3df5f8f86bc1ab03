"""Adam's moments in 176 bytes a Gaussian, in place of 472, as the CPU's kernels and Triton's keep them.

A moment is a bfloat16, which is the upper half of a float32. It is stored as an int16, since NumPy and older GPUs
lack that type. The red, green and blue of each view-dependent harmonic also share one second moment, of their mean
squared gradient.

A step is worked out in float32, and the new moments are then *dithered*: a number below 2 ** 16 is added to their bits
before the lower half is dropped. Rounding to the nearest would lose any change of under 0.2%, so with a beta of 0.999 a
moment would never decay. The dither is the row's count of steps times `DITHER_STRIDE`. That spreads it evenly, and
makes it the same after a resume and for any number of threads.
"""

import torch
from torch import Tensor

from splattrain.backends.model import MOMENTS, Table, table_width
from splattrain.geometry.gaussians import column_count

VIEW_DEPENDENT = column_count(0)  # the first such column
CHANNELS = 3
DROPPED_BITS = 16
DITHER_MASK = 2**DROPPED_BITS - 1
DITHER_STRIDE = 40_503  # 2 ** 16 over the golden ratio
_LARGEST_MOMENT = torch.finfo(torch.bfloat16).max


def stored_type(name: Table) -> torch.dtype:
    return torch.int16 if name in MOMENTS else torch.float32


def stored_width(name: Table, sh_degree: int) -> int:
    width = table_width(name, sh_degree)
    return VIEW_DEPENDENT + (width - VIEW_DEPENDENT) // CHANNELS if name == "second_moments" else width


def to_stored(name: Table, rows: Tensor) -> Tensor:
    """From rows as `Model.write` takes them. Those that `from_stored` gave come back exactly."""
    if name not in MOMENTS:
        return rows
    if name == "second_moments":
        shared = rows[:, VIEW_DEPENDENT:].unflatten(1, (-1, CHANNELS)).mean(2)
        rows = torch.cat([rows[:, :VIEW_DEPENDENT], shared], 1)
    return rows.clamp(-_LARGEST_MOMENT, _LARGEST_MOMENT).bfloat16().view(torch.int16)


def from_stored(name: Table, stored: Tensor) -> Tensor:
    """To rows as `Model.read` gives them, in which each channel has a copy of a shared moment."""
    if name not in MOMENTS:
        return stored
    moments = stored.view(torch.bfloat16)
    if name == "second_moments":
        copies = moments[:, VIEW_DEPENDENT:].repeat_interleave(CHANNELS, dim=1)
        moments = torch.cat([moments[:, :VIEW_DEPENDENT], copies], 1)
    return moments.float()
