"""Cutting a scene into cells: upright boxes with no floor or ceiling, which together hold every position once."""

from typing import Annotated

import msgspec
import numpy as np

from splattrain.geometry.world import Vector, as_vector

_UNBOUNDED = 1e30  # JSON has no infinity
_STRAY_SHARE = 0.05  # of the points, at each end of a cell, do not count towards its length
_BEARINGS = np.radians(np.arange(0, 90, 15))  # of the cuts, that are tried
_CLOSEST_SHARE = 0.03  # of the points. Their distance from the cuts tells how much those run along surfaces


class Cell(msgspec.Struct, frozen=True):
    """It holds its lower sides, but not its upper ones. At the scene's rim it is open outward."""

    axes: tuple[Vector, Vector]  # two level directions
    lower: tuple[float, float] = (-_UNBOUNDED, -_UNBOUNDED)
    upper: tuple[float, float] = (_UNBOUNDED, _UNBOUNDED)
    margin: Annotated[float, msgspec.Meta(ge=0)] = 0.0  # the width of the strip around it that counts as near

    def __post_init__(self) -> None:
        if not np.isfinite([*self.axes[0], *self.axes[1], *self.lower, *self.upper, self.margin]).all():
            raise ValueError("it holds a cell that is not finite")

    def coordinates(self, points: np.ndarray) -> np.ndarray:
        """`[N, 2]`, along the axes."""
        return np.asarray(np.einsum("nk,ak->na", points.astype(np.float64), np.array(self.axes)))

    def distances(self, points: np.ndarray) -> np.ndarray:
        """How far outside each point lies, along the axis on which that is most. Negative inside."""
        coordinates = self.coordinates(points)
        return np.asarray(np.maximum(self.lower - coordinates, coordinates - self.upper).max(1))

    def holds(self, points: np.ndarray) -> np.ndarray:
        coordinates = self.coordinates(points)
        return np.asarray(((coordinates >= self.lower) & (coordinates < self.upper)).all(1))

    def is_near(self, points: np.ndarray) -> np.ndarray:
        """Which points are in the cell or in its margin."""
        return np.asarray(self.distances(points) <= self.margin)

    def weights(self, points: np.ndarray, half_widths: np.ndarray) -> np.ndarray:
        """As `holds`, but rising from 0 to 1 across each side. Over all the cells, a point's weights sum to 1."""
        coordinates = self.coordinates(points)

        def past(sides: tuple[float, float]) -> np.ndarray:
            return np.asarray(np.clip(0.5 + (coordinates - sides) / (2 * half_widths[:, None]), 0, 1))

        return np.asarray((past(self.lower) - past(self.upper)).prod(1))

    def cut(self, axis: int, place: float) -> tuple["Cell", "Cell"]:
        def moved(sides: tuple[float, float]) -> tuple[float, float]:
            return (place, sides[1]) if axis == 0 else (sides[0], place)

        below = msgspec.structs.replace(self, upper=moved(self.upper))
        above = msgspec.structs.replace(self, lower=moved(self.lower))
        return below, above


def _without_strays(coordinates: np.ndarray) -> np.ndarray:
    return np.asarray(coordinates.clip(*np.quantile(coordinates, [_STRAY_SHARE, 1 - _STRAY_SHARE], axis=0)))


def _level_axes(up: np.ndarray, bearing: float) -> tuple[Vector, Vector]:
    first, second = np.linalg.svd(up[None])[2][1:]
    cosine, sine = np.cos(bearing), np.sin(bearing)
    return as_vector(cosine * first + sine * second), as_vector(cosine * second - sine * first)


def _divided(cell: Cell, points: np.ndarray, count: int) -> list[tuple[Cell, np.ndarray]]:
    """Each cell, with its points."""
    if count == 1:
        return [(cell, points)]
    coordinates = cell.coordinates(points)
    axis = int(np.ptp(_without_strays(coordinates), axis=0).argmax())
    count_below = count // 2
    order = np.argsort(coordinates[:, axis], kind="stable")
    first_above = len(points) * count_below // count
    below, above = cell.cut(axis, float(coordinates[order[first_above], axis]))
    return [
        *_divided(below, points[order[:first_above]], count_below),
        *_divided(above, points[order[first_above:]], count - count_below),
    ]


def _clearance(division: list[tuple[Cell, np.ndarray]]) -> float:
    to_cuts = np.concatenate([-cell.distances(points) for cell, points in division])
    return float(np.quantile(to_cuts, _CLOSEST_SHARE))


def _with_margin(cell: Cell, points: np.ndarray, count_in_margin: int) -> Cell:
    distances = cell.distances(points)
    last_near = min(int(np.count_nonzero(distances < 0)) + count_in_margin, len(points) - 1)
    return msgspec.structs.replace(cell, margin=float(np.partition(distances, last_near)[last_near]))


def cut_into_cells(points: np.ndarray, up: np.ndarray, count: int, margin_share: float) -> list[Cell]:
    """Each cut goes across a cell's longer side, and all cells get equally many of the points, which are one or more.

    The cuts take the bearing at which they pass the fewest points, or one would often lie in a building's wall.
    A cell's margin holds `margin_share` as many points as the cell.
    """
    points = np.resize(points, (max(len(points), count), 3))  # repeats them if some cell would have none
    divisions = (_divided(Cell(_level_axes(up, bearing)), points, count) for bearing in _BEARINGS)
    count_in_margin = int(margin_share * len(points) / count)
    return [_with_margin(cell, points, count_in_margin) for cell, _ in max(divisions, key=_clearance)]
