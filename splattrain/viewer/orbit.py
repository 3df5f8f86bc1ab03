"""Cameras for a splat that has none."""

from dataclasses import replace

import numpy as np

from splattrain.camera import Camera, look_at, near_plane

_LENS = Camera(width=960, height=720, fx=900, fy=900, cx=480, cy=360)
_BULK = 0.7  # the share of the Gaussians that counts as the subject
_DISTANCE = 2.5  # from the centre, in radii of the subject
_HEIGHT = 0.4  # above the centre, as a share of that distance


def orbit(means: np.ndarray, count: int = 24) -> list[Camera]:
    """A ring around the bulk of the splat. With no cameras to tell, -y is up, as is usual in a PLY."""
    up = np.array([0.0, -1, 0])
    centre = np.median(means, 0).astype(np.float64)
    radius = float(np.quantile(np.linalg.norm(means - centre, axis=1), _BULK))
    distance = _DISTANCE * radius if radius else 1.0
    angles = np.linspace(0, 2 * np.pi, count, endpoint=False)
    positions = centre + distance * np.stack([np.sin(angles), np.full(count, -_HEIGHT), -np.cos(angles)], 1)
    return [
        replace(_LENS, rotation=look_at(position, centre, up), position=position, near=near_plane(distance))
        for position in positions
    ]
