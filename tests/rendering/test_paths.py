from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from splattrain import Renderer
from splattrain.formats.keyframes import read_keyframes
from splattrain.rendering.fly_through import fly_through
from splattrain.rendering.keyframe_path import path_through
from splattrain.scene.synthetic import ring_of_cameras
from tests.support.house import house
from tests.support.runs import train


@pytest.mark.parametrize("shuffled", [False, True])
def test_a_fly_through_is_smooth_upright_and_near_the_cameras(shuffled):
    cameras = ring_of_cameras(60, 48, 36)
    if shuffled:
        np.random.default_rng(0).shuffle(cameras)
    path = fly_through(cameras, 300)
    places, rotations = np.array([c.position for c in path]), np.array([c.rotation for c in path])
    moves = np.diff(places, axis=0)
    lengths = np.linalg.norm(moves, axis=1)
    assert lengths.max() < 1.3 * lengths.min() and 15 < lengths.sum() < 40
    assert (np.sum(moves[1:] * moves[:-1], 1) / lengths[1:] / lengths[:-1]).min() > 0.8
    np.testing.assert_allclose(np.linalg.det(rotations), 1)
    assert rotations[:, 1, 1].min() > 0.7 and np.abs(np.linalg.norm(places, axis=1) - 4.4).max() < 0.3


def test_cameras_that_never_move():
    camera = ring_of_cameras(1, 48, 36)[0]
    for count in (1, 3):
        np.testing.assert_allclose([each.position for each in fly_through([camera] * count, 4)], [camera.position] * 4)


@pytest.fixture(scope="module")
def renderer(tiny):
    return Renderer(train(tiny)[0].gaussians, device="cpu")


@pytest.mark.parametrize("strays", [[0], [7], [15], [3, 4]])
@pytest.mark.parametrize("factor", [10, 100])
def test_a_stray_camera_does_not_black_out_the_frames(renderer, strays, factor):
    cameras = ring_of_cameras(16, 48, 36)
    darkest_view = min(renderer.render(camera).mean() for camera in cameras)
    for index in strays:
        cameras[index] = replace(cameras[index], position=factor * cameras[index].position)
    assert min(renderer.render(camera).mean() for camera in fly_through(cameras, 20)) > 0.8 * darkest_view


def test_a_stray_panorama_counts_as_one_camera():
    cameras = ring_of_cameras(16, 48, 36)
    cameras[0] = replace(cameras[0], position=100 * cameras[0].position)
    faces = [camera for camera in cameras for _ in range(6)]
    assert max(np.linalg.norm(camera.position) for camera in fly_through(faces, 20)) < 4.5


@pytest.mark.parametrize(
    "distances",
    [
        pytest.param(np.arange(500.0), id="a long walk"),
        pytest.param(np.r_[np.linspace(0, 0.1, 80), np.arange(1.0, 21)], id="a rest, then a walk"),
        pytest.param(np.r_[np.linspace(0, 0.1, 40), np.linspace(5, 100, 12)], id="a long rest, then a run"),
        pytest.param(np.r_[np.arange(8.0), 1000 + np.arange(8.0)], id="two clusters"),
        pytest.param(np.r_[np.arange(60.0), 1000 + np.arange(4.0)], id="a large cluster and a small one"),
    ],
)
def test_cameras_that_are_really_far_apart_are_all_visited(distances):
    camera = ring_of_cameras(1, 48, 36)[0]
    cameras = [replace(camera, position=np.array([distance, 0, 0])) for distance in distances]
    visited = [each.position[0] for each in fly_through(cameras, 50)]
    assert np.ptp(visited) > 0.85 * np.ptp(distances)


@pytest.mark.parametrize("chosen", [[0, 3], [0, 1, 5, 8], [2, 2, 4]])
def test_a_path_meets_its_keyframes_without_a_jump(chosen):
    keys = [ring_of_cameras(16, 48, 36)[index] for index in chosen]
    path = path_through(keys, 500)
    poses, key_poses = (np.array([[*each.position, *each.rotation.ravel()] for each in both]) for both in (path, keys))
    assert cdist(key_poses, poses).min(1).max() < 0.03
    assert np.linalg.norm(np.diff(poses, axis=0), axis=1).max() < 0.06


def test_version_1_keyframes_open_whole():
    first, second = read_keyframes(Path(__file__).parents[1] / "fixtures/keyframes-v1.json", house())
    np.testing.assert_allclose([first.position, second.position], [[0, -1, -6], [6, -1, 0]], atol=1e-9)
    np.testing.assert_allclose(second.rotation[2], [-1, 0, 0], atol=1e-9)
    assert (first.width, first.height, first.fx) == (64, 48, 60)
