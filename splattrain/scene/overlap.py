"""How much a capture's photos overlap."""

import numpy as np

from splattrain.geometry import extent
from splattrain.geometry.camera import Camera, project
from splattrain.scene.model import FEW_POINTS
from splattrain.support.sampling import spaced

_MOST_CAMERAS = 300
_MOST_POINTS = 2000
_SIMILAR_DIRECTION = 0.5  # the cosine between two cameras' axes


def overlapping_views(cameras: list[Camera], points: np.ndarray) -> float:
    """How many photos show what a typical photo shows, from a similar direction. That photo counts too.

    With few photos of each thing, a splat overfits them.
    """
    sample = [cameras[index] for index in spaced(len(cameras), _MOST_CAMERAS)]
    axes = np.array([camera.rotation[2] for camera in sample])
    if len(points) < FEW_POINTS:
        points = np.array([camera.position for camera in sample]) + extent.focus_distance(cameras) * axes
    points = points[spaced(len(points), _MOST_POINTS)]
    in_view = np.array([project(camera, points).in_view for camera in sample], np.float32)
    shares = in_view @ in_view.T / np.maximum(in_view.sum(1, keepdims=True), 1)
    overlaps = (shares * (axes @ axes.T > _SIMILAR_DIRECTION)).sum(1)
    return max(1.0, float(np.median(overlaps)) * len(cameras) / len(sample))
