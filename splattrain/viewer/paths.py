"""Cameras to look from: the training ones, or an orbit when there are none."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from splattrain.camera import Camera, look_at
from splattrain.formats.cameras_json import read_cameras
from splattrain.gaussians import Gaussians, moved_to
from splattrain.scene import extent
from splattrain.scene.model import Scene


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
