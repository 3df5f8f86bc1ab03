"""A set of 3D Gaussians, and the columns of the table that holds it."""

import math
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np

from splattrain.geometry.world import World
from splattrain.support.arrays import by_rows, rows_of
from splattrain.support.errors import SplatTrainError

if TYPE_CHECKING:
    from torch import Tensor

# A row is: mean xyz; log scale xyz; quaternion wxyz; logit opacity; then RGB for each spherical
# harmonic. The columns before SH are the row's *geometry*.
MEAN = 0
SCALE = 3
ROTATION = 6
OPACITY = 10
SH = 11

# The constants of the real spherical harmonics to degree 3, with the Condon-Shortley phase.
SH_FACTORS = (
    0.28209479177387814,
    -0.4886025119029199, 0.4886025119029199, -0.4886025119029199,
    1.0925484305920792, -1.0925484305920792, 0.31539156525252005, -1.0925484305920792, 0.5462742152960396,
    -0.5900435899266435, 2.890611442640554, -0.4570457994644658, 0.3731763325901154, -0.4570457994644658,
    1.445305721320277, -0.5900435899266435,
)  # fmt: skip
_SH_NEGATED_BY_HALF_TURN = (1, 2, 4, 7, 9, 11, 12, 14)  # those that change sign when y and z both do


def column_count(sh_degree: int) -> int:
    return SH + 3 * (sh_degree + 1) ** 2


def row_bytes(sh_degree: int) -> int:
    return column_count(sh_degree) * np.dtype(np.float32).itemsize


_COLUMN_COUNTS = tuple(column_count(sh_degree) for sh_degree in range(4))


def degree_of(columns: int) -> int:
    return math.isqrt((columns - SH) // 3) - 1


def logit(probability: float) -> float:
    return math.log(probability / (1 - probability))


def sh_basis(directions: "Tensor") -> "Tensor":
    """`[N, 16]`, for directions of any length."""
    import torch

    x, y, z = torch.nn.functional.normalize(directions, dim=-1).unbind(-1)
    polynomials = (
        torch.ones_like(x), y, z, x,
        x * y, y * z, 3 * z * z - 1, x * z, x * x - y * y,
        y * (3 * x * x - y * y), x * y * z, y * (5 * z * z - 1), z * (5 * z * z - 3), x * (5 * z * z - 1),
        z * (x * x - y * y), x * (x * x - 3 * y * y),
    )  # fmt: skip
    return torch.stack(polynomials, -1) * directions.new_tensor(SH_FACTORS)


def rotation_matrices(quaternions: "Tensor") -> "Tensor":
    """`[N, 3, 3]` from wxyz quaternions of any length. Column i is the direction of axis i."""
    import torch

    w, x, y, z = torch.nn.functional.normalize(quaternions, dim=-1).unbind(-1)
    entries = (
        1 - 2 * (y * y + z * z), 2 * (x * y - w * z), 2 * (x * z + w * y),
        2 * (x * y + w * z), 1 - 2 * (x * x + z * z), 2 * (y * z - w * x),
        2 * (x * z - w * y), 2 * (y * z + w * x), 1 - 2 * (x * x + y * y),
    )  # fmt: skip
    return torch.stack(entries, -1).reshape(-1, 3, 3)


@dataclass(eq=False)
class Gaussians:
    """A splat: one float32 row for each Gaussian. The properties are writable views of `table`."""

    table: np.ndarray
    offset: np.ndarray = field(default_factory=lambda: np.zeros(3))
    """Add this float64 vector to the means to get the source's coordinates."""
    antialiased: bool = False
    """Whether it was trained antialiased, and so must be drawn that way."""
    world: World = field(default_factory=World, repr=False)
    """Which way is up, the place on earth, and how the splat has been moved since it was trained."""

    def __post_init__(self) -> None:
        shape = tuple(np.shape(self.table))
        if len(shape) != 2 or shape[1] not in _COLUMN_COUNTS:
            raise SplatTrainError(
                f"A table of shape {shape} is not a splat. Give a row for each Gaussian, "
                "with 14, 23, 38 or 59 columns for spherical harmonics of degree 0, 1, 2 or 3."
            )

    def __len__(self) -> int:
        return len(self.table)

    def select(self, rows: np.ndarray) -> "Gaussians":
        """Only these Gaussians, given as a mask or as indices, in the same frame."""
        return replace(self, table=rows_of(self.table, rows))

    @property
    def sh_degree(self) -> int:
        return degree_of(self.table.shape[1])

    @property
    def means(self) -> np.ndarray:
        """`[N, 3]`."""
        return self.table[:, MEAN:SCALE]

    @property
    def log_scales(self) -> np.ndarray:
        """`[N, 3]`: the natural logarithms of the standard deviations."""
        return self.table[:, SCALE:ROTATION]

    @property
    def quaternions(self) -> np.ndarray:
        """`[N, 4]` as wxyz, of any length."""
        return self.table[:, ROTATION:OPACITY]

    @property
    def logit_opacities(self) -> np.ndarray:
        """`[N]`."""
        return self.table[:, OPACITY]

    @property
    def sh(self) -> np.ndarray:
        """`[N, (sh_degree + 1)², 3]`. The base colour is `0.5 + 0.2820948 * sh[:, 0]`."""
        return self.table[:, SH:].reshape(len(self), (self.sh_degree + 1) ** 2, 3)


def _turned_about_x(table: np.ndarray) -> np.ndarray:
    turned = Gaussians(table.copy())
    turned.means[:, 1:] *= -1
    turned.quaternions[:, 2:] *= -1  # each Gaussian is its own image under half a turn about its x axis
    negated = [index for index in _SH_NEGATED_BY_HALF_TURN if index < turned.sh.shape[1]]
    turned.sh[:, negated] *= -1
    return turned.table


def turned_about_x(splat: Gaussians) -> Gaussians:
    """Half a turn, which takes y down and z forward to y up and z back."""
    return replace(splat, table=by_rows(_turned_about_x, splat.table), offset=splat.offset * (1, -1, -1))


def are_beyond(gaussians: Gaussians, centre: np.ndarray, radius: float) -> np.ndarray:
    """Which have their means outside that sphere."""
    return by_rows(lambda means: np.linalg.norm(means - centre, axis=1) > radius, gaussians.means)
