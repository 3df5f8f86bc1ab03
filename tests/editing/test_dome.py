"""Edits, exports and maps know the sky's dome, however many of the Gaussians it holds."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from splattrain import Gaussians, edit, load_splat, save_splat
from splattrain.geometry.splat import Splat
from splattrain.geometry.world import SkyDome, World
from splattrain.rendering.map import MapSize, plan_map
from tests.support.house import blobs, house, is_sky
from tests.support.in_process import succeed

GROUND = house().gaussians.table[~is_sky(house().gaussians)][::4]
CAMERAS = house().plain_cameras
RADIUS = 60
MAP_ORIGIN = np.array([500_000.0, 0, 4_000_000])


def under_a_dome(share, size):
    count = round(len(GROUND) * share / (1 - share))
    rays = Rotation.random(count, random_state=0).apply([0, 0, 1])
    rays[:, 1] = -np.abs(rays[:, 1])
    dome = blobs(RADIUS * rays, np.ones((count, 3)), np.full(count, size))
    return Gaussians(np.concatenate([GROUND, dome.table]))


@pytest.mark.parametrize("cameras", [CAMERAS, []], ids=["with cameras", "without"])
@pytest.mark.parametrize("share", [0.05, 0.12, 0.3, 0.8])
def test_a_dome_that_no_record_names_is_known_by_its_shape(share, cameras):
    splat = under_a_dome(share, size=3)
    np.testing.assert_array_equal(edit(splat, cameras, no_sky=True)[0].table, GROUND)
    plan = plan_map(Splat(splat), MapSize(width=100))
    assert 100 * plan.pixel_size < RADIUS / 2


def test_a_second_building_is_no_dome():
    far = Gaussians(GROUND.copy())
    far.means[:] += (200, 0, 0)
    both = Gaussians(np.concatenate([GROUND, far.table]))
    assert len(edit(both, no_sky=True)[0]) == len(both)


def test_a_named_dome_follows_edits_and_an_export(tmp_path):
    unnamed = replace(under_a_dome(0.5, size=0.1), offset=MAP_ORIGIN)
    assert len(edit(unnamed, no_sky=True)[0]) > len(GROUND)  # its Gaussians are too fine for the guess
    save_splat(replace(unnamed, world=World(dome=SkyDome(tuple(MAP_ORIGIN.tolist()), RADIUS))), tmp_path / "a.ply")
    succeed("edit", "a.ply", "b.ply", "--scale", "0.2", "--rotate", "10,20,30", "--move", "90,0,0", cwd=tmp_path)
    succeed("export", "b.ply", "c.ply", cwd=tmp_path)
    assert f"Sky: {len(GROUND)} of those" in succeed("inspect", "c.ply", cwd=tmp_path)
    assert np.abs(load_splat(tmp_path / "c.ply").world.dome.centre).max() < 100
    assert len(edit(load_splat(tmp_path / "c.ply"), no_sky=True)[0]) == len(GROUND)


def test_a_dome_that_would_hold_everything_is_not_believed():
    splat = replace(under_a_dome(0.3, size=3), world=World(dome=SkyDome((1000, 0, 0), RADIUS)))
    np.testing.assert_array_equal(edit(splat, no_sky=True)[0].table, GROUND)
