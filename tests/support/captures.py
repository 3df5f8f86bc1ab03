"""Captures of each kind, made of boxes, so that where a camera may stand is known exactly. Up is z."""

from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np

from splattrain.geometry.camera import Camera, NamedCamera, look_at
from splattrain.geometry.splat import Splat
from splattrain.geometry.world import World
from tests.support.house import blobs

UP = np.array([0.0, 0, 1])
LENS = Camera(160, 120, 140, 140, 80, 60)
POINTS = 4000


def camera(position, target):
    position, target = np.array(position, float), np.array(target, float)
    is_vertical = np.allclose(position[:2], target[:2])
    return replace(LENS, position=position, rotation=look_at(position, target, np.eye(3)[1] if is_vertical else UP))


def towards(degrees):
    return np.array([np.cos(np.radians(degrees)), np.sin(np.radians(degrees)), 0])


def slab(low, high):
    return np.array([low, high], float)


def ground(radius):
    return slab((-radius, -radius, -0.01), (radius, radius, 0))


def room(x, y, height=2.6):
    """Its floor, its ceiling and its four walls."""
    corners = np.array([(-x, -y, 0), (x, y, height)], float)
    sides = np.repeat(corners[None], 6, 0)
    for index, side in enumerate(sides):
        side[:, index // 2] = corners[index % 2, index // 2]
    return list(sides)


@dataclass(frozen=True, eq=False)
class Capture:
    kind: str
    solids: list
    cameras: list
    margin: float  # that a visitor must keep from every solid
    within: np.ndarray | None = None  # the box that a visitor must not leave

    @cached_property
    def splat(self):
        random = np.random.default_rng(0)
        sizes = np.array([high - low for low, high in self.solids])
        face_areas = sizes[:, [1, 2, 0]] * sizes[:, [2, 0, 1]]
        weights = face_areas.sum(1) ** 0.5
        means, widths = [], []
        for (low, high), areas, weight in zip(self.solids, face_areas, weights, strict=True):
            count = int(POINTS * weight / weights.sum())
            shares = random.uniform(size=(count, 3))
            shares[np.arange(count), random.choice(3, count, p=areas / areas.sum())] = random.integers(2, size=count)
            means.append(low + shares * (high - low))
            widths.append(np.full(count, 0.4 * np.sqrt(areas.sum() / count)))
        means = np.concatenate(means)
        gaussians = blobs(means, random.uniform(0.3, 1, means.shape), np.concatenate(widths))
        cameras = [NamedCamera(f"{index}.png", each) for index, each in enumerate(self.cameras)]
        return Splat(replace(gaussians, world=World(up=(0, 0, 1))), cameras)

    def is_free(self, positions):
        gaps = [np.linalg.norm(positions - positions.clip(low, high), axis=1) for low, high in self.solids]
        is_free = (np.min(gaps, 0) > self.margin) & (positions[:, 2] > 0)
        if self.within is not None:
            is_free &= (positions == positions.clip(*self.within)).all(1)
        return is_free

    def sees_a_solid(self, positions, directions):
        """Along each ray."""
        hits = []
        for low, high in self.solids:
            with np.errstate(divide="ignore", invalid="ignore"):
                crossings = np.stack([(low - positions) / directions, (high - positions) / directions])
            hits.append(np.maximum(crossings.min(0).max(1), 0) <= crossings.max(0).min(1) + 1e-9)
        return np.any(hits, 0)


def _long_building():
    """The photos face its walls from close by, and hedges stand behind the photographer."""
    along = [camera((x, side * 9, 1.6), (x, 0, 4)) for x in np.linspace(-14, 14, 15) for side in (-1, 1)]
    ends = [
        camera(side * (np.array([14, 0, 0]) + 9 * towards(angle)) + 1.6 * UP, (side * 14, 0, 4))
        for angle in range(-75, 76, 25)
        for side in (-1, 1)
    ]
    hedges = [slab((-20, side * 12 - 0.5, 0), (20, side * 12 + 0.5, 5)) for side in (-1, 1)]
    return Capture("around", [ground(28), slab((-17, -4, 0), (17, 4, 8)), *hedges], along + ends, 0.8)


def _statue_in_a_room():
    cameras = [camera(2 * towards(angle) + (1.3 + angle % 20 / 20) * UP, UP) for angle in range(0, 360, 10)]
    solids = [*room(2.7, 4), slab((-0.3, -0.3, 0), (0.3, 0.3, 1.5))]
    return Capture("around", solids, cameras, 0.15, slab((-2.7, -4, 0), (2.7, 4, 2.6)))


def _tower_from_a_drone():
    cameras = [camera(40 * towards(angle) + 45 * UP, 10 * UP) for angle in range(0, 360, 12)]
    return Capture("around", [ground(60), slab((-6, -6, 0), (6, 6, 25))], cameras, 5)


def _trophy():
    cameras = [camera(2 * towards(angle) + 1.6 * UP, (0, 0.2, 1.5)) for angle in range(40, 141, 10)]
    return Capture("wall", [slab((-3, 0, 0), (3, 0, 3)), slab((-0.3, 0, 1.2), (0.3, 0.5, 1.8))], cameras, 0.3)


def _facade():
    """Across a narrow street."""
    cameras = [camera((x, 6, 1.6), (x, 0, 3)) for x in np.linspace(-20, 20, 30)]
    solids = [slab((-26, 0, 0), (26, 0, 10)), slab((-26, 8.5, 0), (26, 8.5, 10)), slab((-26, 0, 0), (26, 8.5, 0))]
    return Capture("wall", solids, cameras, 0.5, slab((-26, 0, 0), (26, 8.5, 10)))


def _in_a_room(cameras, furniture=()):
    return Capture("inside", [*room(3, 4), *furniture], cameras, 0.2, slab((-3, -4, 0), (3, 4, 2.6)))


def _room_from_its_middle():
    return _in_a_room([camera(towards(angle) + 1.5 * UP, 3 * towards(angle) + UP) for angle in range(0, 360, 15)])


def _room_from_its_walls():
    """The cameras' axes meet, as they do around an object, but nothing is there."""
    return _in_a_room([camera((2.3, 3.2, 0) * towards(angle) + 1.5 * UP, 1.2 * UP) for angle in range(0, 360, 15)])


def _two_panoramas():
    """With a wall between them."""
    places = [np.array([0, y, 1.5]) for y in (-2, 2)]
    cameras = [camera(place, place + towards(angle)) for place in places for angle in range(0, 360, 60)]
    return _in_a_room(cameras, [slab((-3, 0, 0), (2, 0, 2.6))])


def _corridor():
    cameras = [camera((0, y, 1.5), (0, y + 5, 1.4)) for y in np.linspace(-9, 5, 30)]
    return Capture("inside", room(1, 10), cameras, 0.2, slab((-1, -10, 0), (1, 10, 2.6)))


def _survey(lead):
    """`lead` is how far ahead of the drone its camera looks."""
    cameras = [camera((x, y - lead, 50), (x, y, 0)) for x in range(-75, 76, 25) for y in range(-75, 76, 15)]
    houses = [slab((x, y, 0), (x + 12, y + 12, 14)) for x, y in [(-40, 10), (0, -5), (50, 50)]]
    return Capture("site", [ground(105), *houses], cameras, 2)


_MAKERS = {
    "a long building": _long_building,
    "a statue in a room": _statue_in_a_room,
    "a tower from a drone": _tower_from_a_drone,
    "a trophy on a wall": _trophy,
    "a facade": _facade,
    "a room from its middle": _room_from_its_middle,
    "a room from its walls": _room_from_its_walls,
    "two panoramas": _two_panoramas,
    "a corridor": _corridor,
    "a survey": lambda: _survey(0),
    "an oblique survey": lambda: _survey(35),
}
NAMES = list(_MAKERS)


@cache
def capture(name):
    return _MAKERS[name]()
