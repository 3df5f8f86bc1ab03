"""The Gaussians on a device: their values alone for drawing, or with Adam's state for training."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from splattrain.backends.flag import Flag
from splattrain.geometry.gaussians import MEAN, OPACITY, ROTATION, SCALE, SH, column_count

ADAM_EPSILON = 1e-15
LARGEST_GRADIENT = 1e15  # a row past this is dropped, like a non-finite one: its square would overflow
SIZE_FACTOR_RANGE = 8  # its size makes a mean's learning rate at most so many times larger or smaller
LARGEST_LOG_THINNESS = 3  # an axis that is any shorter, beside the longest, slows a mean no further

# Columns of the "statistics" table: sums over the views that saw the Gaussian. The gradients are
# those of its position in half-image units. The error is the mean over the image of its blend
# weight times the pixel's L1 error.
VIEWS, ABSOLUTE_GRADIENT, SIGNED_GRADIENT, ERROR = range(4)
STATISTICS = 4

# A model is read and written as float32 tables with a row for each Gaussian. The moments are Adam's, of "values",
# and "steps" has one column: the Adam steps that the row has taken.
Table = Literal["values", "first_moments", "second_moments", "steps", "statistics"]
TABLES: tuple[Table, ...] = ("values", "first_moments", "second_moments", "steps", "statistics")
MOMENTS: tuple[Table, ...] = ("first_moments", "second_moments")

# "dense": every row steps, with zero gradient if unseen. "visible": only the rows that the view
# saw, that is, that have a gradient.
AdamRule = Literal["dense", "visible"]


def table_width(name: Table, sh_degree: int) -> int:
    return {"steps": 1, "statistics": STATISTICS}.get(name, column_count(sh_degree))


class LearningRates(NamedTuple):
    mean: float
    scale: float
    rotation: float
    opacity: float
    colour: float
    sh: float  # of the view-dependent spherical harmonics

    def by_column(self) -> np.ndarray:
        """For every column that a model can have."""
        edges = [MEAN, SCALE, ROTATION, OPACITY, SH, column_count(0), column_count(3)]
        return np.repeat(np.array(self, np.float32), np.diff(edges))


@dataclass(frozen=True)
class AdamSettings:
    """For one step."""

    learning_rates: LearningRates
    betas: tuple[float, float] = (0.9, 0.999)
    # A mean's learning rate is multiplied by (longest scale / `size`) ** `size_power`, within SIZE_FACTOR_RANGE.
    size_power: float = 0.0
    size: float = 1.0
    # Unless this is 0, a mean's moments and steps are along the Gaussian's own axes, as they were before the step.
    # The learning rate along each is multiplied by (its scale / the longest) ** `axis_power`.
    axis_power: float = 0.0
    sh_decay: float = 0.0  # the share of its view-dependent colour that a row loses when it is seen, before its step


class Gradients(NamedTuple):
    """The gradients of a model's values, in its own layout.

    All the tensors have the same first dimension, whose entries are rows or blocks of rows.
    """

    values: list[Tensor]
    seen: Tensor  # above zero for the rows that have a gradient


class DensifyUpdate(NamedTuple):
    """One round of densifying and culling. New row i is a copy of old row `source[i]` with `geometry[i]` put in."""

    source: Tensor  # int64 [M]
    geometry: Tensor  # [M, 11]
    reset_moments: Tensor  # bool [M]: the rows whose Adam state starts again


class Parameters:
    """The values of some Gaussians, in the layout of one kind of projector."""

    device: torch.device
    count: int
    sh_degree: int


class Model(Parameters, ABC):
    """Parameters that can be trained. It owns their memory, Adam's moments and the growth statistics."""

    rule: AdamRule
    optimizer_name: str
    has_compact_moments: bool  # as `compact.py` describes. Writing moments then rounds them
    dense_steps: int  # Adam steps taken, which the dense rule uses for every row; skipped steps do not count

    @property
    def reserved_rows(self) -> int:
        """How many rows beyond `count` take up memory already."""
        return 0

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
    def apply_update(self, update: DensifyUpdate) -> None:
        """Apply the update and clear the statistics. If memory runs out, nothing has changed."""

    @abstractmethod
    def keep_rows(self, keep: Tensor, capacity: int = 0) -> None:
        """Drop the rows for which `keep`, bool `[count]` on the CPU, is false, and clear the statistics.

        Unlike `apply_update`, this works on a GPU that is full. It gives back what is reserved beyond `capacity`.
        """

    @abstractmethod
    def step(self, gradients: Gradients, adam: AdamSettings, only_if: Flag | None = None) -> None:
        """One Adam step. If `only_if` is false, then no row was seen, and nothing changes under either rule."""

    @abstractmethod
    def gradient_rows(self, gradients: Gradients) -> Tensor:
        """The gradients as rows like those of "values", for checks."""

    @abstractmethod
    def _add_rows(self, gradients: Gradients, rows: Tensor) -> None:
        """Add to the first columns of the gradients, in place."""

    def add_gradients(self, gradients: Gradients, rows: Tensor) -> None:
        """Add those of another loss, in place. `rows` has the first columns of "values", up to the render's degree.

        Under the visible rule, only the rows that the view saw take theirs. A row that is not finite is dropped.
        """
        seen = gradients.seen.view(-1)[: self.count]
        magnitudes = rows.abs().sum(1)
        taken = (magnitudes > 0) & (magnitudes < LARGEST_GRADIENT)
        if self.rule == "visible":
            taken &= seen > 0
        seen.masked_fill_(taken, 1)
        self._add_rows(gradients, torch.where(taken[:, None], rows, 0))

    def load(self, values: Tensor, sh_degree: int, capacity: int = 0) -> None:
        """Start again from these Gaussians, with no optimizer state."""
        self.allocate(len(values), sh_degree, capacity)
        self.write("values", 0, values)
