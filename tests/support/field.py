"""A drone's survey of rolling fields, of any area. Its ground is z = height(x, y), and z points down."""

from dataclasses import dataclass

import cv2
import numpy as np

from splattrain.geometry.camera import Camera, pixel_rays
from splattrain.scene.synthetic import write_colmap_scene

ALTITUDE = 100
FOOTPRINT = (150, 100)  # metres of the ground in one photo
_TEXTURE_SIDE = 1024  # after which the ground's pattern repeats
_METRES_PER_TEXEL = 1.5
_POINTS_PER_PHOTO = 40


def _texture():
    random = np.random.default_rng(0)
    layers = (random.random((_TEXTURE_SIDE // cell, _TEXTURE_SIDE // cell, 3), np.float32) for cell in (4, 8, 32))
    return sum(cv2.resize(layer, (_TEXTURE_SIDE, _TEXTURE_SIDE), interpolation=cv2.INTER_CUBIC) for layer in layers) / 3


_TEXTURE = _texture()


def _colours(points):
    x, y = np.moveaxis(points[..., :2] / _METRES_PER_TEXEL % _TEXTURE_SIDE, -1, 0).astype(np.float32)
    return cv2.remap(_TEXTURE, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_WRAP).clip(0, 1)


def ground_points(camera):
    """`[H, W, 3]`: what each pixel shows."""
    rays = pixel_rays(camera)
    points = camera.position + 0 * rays
    for _ in range(5):
        depths = 6 * np.sin(points[..., 0] / 37) * np.cos(points[..., 1] / 29) - camera.position[2]
        points = camera.position + rays * (depths / rays[..., 2])[..., None]
    return points


def photograph(camera):
    """Floats, `[H, W, 3]`."""
    return _colours(ground_points(camera))


@dataclass(frozen=True)
class Field:
    columns: int
    rows: int
    width: int  # of a photo
    overlap: float = 0.7

    def camera(self, column, row):
        height = self.width * FOOTPRINT[1] // FOOTPRINT[0]
        focal = self.width * ALTITUDE / FOOTPRINT[0]
        x, y = np.multiply((column, row), FOOTPRINT) * (1 - self.overlap)
        return Camera(
            self.width, height, focal, focal, self.width / 2, height / 2, position=np.array([x, y, -ALTITUDE])
        )

    @property
    def cameras(self):
        return [self.camera(column, row) for row in range(self.rows) for column in range(self.columns)]

    def write(self, folder, gain=lambda _camera: 1.0):
        random = np.random.default_rng(0)
        seen = (ground_points(camera).reshape(-1, 3) for camera in self.cameras)
        points = np.array([random.choice(each, _POINTS_PER_PHOTO) for each in seen])
        colours = (255 * _colours(points)).astype(np.uint8)
        photos = (np.uint8(255 * (gain(camera) * photograph(camera)).clip(0, 1) + 0.5) for camera in self.cameras)
        write_colmap_scene(folder, self.cameras, photos, points.reshape(-1, 3), colours.reshape(-1, 3))
        return folder
