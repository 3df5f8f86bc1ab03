"""Cameras for a splat that has none."""

import numpy as np

from splattrain.camera import Camera, look_at, near_plane


def orbit(means: np.ndarray, count: int = 24) -> list[Camera]:
    """A ring around the bulk of the splat. With no cameras to tell, -y is up, as is usual in a PLY."""
    centre, up = np.median(means, 0).astype(np.float64), np.array([0.0, -1, 0])
    distance = 2.5 * float(np.quantile(np.linalg.norm(means - centre, axis=1), 0.7)) or 1.0
    turns = np.linspace(0, 2 * np.pi, count, endpoint=False)
    places = centre + distance * np.stack([np.sin(turns), np.full(count, -0.4), -np.cos(turns)], 1)
    return [
        Camera(960, 720, 900, 900, 480, 360, look_at(place, centre, up), place, near_plane(distance))
        for place in places
    ]
