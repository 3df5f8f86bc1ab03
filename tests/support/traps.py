"""Ray-traced scenes of boxes, each built to fool the sky or the exposure. y is down.

As after real structure from motion, only textured surfaces have points.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from splattrain.geometry.camera import Camera, look_at, pixel_rays
from tests.support import street

WIDTH = 96
POINTS_PER_PHOTO = 60
MIDDLE_GREY = 0.4  # what automatic exposure aims at
WHITE = (0.9, 0.9, 0.9)
BLUE = (0.4, 0.6, 0.9)
OVEREXPOSED = (2, 2, 2)


@dataclass(frozen=True)
class Box:
    low: tuple
    high: tuple
    colour: tuple
    is_textured: bool = True

    def holds(self, points, margin=0.15):
        return ((points > np.subtract(self.low, margin)) & (points < np.add(self.high, margin))).all(1)


def plain(box, colour):
    return replace(box, colour=colour, is_textured=False)


def by_height(at_horizon, overhead):
    def sky(rays):
        height = np.sqrt((rays @ street.UP).clip(0, 1))[..., None]
        return (1 - height) * at_horizon + height * overhead

    return sky


BLUE_SKY = by_height((0.75, 0.85, 0.97), (0.3, 0.5, 0.9))


def overcast(rays):
    x, y, z = np.moveaxis(rays, -1, 0)
    return np.dstack([0.72 + 0.06 * np.sin(9 * x + 3 * np.sin(7 * z)) * np.sin(13 * y + 5 * z)] * 3)


def _texture(points):
    x, y, z = np.moveaxis(points, -1, 0)
    return 1 + 0.2 * np.sin(5 * x + 2 * np.sin(3 * z) + 4 * y) + 0.2 * np.sin(4 * z + 2 * np.sin(6 * y) - 3 * x)


@dataclass(frozen=True)
class Trap:
    boxes: list[Box]
    cameras: list[Camera]
    sky: Callable = BLUE_SKY
    light: Callable = lambda points: 1  # a factor at each place
    develop: Callable = lambda index, photo: photo  # what the camera does to its picture

    def trace(self, camera):
        """For each pixel: the colour, the point that it shows, and the index of its box, which is -1 in the sky."""
        rays = pixel_rays(camera)
        corners = [(box.low, box.high) for box in self.boxes]
        distances, indices, axes = street.reach_nearest_box(
            camera.position, rays, corners, np.full(rays.shape[:2], np.inf)
        )
        points = camera.position + np.nan_to_num(distances, posinf=0)[..., None] * rays
        colours = self.sky(rays)
        for index, box in enumerate(self.boxes):
            is_hit = indices == index
            own = points[is_hit]
            shade = (
                np.array([0.93, 1, 0.97])[axes[is_hit]] * self.light(own) * (_texture(own) if box.is_textured else 1)
            )
            colours[is_hit] = shade[:, None] * box.colour
        return colours, points, indices

    def photograph(self, index):
        camera = self.cameras[index]
        colours, _, _ = self.trace(camera.resized(2 * camera.width, 2 * camera.height))
        colours = self.develop(index, colours).clip(0, 1)
        return colours.reshape(camera.height, 2, camera.width, 2, 3).mean((1, 3))

    def _points(self, photos):
        random = np.random.default_rng(0)
        textured = [index for index, box in enumerate(self.boxes) if box.is_textured]
        for camera, photo in zip(self.cameras, photos, strict=True):
            _, points, indices = self.trace(camera)
            rows = np.dstack([points, street.to_bytes(photo)])[np.isin(indices, textured)]
            for row in random.permutation(rows)[:POINTS_PER_PHOTO]:
                yield (*row[:3], *row[3:].astype(int))

    def write(self, folder):
        photos = [self.photograph(index) for index in range(len(self.cameras))]
        return street.write_colmap(folder, self.cameras, photos, self._points(photos))


def _camera(position, target, focal=WIDTH):
    position = np.array(position, float)
    height = WIDTH * 3 // 4
    rotation = look_at(position, np.array(target, float), street.UP)
    return Camera(WIDTH, height, focal, focal, WIDTH / 2, height / 2, rotation, position)


def _around(distance, target_height, count=24):
    bearings = 2 * np.pi * np.arange(count) / count
    places = [(distance * np.sin(each), -1.4 + 0.2 * np.sin(5 * each), distance * np.cos(each)) for each in bearings]
    return [_camera(place, (0, -target_height, 0), 0.8 * WIDTH) for place in places]


def _sideways(half_length, height, depth, forward, count=24):
    """A walk along x, with one heading."""
    places = [(x, -height + 0.2 * np.sin(7 * x), depth) for x in np.linspace(-half_length, half_length, count)]
    return [_camera(place, np.add(place, forward)) for place in places]


LAWN = Box((-16, 0, -16), (16, 1, 16), (0.25, 0.42, 0.18))
HUT = Box((-1.3, -1.6, -1.3), (1.3, 0, 1.3), (0.62, 0.33, 0.24))
TOWER = Box((-0.6, -4, -0.6), (0.6, -1.6, 0.6), WHITE, is_textured=False)
HALL = Box((-3, -4, 0.5), (3, 0, 2.5), (0.35, 0.3, 0.25))
TENT = Box((-1, -2.9, -2.5), (1, -2.1, -1.2), OVEREXPOSED, is_textured=False)
POLE = Box((1.9, -4.2, -0.05), (2, 0, 0.05), (0.15, 0.15, 0.15), is_textured=False)
FLOOR = Box((-7, 0, -7), (7, 1, 7), (0.55, 0.4, 0.25))
CEILING = Box((-7, -4, -7), (7, -3, 7), WHITE, is_textured=False)
WALLS = [
    Box(low, high, (0.5, 0.45, 0.4))
    for low, high in (
        ((-7, -3, 6), (7, 0, 7)),
        ((-7, -3, -7), (7, 0, -6)),
        ((6, -3, -7), (7, 0, 7)),
        ((-7, -3, -7), (-6, 0, 7)),
    )
]
WAINSCOT = [Box(np.add(wall.low, (-0.1, 1.7, -0.1)), np.add(wall.high, 0.1), wall.colour) for wall in WALLS]
TABLE = Box((-0.7, -0.9, -0.7), (0.7, 0, 0.7), (0.62, 0.33, 0.24))
LONG_WALL = Box((-16, -8, 3), (16, 0, 4), (0.5, 0.45, 0.4))
SHORE = Box((-40, 0, -40), (40, 1, 1), (0.25, 0.42, 0.18))
WATER = Box((-40, 0, 1), (40, 1, 40), (0.25, 0.45, 0.66), is_textured=False)

OUTSIDE = _around(distance=7, target_height=1.8)
INSIDE = _around(distance=4, target_height=1.7)


def _lamp(points):
    return 0.6 + 0.4 / (1 + ((points - (2, -2.5, 1)) ** 2).sum(-1) / 12)


def _with_dark_corners(index, photo):
    y, x = np.indices(photo.shape[:2]) / photo.shape[1]
    return photo * np.exp(-0.8 * ((x - x.mean()) ** 2 + (y - y.mean()) ** 2))[..., None]


def _automatically_exposed(index, photo):
    return photo * MIDDLE_GREY / photo.mean()


def _with_gains(gains):
    """`gains` are by the photo's index."""
    return lambda index, photo: photo * gains.get(index, 1)


WITH_SKY = {
    "white tower": Trap([LAWN, HUT, TOWER], OUTSIDE),
    "white tent": Trap([LAWN, HALL, TENT], _around(8, 2.2), sky=by_height(OVEREXPOSED, OVEREXPOSED)),
    "thin pole": Trap([LAWN, HUT, POLE], OUTSIDE),
    "sunset": Trap([LAWN, HUT], OUTSIDE, sky=by_height((0.95, 0.5, 0.2), (0.25, 0.2, 0.45))),
    "overcast": Trap([LAWN, HUT], OUTSIDE, sky=overcast),
}
WITHOUT_SKY = {
    "white room": Trap([FLOOR, TABLE, CEILING, *(plain(wall, WHITE) for wall in WALLS)], INSIDE),
    "white ceiling": Trap([FLOOR, TABLE, CEILING, *WALLS], INSIDE),
    "blue ceiling": Trap([FLOOR, TABLE, plain(CEILING, BLUE), *WALLS], INSIDE),
    "blue ceiling, white walls": Trap(
        [FLOOR, TABLE, plain(CEILING, BLUE), *WAINSCOT, *(plain(wall, WHITE) for wall in WALLS)], INSIDE
    ),
    "lamp and dark corners": Trap(
        [FLOOR, TABLE, CEILING, *WAINSCOT, *(plain(wall, WHITE) for wall in WALLS)],
        INSIDE,
        light=_lamp,
        develop=_with_dark_corners,
    ),
    "white wall": Trap([LAWN, TABLE, plain(LONG_WALL, WHITE)], _sideways(3, 1, -5, (0, 0, 1))),
    "lake": Trap([SHORE, WATER, TABLE], _sideways(4, 6, -5, (0, 1, 1))),
}
ROOM = Trap([FLOOR, TABLE, replace(CEILING, is_textured=True, colour=(0.5, 0.5, 0.5)), *WALLS], _around(4, 0.8))
UNEVENLY_EXPOSED = {
    "into daylight": Trap(
        [LAWN, TABLE, LONG_WALL],
        _sideways(9, 1.4, -3, (0, 0.1, 1), count=32),
        light=lambda points: 2 ** (np.tanh(points[..., 0] / 4) * 2 / 2.2),  # four stops, in stored values
        develop=_automatically_exposed,
    ),
    "one dark photo": replace(ROOM, develop=_with_gains({3: 0.03})),
    "a black and a white photo": replace(ROOM, develop=_with_gains({3: 0, 13: 100})),
    "some with flash": replace(ROOM, develop=_with_gains({3: 1.4, 10: 1.4, 19: 1.4})),
}
SHEDS = [Box((x, -0.8, z), (x + 1.2, 0, z + 1.6), HUT.colour) for x, z in ((-4, -3), (-1, 1), (3, -2), (2, 3))]
SURVEY = Trap(
    [LAWN, *SHEDS],
    [_camera((x, -8, z), (x, 0, z + 0.01)) for x in np.linspace(-5, 5, 6) for z in np.linspace(-5, 5, 7)],
    light=lambda points: 1 + 0.5 * np.sin(points[..., 0] / 1.5) * np.sin(points[..., 2] / 1.5),
)
LOW_OVER_THE_SURVEY = [_camera((x, -3, z), (0, 0, 0), 2 * WIDTH) for x, z in ((7, 0), (-7, 0), (0, 7), (0, -7))]
TRAPS = WITH_SKY | WITHOUT_SKY | UNEVENLY_EXPOSED | {"survey": SURVEY}
