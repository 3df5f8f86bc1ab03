"""Simple things on a floor, built from Gaussians without training. z is up, and the floor is at z = 0."""

import numpy as np

from splattrain import Camera, Gaussians
from splattrain.geometry.camera import NamedCamera, look_at, pixel_rays
from splattrain.geometry.gaussians import SH_FACTORS, column_count
from splattrain.geometry.splat import Splat
from splattrain.geometry.world import World

UP = np.array([0.0, 0.0, 1.0])
SPACING = 0.025
RED = (0.9, 0.1, 0.1)
GREEN = (0.1, 0.8, 0.1)  # of whatever is not the object
CAMERA_DISTANCE = 3


def dots(points, scales, colour, logit_opacity=3):
    gaussians = Gaussians(np.zeros((len(points), column_count(0)), np.float32))
    gaussians.means[:] = points
    gaussians.log_scales[:] = np.log(scales)
    gaussians.quaternions[:, 0] = 1
    gaussians.logit_opacities[:] = logit_opacity
    gaussians.sh[:, 0] = (np.array(colour) - 0.5) / SH_FACTORS[0]
    return gaussians.table


def sheet(low, high, colour=RED, spacing=SPACING):
    """A rectangle or a rod along the axes, between two corners."""
    sides = np.subtract(high, low)
    steps = [np.linspace(a, b, round((b - a) / spacing) + 1) for a, b in zip(low, high, strict=True)]
    thickness = 0.001 if np.count_nonzero(sides) == 2 else 0.01
    return dots(np.stack(np.meshgrid(*steps), -1).reshape(-1, 3), np.where(sides, 0.6 * spacing, thickness), colour)


def box(low, high, colour=RED):
    faces = []
    for axis, level in [(0, low), (0, high), (1, low), (1, high), (2, high)]:
        is_across = np.arange(3) == axis
        faces.append(sheet(np.where(is_across, level, low), np.where(is_across, level, high), colour))
    return np.concatenate(faces)


def ball(centre, radius, colour=RED):
    """Its dots lie a little inside, so that its outline has the radius."""
    index = np.arange(round(4 * np.pi * (radius / SPACING) ** 2)) + 0.5
    heights = 1 - 2 * index / len(index)
    angles = np.pi * (3 - np.sqrt(5)) * index
    rays = np.stack([np.sqrt(1 - heights**2) * np.cos(angles), np.sqrt(1 - heights**2) * np.sin(angles), heights], 1)
    return dots(centre + (radius - SPACING) * rays, 0.55 * SPACING, colour)


def shows_ball(camera, centre, radius):
    """Its true silhouette."""
    return np.linalg.norm(np.cross(pixel_rays(camera), centre - camera.position), axis=-1) < radius


def floor():
    return sheet((-2.5, -2.5, 0), (2.5, 2.5, 0), GREEN, spacing=0.1)


def camera_at(bearing, elevation, height, side=160):
    target = height * UP
    outward = [np.cos(elevation) * np.sin(bearing), -np.cos(elevation) * np.cos(bearing), np.sin(elevation)]
    position = target + CAMERA_DISTANCE * np.array(outward)
    focal = 1.5 * side
    return Camera(side, side, focal, focal, side / 2, side / 2, look_at(position, target, UP), position)


def photographed(*tables, height, arc=2 * np.pi, count=10):
    """The cameras are aimed at this height, and the arc's middle is toward -y."""
    bearings = arc * ((np.arange(count) + 0.5) / count - 0.5)
    cameras = [camera_at(bearing, (0.35, 0.6)[index % 2], height) for index, bearing in enumerate(bearings)]
    named = [NamedCamera(f"{index + 1:04d}.png", camera) for index, camera in enumerate(cameras)]
    return Splat(Gaussians(np.concatenate(tables), world=World(up=(0.0, 0.0, 1.0))), named)
