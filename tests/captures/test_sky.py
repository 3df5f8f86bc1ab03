"""The sky ends up far away, in every format, and only where there is one."""

from dataclasses import replace

import numpy as np
import pytest

from splattrain import Config, load_splat, save_splat
from splattrain.geometry.camera import rolled
from splattrain.geometry.dome import is_dome
from splattrain.geometry.splat import Splat
from splattrain.rendering.renderer import Renderer
from splattrain.training.terms.sky.candidates import Surroundings
from splattrain.training.terms.sky.detection import survey_sky
from tests.support import street, terms, traps
from tests.support.runs import messages_in, psnr, train
from tests.support.scenes import save

pytestmark = pytest.mark.slow

RAISED = street.walk_above(96)
FAR = 3 * street.LAWN_RADIUS


def far_count(splat):
    return np.count_nonzero(np.linalg.norm(splat.means, axis=1) > FAR)


def sky_of(folder):
    with terms.context(folder, Config()) as context:
        return survey_sky(context, Surroundings.of(context.scene))


@pytest.mark.parametrize("name", ["white tower", "thin pole", "sunset", "overcast"])
def test_the_masks_hold_the_sky_of_any_colour_and_nothing_else(name, tmp_path):
    trap = traps.WITH_SKY[name]
    views = sky_of(trap.write(tmp_path)).views
    assert len(views) == len(trap.cameras)
    for camera, mask in views.values():
        is_sky = trap.trace(camera)[2] < 0
        assert (mask & ~is_sky).sum() < 0.005 * mask.sum()  # where a brick has the sunset's colour
        assert mask.sum() > 0.7 * is_sky.sum()


@pytest.mark.parametrize("name", traps.WITHOUT_SKY)
def test_plain_walls_ceilings_and_water_are_no_sky(name, tmp_path):
    assert sky_of(traps.WITHOUT_SKY[name].write(tmp_path)) is None


def test_the_sky_of_sideways_photos_is_found_in_all(tmp_path):
    trap = traps.WITH_SKY["sunset"]
    sideways = replace(trap, cameras=[rolled(camera, 3) for camera in trap.cameras])
    assert len(sky_of(sideways.write(tmp_path)).views) == len(trap.cameras)


@pytest.mark.parametrize(("name", "box"), [("white tower", traps.TOWER), ("white tent", traps.TENT)])
def test_a_white_thing_without_points_stays_where_it_is(name, box, tmp_path):
    """The tent is as white as its sky, so some masks cover it. The photos that show it before a wall must win."""
    trap = traps.WITH_SKY[name]
    result, events = street.train(trap.write(tmp_path), num_iters=600)
    assert "Sky: found" in messages_in(events)
    renderer = Renderer(result.gaussians, "cpu", pytest.fail)
    is_near = []
    for camera in trap.cameras[::8] + trap.cameras[4::8]:
        _, points, indices = trap.trace(camera)
        true_depths = (points - camera.position) @ camera.rotation[2]
        is_near.extend((renderer.depth(camera) < 1.25 * true_depths)[indices == trap.boxes.index(box)])
    assert np.mean(is_near) > 0.7  # its rim is soft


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
