"""A phone's metres, where its tracking and its LiDAR disagree."""

import json
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from splattrain import Config, load_scene
from splattrain.training.terms.depth.priors import load_priors
from tests.support import terms
from tests.support.surfaces import Rectangle
from tests.support.things import camera_at

FLOOR = Rectangle((0, 0, 0), (20, 20))
BOARDS = [Rectangle((0, 0.6, 0), (1.5, 1.5), tilt=50), Rectangle((0.9, 0.5, 0.5), (1, 1), tilt=-70)]
Y_UP = np.array([[1, 0, 0], [0, 0, 1], [0, -1, 0]])  # from z up


def write_scan(folder, surfaces, metres_per_unit):
    """As 3D Scanner App does. The depth maps are in true millimetres."""
    for index in range(10):
        z_up = camera_at(0.3 * index, 0.6, 0.4)
        camera = replace(z_up, rotation=z_up.rotation @ Y_UP.T, position=Y_UP @ z_up.position)
        pose = np.eye(4)
        pose[:3] = np.column_stack([camera.rotation.T * (1, -1, -1), camera.position / metres_per_unit])
        lens = [camera.fx, 0, camera.cx, 0, camera.fy, camera.cy, 0, 0, 1]
        frame = {"cameraPoseARFrame": pose.ravel().tolist(), "intrinsics": lens}
        (folder / f"frame_{index:05d}.json").write_text(json.dumps(frame))
        Image.new("RGB", (camera.width, camera.height)).save(folder / f"frame_{index:05d}.jpg")
        depths = np.nan_to_num(np.min([each.depth_map(camera) for each in surfaces], 0), posinf=0)
        Image.fromarray((1000 * depths).astype(np.uint16)).save(folder / f"depth_{index:05d}.png")


@pytest.mark.parametrize("metres_per_unit", [0.96, 1, 1.05])
def test_the_lidar_gives_the_length_of_a_unit(tmp_path, metres_per_unit):
    write_scan(tmp_path, [FLOOR, *BOARDS], metres_per_unit)
    assert load_scene(tmp_path).world.unit_in_metres == pytest.approx(metres_per_unit, abs=0.006)


def test_training_takes_the_lidar_in_the_units_of_the_cameras(tmp_path):
    write_scan(tmp_path, [FLOOR, *BOARDS], metres_per_unit=1.05)
    in_metres = np.asarray(Image.open(tmp_path / "depth_00000.png")) / 1000
    with terms.context(tmp_path, Config()) as context:
        depths = load_priors(context).depths["frame_00000.jpg"]
    assert np.nanmedian(in_metres / depths) == pytest.approx(1.05, abs=0.006)


def test_a_floor_that_is_seen_from_one_height_tells_nothing(tmp_path):
    write_scan(tmp_path, [FLOOR], 1.05)
    assert load_scene(tmp_path).world.unit_in_metres == 1
