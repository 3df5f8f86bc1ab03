"""A ring of cameras around a splat's subject."""

import math
from dataclasses import replace

import numpy as np

from splattrain.geometry.camera import Camera, look_at, near_plane, upright_together
from splattrain.geometry.splat import Splat
from splattrain.geometry.subject import subject_box
from splattrain.rendering.initial_view import overview

_ELEVATIONS = (math.radians(10), math.radians(45))


def orbit(splat: Splat, count: int) -> list[Camera]:
    """Level, and as far away and about as high as the splat's cameras were. It starts on the side of the first."""
    box = subject_box(splat)
    centre = (box.low + box.high) / 2 @ box.axes
    cameras = upright_together(splat.plain_cameras or [overview(splat)], -box.axes[1])
    x, down, z = box.axes @ (np.array([camera.position for camera in cameras]) - centre).T
    half_diagonal = float(np.linalg.norm((box.high - box.low)[[0, 2]])) / 2
    distance = max(float(np.median(np.sqrt(x**2 + down**2 + z**2))), half_diagonal) or 1.0
    elevation = np.clip(np.median(np.arctan2(-down, np.hypot(x, z))), *_ELEVATIONS)
    bearings = math.atan2(z[0], x[0]) + np.linspace(0, 2 * math.pi, count, endpoint=False)
    directions = np.stack([np.cos(bearings), np.full(count, -math.tan(elevation)), np.sin(bearings)], 1)
    positions = centre + distance * math.cos(elevation) * directions @ box.axes
    lens = replace(cameras[0], cx=cameras[0].width / 2, cy=cameras[0].height / 2, near=near_plane(distance))
    return [replace(lens, rotation=look_at(place, centre, -box.axes[1]), position=place) for place in positions]
