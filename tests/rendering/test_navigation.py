"""The camera's limits and the orbit. tests/viewer/test_limits.py drives a page's camera against the same captures."""

from dataclasses import replace

import numpy as np
import pytest

from splattrain import Gaussians
from splattrain.geometry.camera import NamedCamera, project
from splattrain.geometry.motion import moved, moved_camera
from splattrain.geometry.splat import Splat, selected
from splattrain.rendering.navigation.kinds import camera_limits
from splattrain.rendering.orbit import orbit
from tests.support.captures import NAMES, capture
from tests.support.house import TILT, blobs, house, walked_round_house


def poses(cameras):
    return np.array([each.position for each in cameras]), np.array([each.rotation[2] for each in cameras])


@pytest.mark.parametrize("name", NAMES)
def test_the_kind_is_known_and_its_orbit_stays_in_the_open(name):
    made = capture(name)
    splat = moved(made.splat, TILT)
    assert camera_limits(splat).kind == made.kind
    ring = [moved_camera(camera, TILT.inverse()) for camera in orbit(splat, 120)]
    positions, forwards = poses(ring)
    assert made.is_free(positions).all() and made.sees_a_solid(positions, forwards).all()
    assert np.abs([camera.rotation[0, 2] for camera in ring]).max() < 1e-6
    turns = np.linalg.norm(forwards - np.roll(forwards, 1, 0), axis=1)
    assert turns.max() < 0.08 and turns.sum() > 0.9  # it loops without a jump


def test_an_orbit_round_a_house_is_level_and_shows_all_of_it():
    ring = [moved_camera(camera, TILT.inverse()) for camera in orbit(moved(walked_round_house(), TILT), 36)]
    positions, _ = poses(ring)
    assert positions[:, 1].max() < -1 and np.ptp(positions[:, 1]) < 0.2
    assert np.ptp(np.arctan2(positions[:, 0], positions[:, 2])) > 6
    foot_and_chimney = np.array([[0, 0, 0], [0.75, -2.9, 0]])
    for camera in ring:
        seen = project(camera, foot_and_chimney)
        assert seen.in_view.all() and np.ptp(seen.v) > 0.4 * camera.height


@pytest.mark.parametrize("returns", [False, True])
def test_an_orbit_keeps_to_the_half_that_was_photographed(returns):
    positions, _ = poses(orbit(house(), 24, returns))
    assert positions[:, 0].min() > -1 and np.ptp(positions[:, 2]) > 11
    assert (np.diff(np.arctan2(positions[:, 2], positions[:, 0])) > 0).all() != returns


def test_a_cropped_subject_stays_whole_all_the_way_round():
    splat = capture("a statue in a room").splat
    means = splat.gaussians.means
    statue = selected(splat, (np.abs(means[:, :2]).max(1) < 0.31) & (means[:, 2] > 0.01) & (means[:, 2] < 2))
    statue.gaussians.means[:, 0] += 0.3 * statue.gaussians.means[:, 2]  # it leans
    for camera in orbit(statue, 12):
        assert project(camera, statue.gaussians.means).in_view.all()


def test_a_stray_camera_changes_nothing():
    splat = walked_round_house()
    stray = replace(splat.plain_cameras[3], position=40 * splat.plain_cameras[3].position)
    with_stray = replace(splat, cameras=[NamedCamera("stray", stray), *splat.cameras])
    np.testing.assert_allclose(poses(orbit(with_stray, 8))[0], poses(orbit(splat, 8))[0], atol=0.2)


def test_a_site_is_not_shown_through_haze_above_its_photos():
    clear = capture("a survey").splat
    haze = blobs(np.array([[0.0, 0, 90]]), [[1, 1, 1]], [200])
    hazy = replace(clear, gaussians=replace(clear.gaussians, table=np.vstack([clear.gaussians.table, haze.table])))
    assert camera_limits(hazy).opening.position[2] < 90 < camera_limits(clear).opening.position[2]


def test_a_house_that_is_cropped_from_a_survey_is_what_is_shown():
    splat = capture("a survey").splat
    cropped = selected(splat, np.abs(splat.gaussians.means - (56, 56, 7)).max(1) < 12)
    for camera in orbit(cropped, 8):
        assert project(camera, np.array([[56.0, 56, 7]])).in_view.all()


@pytest.mark.parametrize("count", [1, 2, 9])
@pytest.mark.parametrize("cameras", [0, 1, 2, 24])
def test_next_to_nothing_still_has_an_orbit(count, cameras):
    whole = walked_round_house()
    splat = Splat(Gaussians(whole.gaussians.table[:count]), whole.cameras[:cameras])
    assert np.isfinite([[*each.position, *each.rotation.ravel(), each.fx] for each in orbit(splat, 3)]).all()
