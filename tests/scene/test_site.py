"""The surface that a capture covers, against sites whose areas are known."""

import numpy as np
import pytest

from splattrain.geometry.camera import Camera, look_at
from splattrain.geometry.world import LEVEL_UP
from splattrain.scene.site import measure_site
from tests.support.scenes import CAMERAS
from tests.support.sites import drone, survey

RANDOM = np.random.default_rng(0)


@pytest.mark.parametrize(("side", "spacing"), [(60, 4), (60, 2), (60, 10), (300, 8)])
def test_a_survey_has_its_own_area_however_much_its_photos_overlap(side, spacing):
    site = measure_site(*survey(side, spacing))
    assert site.photos == pytest.approx((side / 20) ** 2, rel=0.1)
    assert site.pixel_size == pytest.approx(0.25)


def test_a_drone_that_hovers_and_points_that_stray_add_nothing():
    cameras, points = survey(100, 5)
    cameras += [drone(50, 50)] * 300
    strays = RANDOM.uniform(-500, 500, (len(points) // 20, 3))
    assert measure_site(cameras, RANDOM.permutation(np.vstack([points, strays]))).photos == pytest.approx(25, rel=0.25)


def test_an_overview_from_far_above_does_not_hide_the_area():
    cameras, points = survey(100, 10)
    overview = Camera(80, 80, 80, 80, 40, 40, cameras[0].rotation, np.array([50.0, -200, 50]))
    assert measure_site([*cameras, *[overview] * 10], points).photos == pytest.approx(25, rel=0.25)


def street(length):
    """A walk between two walls. Each camera faces all that lies ahead, which the nearer walls would hide."""
    forward = look_at(np.zeros(3), np.array([0, 0, 1.0]), np.array(LEVEL_UP))
    cameras = [Camera(80, 60, 50, 50, 40, 30, forward, np.array([0, 0, float(z)])) for z in range(length)]
    points = RANDOM.uniform((-5, -8, 0), (5, 2, length + 20), (100 * length, 3))
    points[:, 0] = 5 * np.sign(points[:, 0])
    return cameras, points


def test_a_longer_street_is_a_larger_site():
    short, long = (measure_site(*street(length)).photos for length in (100, 1000))
    assert 4 < long / short < 15


@pytest.mark.parametrize("points", [0, 1000])
def test_a_ring_around_an_object_is_a_small_site(points):
    assert 1 <= measure_site(CAMERAS, RANDOM.normal(0, 0.3, (points, 3))).photos < 2.5
