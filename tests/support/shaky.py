"""The ray-traced street through a camera that turns while it takes each photo."""

import json

import numpy as np
from scipy.spatial.transform import Rotation

from splattrain.geometry.camera import pixel_rays
from tests.support import street

SECONDS = 0.02  # of the readout, and of the exposure
_MOMENTS = np.linspace(-0.4, 0.4, 5)  # within the exposure
_GAMMA = 2.2


def photograph(camera, readout, exposure, across=False):
    """Each is a rotation vector in the camera's axes. Rows are read from the top, or columns from the left."""
    fine = camera.resized(2 * camera.width, 2 * camera.height)
    rays = pixel_rays(fine) @ camera.rotation.T
    rays = rays.swapaxes(0, 1) if across else rays
    times = (np.arange(len(rays)) + 0.5) / len(rays) - 0.5
    moments = _MOMENTS if np.any(exposure) else [0]
    light = 0
    for moment in moments:
        turns = Rotation.from_rotvec(np.outer(times, readout) + moment * np.asarray(exposure)).as_matrix()
        colour, _ = street.trace(camera.position, rays @ turns.swapaxes(1, 2) @ camera.rotation)
        light = light + colour.clip(0) ** _GAMMA / len(moments)
    colour = (light.swapaxes(0, 1) if across else light) ** (1 / _GAMMA)
    return colour.reshape(camera.height, 2, camera.width, 2, 3).mean((1, 3))


def tremor(count, degrees):
    """A turn for each photo. Those that are held out are at rest."""
    return street.centred_noise(count, 3, np.radians(degrees)) * (1, 1, 0.5)


def write_scene(folder, cameras, readout_degrees=0, exposure_degrees=0, across=False, points=1000):
    turns = tremor(len(cameras), 1)
    photos = [
        photograph(camera, readout_degrees * turn, exposure_degrees * turn, across)
        for camera, turn in zip(cameras, turns, strict=True)
    ]
    return street.write_scene(folder, cameras, photos, points=points)


def write_with_velocities(folder, cameras, degrees, points=100):
    """A transforms.json with the true angular velocities, as Spectacular AI's app writes it."""
    turns = tremor(len(cameras), degrees)
    write_scene(folder, cameras, degrees, degrees, points=points)
    (folder / "colmap").mkdir()
    (folder / "sparse").rename(folder / "colmap/sparse")
    frames = []
    for index, (camera, turn) in enumerate(zip(cameras, turns, strict=True)):
        right, down, forward = camera.rotation
        frame = {
            "file_path": f"images/{street.name_of(index)}",
            "transform_matrix": np.stack([right, -down, -forward, camera.position], 1).tolist(),
            "camera_angular_velocity": (turn * (1, -1, -1) / SECONDS).tolist(),
            "camera_linear_velocity": [0, 0, 0],
        }
        frames.append(frame)
    lens = {"fl_x": cameras[0].fx, "w": cameras[0].width, "h": cameras[0].height}
    times = {"exposure_time": SECONDS, "rolling_shutter_time": SECONDS}
    document = lens | times | {"applied_transform": np.eye(4).tolist(), "frames": frames}
    (folder / "transforms.json").write_text(json.dumps(document))
    return folder / "transforms.json"


def write_scene_for_every_term(folder):
    """Small, with depth maps. With the settings `EVERY_TERM`, all terms but that for alpha are at work on it."""
    cameras = street.walk_around(count=10, width=64)
    street.write_depth_maps(folder, cameras)
    return write_with_velocities(folder, cameras, degrees=3, points=1000)
