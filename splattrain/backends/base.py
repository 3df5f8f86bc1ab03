"""What the training loop asks of a back end."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from splattrain.camera import Camera
from splattrain.photo import Colour, Photo

ADAM_EPSILON = 1e-15
LARGEST_GRADIENT = 1e15  # a row past this is dropped, like a non-finite one: its square would overflow
PACE_RANGE = 8  # a mean moves at most so many times faster or slower than its rate says

# Columns of the "statistics" table: sums over the views that saw the Gaussian. The gradients are
# those of its position in half-image units. The error is the mean over the image of its blend
# weight times the pixel's L1 error.
VIEWS, ABSOLUTE_GRADIENT, SIGNED_GRADIENT, ERROR = range(4)
STATISTICS = 4

# The state of training, as float32 tables with a row for each Gaussian. "first" and "second" are
# Adam's moments of "values", and "steps" has one column: the Adam steps that the row has taken.
Table = Literal["values", "first", "second", "steps", "statistics"]
TABLES: tuple[Table, ...] = ("values", "first", "second", "steps", "statistics")

# "dense": every row steps, with zero gradient if unseen. "visible": only the rows that the view
# saw, that is, whose colour has a gradient.
AdamRule = Literal["dense", "visible"]


def table_width(name: Table, columns: int) -> int:
    return {"steps": 1, "statistics": STATISTICS}.get(name, columns)


class Frame(NamedTuple):
    """A render. It is valid until the back end's next call."""

    colour: Tensor  # [3, H, W], over the background, not clamped
    alpha: Tensor  # [H, W]


@dataclass(frozen=True)
class Rates:
    """Adam's settings for one step."""

    mean: float
    scale: float
    rotation: float
    opacity: float
    colour: float
    sh: float  # the view-dependent coefficients
    betas: tuple[float, float] = (0.9, 0.999)
    # A mean's step is multiplied by its pace: (longest scale / `size`) ** `size_power`, within PACE_RANGE.
    size_power: float = 0.0
    size: float = 1.0


class Gradients(NamedTuple):
    """One view's gradients, in the back end's own layout.

    All the tensors have the same first dimension, whose entries are rows or blocks of rows.
    """

    values: list[Tensor]
    seen: Tensor  # above zero for the rows that have a gradient


class Edit(NamedTuple):
    """One refinement. New row i is a copy of old row `source[i]` with `geometry[i]` put in."""

    source: Tensor  # int64 [M]
    geometry: Tensor  # [M, 11]
    forget: Tensor  # bool [M]: the rows whose Adam state starts again


class Losses(NamedTuple):
    total: float  # over the steps whose loss was finite
    finite: int
    broken: int


class Backend(ABC):
    """Owns the Gaussians and their optimizer state. A step is `render`, `compare`, `update`."""

    device: torch.device
    rule: AdamRule
    name: str  # CPU, CUDA or ROCm
    description: str  # of the device, for the log
    optimizer_name: str
    report_every: int  # steps between two calls of `take_losses`
    tile_size: int  # pixels along a side of the rasterizer's tiles
    count: int  # Gaussians
    columns: int
    dense_steps: int  # Adam steps taken, which the dense rule uses for every row; skipped steps do not count

    @abstractmethod
    def allocate(self, count: int, sh_degree: int, capacity: int = 0) -> None:
        """Start again with `count` rows of zeros, expecting to grow to `capacity`."""

    @abstractmethod
    def write(self, name: Table, start: int, rows: Tensor) -> None:
        """Overwrite whole rows of a table, from `start` on."""

    @abstractmethod
    def read(self, name: Table, start: int, stop: int) -> Tensor:
        """A copy of some rows of a table, on `device`."""

    @abstractmethod
    def geometry(self) -> Tensor:
        """A copy of the first 11 columns of "values", on `device`."""

    @abstractmethod
    def edit(self, change: Edit) -> None:
        """Apply a refinement and clear the statistics. If memory runs out, nothing has changed."""

    @abstractmethod
    def release(self) -> None:
        """Give back the working memory of the last step."""

    @abstractmethod
    def render(
        self, camera: Camera, sh_degree: int, background: Colour, train: bool = False, noise: Tensor | None = None
    ) -> Frame:
        """Draw the Gaussians. With `train`, keep what the rest of the step needs.

        `noise`, `[count]` on `device`, is added to the opacities' logits for this render. The gradients
        take the factor by which that changes an opacity as a constant.
        """

    @abstractmethod
    def compare(self, photo: Photo, ssim_weight: float, rms_weight: float = 0.0) -> Tensor:
        """Take the last render's loss against `photo`, and give its slope by colour, `[3, H, W]`.

        The slope, but not the loss on record, includes `rms_weight` times the root mean square error.
        A loss that is not finite is counted as broken, and has no slope.
        """

    @abstractmethod
    def loss_is_finite(self) -> Tensor:
        """A bool scalar on `device`: False if `compare` found the last render's loss not to be finite."""

    @abstractmethod
    def gradients(self, slope: Tensor) -> Gradients:
        """Carry a slope back from the last render to the parameters, and add to the statistics."""

    @abstractmethod
    def apply(self, gradients: Gradients, rates: Rates) -> None:
        """Take one Adam step, whatever the loss was: the gradients may come from other views too."""

    @abstractmethod
    def update(self, slope: Tensor, rates: Rates) -> None:
        """`gradients`, then `apply`; a back end may fuse the two. If the loss was not finite, nothing changes."""

    @abstractmethod
    def gradient_rows(self, gradients: Gradients) -> Tensor:
        """The gradients as rows like those of "values", for checks."""

    @abstractmethod
    def take_losses(self) -> Losses:
        """The losses since the last call. On a GPU this waits for the device."""

    def load(self, values: Tensor, sh_degree: int, capacity: int = 0) -> None:
        """Start again from these Gaussians, with no optimizer state."""
        self.allocate(len(values), sh_degree, capacity)
        self.write("values", 0, values)
