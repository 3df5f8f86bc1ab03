"""Cameras to look from: the training ones, an orbit when there are none, and a smooth path."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.spatial.transform import Rotation

from splattrain.camera import Camera, look_at
from splattrain.formats.cameras_json import read_cameras
from splattrain.gaussians import Gaussians, moved_to
from splattrain.scene import extent
from splattrain.scene.model import Scene

_KEYS = 200  # the most cameras that shape a path


def orbit(means: np.ndarray, count: int = 24) -> list[Camera]:
    """A ring around the bulk of the splat. With no cameras to tell, -y is up, as is usual in a PLY."""
    centre, up = np.median(means, 0).astype(np.float64), np.array([0.0, -1, 0])
    distance = 2.5 * float(np.quantile(np.linalg.norm(means - centre, axis=1), 0.7)) or 1.0
    turns = np.linspace(0, 2 * np.pi, count, endpoint=False)
    places = centre + distance * np.stack([np.sin(turns), np.full(count, -0.4), -np.cos(turns)], 1)
    return [
        Camera(960, 720, 900, 900, 480, 360, look_at(place, centre, up), place, min(0.01, distance / 100))
        for place in places
    ]


def cameras_beside(path: Path, splat: Gaussians) -> list[tuple[str, Camera]]:
    """Named cameras from the cameras.json that belongs to the file, if there is one and they face the splat."""
    folders = path.absolute().parents
    inria = path.name == "point_cloud.ply" and len(folders) > 2  # MODEL/point_cloud/iteration_N/
    named = read_cameras(folders[0] / "cameras.json") or (read_cameras(folders[2] / "cameras.json") if inria else [])
    if named and np.linalg.norm(named[0][1].position - splat.offset) < np.linalg.norm(named[0][1].position) / 2:
        named = [
            (name, replace(camera, position=camera.position - splat.offset)) for name, camera in named
        ]  # --keep-crs
    if not named or extent.viewing_distance([camera for _, camera in named], splat.means) is None:
        return []
    return named


def cameras_for(path: Path, splat: Gaussians, scene: Scene | None) -> tuple[Gaussians, list[tuple[str, Camera]]]:
    """Named cameras from the scene, else from beside the file, else an orbit."""
    if scene is not None:
        return moved_to(splat, scene.offset), [(view.name, view.camera) for view in scene.views]
    return splat, cameras_beside(path, splat) or [("orbit", camera) for camera in orbit(splat.means)]


def _tour(poses: np.ndarray) -> np.ndarray:
    """The cameras' own order if it is a walk. If it jumps about, a short tour found by 2-opt."""
    apart, order = np.linalg.norm(poses[:, None] - poses, axis=2), np.arange(len(poses))
    given = apart[order[:-1], order[1:]].sum()
    for _ in range(10 * len(poses)):
        a, b = order[:-1], order[1:]
        gain = np.triu(apart[a, b][:, None] + apart[a, b] - apart[np.ix_(a, a)] - apart[np.ix_(b, b)], 2)
        i, j = np.unravel_index(gain.argmax(), gain.shape)
        if gain[i, j] <= 1e-9:
            break
        order[i + 1 : j + 1] = order[i + 1 : j + 1][::-1].copy()
    return order if apart[order[:-1], order[1:]].sum() < 0.8 * given else np.arange(len(poses))


def _evenly(values: np.ndarray, pace: np.ndarray, count: int) -> np.ndarray:
    """`count` rows of `values`, equally far apart as measured in `pace`."""
    travelled = np.concatenate([[0], np.cumsum(np.linalg.norm(np.diff(pace, axis=0), axis=1) + 1e-9)])
    return np.stack([np.interp(np.linspace(0, travelled[-1], count), travelled, column) for column in values.T], 1)


def fly_through(cameras: list[Camera], frames: int) -> list[Camera]:
    """A path near the cameras, smoothed and at a steady pace, with the first camera's lens."""
    lens = replace(cameras[0], cx=cameras[0].width / 2, cy=cameras[0].height / 2)
    keys = [cameras[index] for index in extent.spaced(len(cameras), _KEYS)]
    if len(keys) < 2:
        return [lens] * frames
    unit, origin = extent.camera_radius(keys) or 1.0, keys[0].position
    poses = np.array([[*(key.position - origin) / unit, *key.rotation[::-1].ravel()] for key in keys])
    poses = poses[_tour(poses[:, :6])]
    path = gaussian_filter1d(
        _evenly(poses, poses[:, :6], 2000), 2000 / min(max(len(keys), 8), 40), axis=0, mode="nearest"
    )
    path = _evenly(path, path[:, :6], frames)
    left, _, right = np.linalg.svd(path[:, 3:].reshape(-1, 3, 3)[:, ::-1])  # the rotations nearest to the blends
    left[..., 2] *= np.sign(np.linalg.det(left @ right))[:, None]
    rotations = Rotation.from_matrix(left @ right).as_matrix()
    return [
        replace(lens, rotation=rotation, position=origin + unit * pose[:3])
        for rotation, pose in zip(rotations, path, strict=True)
    ]
