"""The sky ends up far away, in every format, and only where there is one."""

import numpy as np
import pytest

from splattrain import load_splat, save_splat
from splattrain.geometry.camera import pixel_rays
from splattrain.geometry.dome import is_dome
from splattrain.geometry.splat import Splat
from splattrain.training.terms.sky.masks import Surroundings, sky_mask
from tests.support import street
from tests.support.runs import messages_in, psnr, train
from tests.support.scenes import load, save

pytestmark = pytest.mark.slow

RAISED = street.walk_above(96)
FAR = 3 * street.LAWN_RADIUS


def far_count(splat):
    return np.count_nonzero(np.linalg.norm(splat.means, axis=1) > FAR)


def test_the_mask_is_the_true_sky(clean):
    cameras = street.walk_around(count=5, width=172)
    surroundings = Surroundings.of(cameras, load(clean).points.positions)
    for camera in cameras:
        is_sky = np.isinf(street.trace(camera.position, pixel_rays(camera))[1])
        mask = sky_mask(camera, street.photograph(camera), np.ones_like(is_sky), surroundings, in_daylight=None)
        assert not (mask & ~is_sky).any()
        assert mask.sum() > 0.5 * is_sky.sum()


def test_the_house_is_clear_from_above(clean, clean_run):
    result, events = clean_run
    assert "Sky: found in 28 of 28 views" in messages_in(events)
    assert 100 < far_count(result.gaussians) < len(result.gaussians) / 2

    without, events = street.train(clean, sky=False)
    assert "Sky" not in messages_in(events)
    assert far_count(without.gaussians) == 0
    assert without.gaussians.world.dome is None
    assert psnr(result) > psnr(without)
    gain = street.psnr_against_truth(result.gaussians, RAISED) - street.psnr_against_truth(without.gaussians, RAISED)
    assert gain > 2


@pytest.mark.parametrize("ending", ["spz", "sog", "compressed.ply"])
def test_an_export_holds_the_dome_and_the_house(clean_run, cameras, tmp_path, ending):
    splat = clean_run[0].gaussians
    save_splat(splat, tmp_path / f"a.{ending}")
    back = load_splat(tmp_path / f"a.{ending}")
    assert far_count(back) == far_count(splat)
    assert back.world.dome == splat.world.dome is not None
    assert is_dome(Splat(back)).sum() == np.sum(np.linalg.norm(back.means, axis=1) > 0.9 * back.world.dome.radius) > 100
    assert street.psnr_against_truth(back, cameras[::8]) > street.psnr_against_truth(splat, cameras[::8]) - 0.5


def test_a_scene_without_a_sky_gets_none(tiny):
    assert "Sky" not in messages_in(train(tiny, num_iters=1)[1])


def test_photos_with_alpha_get_none(tmp_path, cameras, photos):
    street.write_scene(tmp_path, cameras, photos)
    cut_out = np.dstack([photos[1], np.ones(photos[1].shape[:2])])
    cut_out[-3:, :, 3] = 0
    save(tmp_path / "images" / street.name_of(1), street.to_bytes(cut_out))
    result, events = street.train(tmp_path, num_iters=1)
    assert "Sky" not in messages_in(events)
    assert far_count(result.gaussians) == 0


def test_starting_from_a_splat_with_a_dome_adds_no_second_one(clean, clean_run, tmp_path):
    splat = clean_run[0].gaussians
    save_splat(splat, tmp_path / "a.ply")
    result, _ = street.train(clean, init=tmp_path / "a.ply", num_iters=1)
    assert far_count(result.gaussians) == far_count(splat)
