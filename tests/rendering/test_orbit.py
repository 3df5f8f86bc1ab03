"""The orbit of an object that has no surroundings, and the flags that shape it."""

from dataclasses import replace

import numpy as np
import pytest

from splattrain.geometry.camera import NamedCamera, project
from splattrain.rendering.orbit import OrbitShape, orbit
from tests.support.in_process import fail
from tests.support.things import box, photographed, sheet


def bench_with_a_mast(arc=2 * np.pi):
    """It is wider than its tall photos, and is not in their middle."""
    splat = photographed(box((-0.6, -0.2, 0), (1.1, 0.2, 0.4)), sheet((1, 0, 0.4), (1, 0, 1.3)), height=0.3, arc=arc)
    return replace(splat, cameras=[NamedCamera(name, replace(each, width=80, cx=40)) for name, each in splat.cameras])


@pytest.mark.parametrize("arc", [2 * np.pi, 1.5])
@pytest.mark.parametrize("elevation", [None, 0, 90])
def test_all_of_a_lone_object_shows_in_every_frame(arc, elevation):
    splat = bench_with_a_mast(arc)
    cameras = orbit(splat, 40, shape=OrbitShape(elevation=elevation))
    seen = [project(camera, splat.gaussians.means) for camera in cameras]
    assert all(each.in_view.all() for each in seen)
    assert max(np.abs(each.u / 40 - 1).max() for each in seen) > 0.8
    assert np.ptp([camera.position[2] for camera in cameras]) < 1e-6


def test_the_elevation_and_the_arc_are_as_asked():
    splat = bench_with_a_mast(arc=1.5)
    for asked, span in [(None, pytest.approx(85, abs=10)), (200, pytest.approx(200)), (360, pytest.approx(345))]:
        cameras = orbit(splat, 24, returns=False, shape=OrbitShape(elevation=-20, arc=asked))
        x, y, z = np.transpose([camera.rotation[2] for camera in cameras])
        np.testing.assert_allclose(z, np.sin(np.radians(20)))
        assert np.degrees(np.ptp(np.unwrap(np.arctan2(y, x)))) == span


@pytest.mark.parametrize("flag, value", [("--elevation", 91), ("--distance", 0), ("--distance", "nan"), ("--arc", 0)])
def test_a_shape_that_makes_no_orbit_is_refused(flag, value):
    fail("render", "a.ply", "--orbit", flag, value, says=[flag, "Give"])
    fail("render", "a.ply", flag, value, says=["Give --orbit"])
