"""Objects that are hard to part from their surroundings. z is up, and each stands on the table at z = 0."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import still_life as parts
from numpy.typing import ArrayLike
from still_life import Random, joined, lathe, noise, surface, tube
from tracer import TEXTURE_REACH, Mesh

PAPER = np.array([0.75, 0.72, 0.66])
CRIMSON = np.array([0.45, 0.03, 0.03])
BRICK = np.array([0.42, 0.2, 0.13])
PINE = np.array([0.55, 0.33, 0.12])

SEAT = [(0.001, 0.72), (0.3, 0.72), (0.36, 0.73), (0.37, 0.76), (0.35, 0.79), (0.25, 0.79), (0.001, 0.79)]
VASE = [(0.13, 0), (0.2, 0.1), (0.25, 0.3), (0.18, 0.52), (0.09, 0.66), (0.13, 0.8), (0.07, 0.68), (0.001, 0.6)]
LEG_RADIUS = 0.012
BOOK_SIDES = (0.8, 0.56, 0.06)
WALL_HEIGHT = 2.2
SHEET_VERTICES = 120  # along a side
HALF_CIRCLE = 0.85 * np.pi


class Shot(NamedTuple):
    subject: Mesh
    surroundings: list[Mesh]  # besides the table
    height: float  # that the cameras are aimed at
    distance: float
    arc: float = 2 * np.pi
    has_plain_table: bool = False


def sheet(corner: ArrayLike, along: ArrayLike, across: ArrayLike, colour: ArrayLike) -> Mesh:
    """A rectangle, which faces the way of `along` × `across`."""
    u, v = np.meshgrid(*[np.linspace(0, 1, SHEET_VERTICES)] * 2)
    return surface(np.add(corner, u[..., None] * along + v[..., None] * across), colour)


def mottled(random: Random, colour: np.ndarray, shape: tuple[int, int] = (SHEET_VERTICES,) * 2) -> np.ndarray:
    return colour * (1 + 0.3 * noise(random, shape, 1.5)[..., None])


def teapot() -> Mesh:
    body = parts.porcelain(lathe(parts.TEAPOT, 130, 180), band=(0.07, 0.2), repeats=14)
    spout = surface(tube(parts.SPOUT, 24, 20), parts.PORCELAIN, parts.GLAZE_GLOSS)
    return joined([body, spout, surface(tube(parts.HANDLE, 50, 10), parts.BRASS, gloss=0.15)])


def cup(place: ArrayLike) -> Mesh:
    return joined([parts.porcelain(lathe(parts.CUP, 70, 90), band=(0.05, 0.105), repeats=9)], place)


def vase(random: Random, place: ArrayLike = (0, 0, 0)) -> Mesh:
    return joined([surface(lathe(VASE, 90, 120), mottled(random, parts.CELADON, (90, 120)), parts.GLAZE_GLOSS)], place)


def book(random: Random, place: ArrayLike = (0, 0, 0)) -> Mesh:
    x, y, z = np.diag(BOOK_SIDES)
    low = -(x + y) / 2
    pages = [(low, x), (low + x, y), (low + x + y, -x), (low + y, -y)]
    cover = sheet(low + z, x, y, mottled(random, CRIMSON))
    return joined([cover, *(sheet(corner, along, z, PAPER) for corner, along in pages)], place)


def stool(random: Random) -> Mesh:
    meshes = [surface(lathe(SEAT, 70, 120), mottled(random, PINE, (70, 120)))]
    for x, y in [(1, 0), (0, 1), (-1, 0), (0, -1)]:
        leg = [(0.38 * x, 0.38 * y, 0, LEG_RADIUS), (0.26 * x, 0.26 * y, 0.73, LEG_RADIUS)]
        meshes.append(surface(tube(leg, 30, 10), CRIMSON))
    return joined(meshes)


def among_clutter(random: Random) -> Shot:
    cups = [cup(place) for place in [(0.12, -0.38, 0), (-0.4, -0.1, 0), (0.5, 0.35, 0)]]
    return Shot(teapot(), [*cups, vase(random, (-0.35, 0.65, 0)), book(random, (0.85, -0.45, 0))], 0.22, 1.7)


def on_a_plain_table(_random: Random) -> Shot:
    return Shot(teapot(), [], 0.22, 1.6, has_plain_table=True)


def on_thin_legs(random: Random) -> Shot:
    return Shot(stool(random), [], 0.42, 2.6)


def flat(random: Random) -> Shot:
    return Shot(book(random), [], 0.03, 2.2)


def against_a_wall(random: Random) -> Shot:
    corner = (-TEXTURE_REACH / 2, 0.25, 0)
    wall = sheet(corner, (TEXTURE_REACH, 0, 0), (0, 0, WALL_HEIGHT), mottled(random, BRICK))
    return Shot(vase(random), [wall], 0.4, 2.2, HALF_CIRCLE)


SHOTS: dict[str, Callable[[Random], Shot]] = {
    "clutter": among_clutter,
    "plain": on_a_plain_table,
    "legs": on_thin_legs,
    "flat": flat,
    "wall": against_a_wall,
}
