"""A camera path through keyframes."""

from dataclasses import replace

import numpy as np
from scipy.interpolate import PchipInterpolator, make_interp_spline
from scipy.spatial.transform import Rotation, RotationSpline

from splattrain.geometry.camera import Camera

_CUBIC = 3
_SHORTEST_LEG = 0.05  # of the mean one. A repeated keyframe gives a short rest


def path_through(keys: list[Camera], frames: int) -> list[Camera]:
    """A smooth path that meets every keyframe, at a pace that allows for both travel and turning."""
    first = keys[0]
    if len(keys) < 2:
        return [first] * frames
    positions = np.array([key.position for key in keys])
    rotations = Rotation.from_matrix([key.rotation.T for key in keys])
    travel = np.linalg.norm(np.diff(positions, axis=0), axis=1)
    legs = travel / (travel.mean() or 1) + (rotations[:-1].inv() * rotations[1:]).magnitude()
    key_times = np.concatenate([[0], np.cumsum(np.maximum(legs, _SHORTEST_LEG * (legs.mean() or 1)))])
    times = np.linspace(0, key_times[-1], frames)
    places = make_interp_spline(key_times, positions, _CUBIC, bc_type="natural")(times)
    turns = RotationSpline(key_times, rotations)(times).as_matrix()
    zooms = PchipInterpolator(key_times, [key.fy / key.height * first.height / first.fy for key in keys])(times)
    return [
        replace(first, fx=first.fx * zoom, fy=first.fy * zoom, rotation=turn.T, position=place)
        for place, turn, zoom in zip(places, turns, zooms, strict=True)
    ]
