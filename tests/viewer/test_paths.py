import numpy as np
import pytest

from splattrain.scene.synthetic import ring_of_cameras
from splattrain.viewer.paths import fly_through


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
