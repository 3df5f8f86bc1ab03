"""Where a scene is and how large, by statistics that stray points and cameras cannot move."""

import numpy as np

from splattrain.camera import Camera, project


def spaced(count: int, most: int) -> np.ndarray:
    """Up to `most` evenly spaced indices."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(np.int64)


def viewing_distance(cameras: list[Camera], positions: np.ndarray) -> float | None:
    """The typical depth of the points that a camera faces. None if no camera faces any."""
    sample, depths = positions[spaced(len(positions), 5000)], []
    for index in spaced(len(cameras), 200):
        _, _, depth, inside = project(cameras[index], sample)
        if inside.any():
            depths.append(np.median(depth[inside]))
    return float(np.median(depths)) if depths else None


def camera_radius(cameras: list[Camera]) -> float:
    positions = np.array([camera.position for camera in cameras])
    distances = np.linalg.norm(positions - np.median(positions, axis=0), axis=1)
    return 1.1 * float(min(distances.max(), 3 * np.median(distances)))


def focus_distance(cameras: list[Camera]) -> float:
    """Without points: the distance to where the cameras' axes meet, or a guess from their spread."""
    positions, axes = np.array([c.position for c in cameras]), np.array([c.rotation[2] for c in cameras])
    positions -= positions.mean(0)
    across, radius = np.eye(3) - axes[:, :, None] * axes[:, None, :], camera_radius(cameras)
    if radius > 1e-9 and np.linalg.eigvalsh(across.mean(0))[0] > 1e-3:
        focus = np.linalg.solve(across.sum(0), np.einsum("nij,nj->i", across, positions))
        distance = float(np.median(np.einsum("ni,ni->n", focus - positions, axes)))
        if distance > 0.2 * radius:
            return distance
    return 3 * radius if radius > 1e-9 else 1.0


def scene_extent(cameras: list[Camera], distance: float) -> float:
    """The cameras' radius, held near the viewing distance: a tripod has none, and a long walk too much."""
    return float(np.clip(camera_radius(cameras), 0.5 * distance, 2 * distance))


def georeference_offset(cameras: list[Camera], extent: float) -> np.ndarray:
    """A round vector to subtract where float32 could not hold the scene's detail; otherwise zero."""
    centre = np.median([camera.position for camera in cameras], axis=0)
    far = np.abs(centre).max()
    if far > 2000 * extent or (far > 1e4 and far > 10 * extent):
        return np.asarray(centre.round(-min(0, int(np.floor(np.log10(extent))))))
    return np.zeros(3)
