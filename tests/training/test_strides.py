import dataclasses

import pytest
import torch

from splattrain import Config
from splattrain.backends import reference, selfcheck
from splattrain.backends.rasterizer import RasterSettings
from splattrain.geometry.splat import RenderMode
from splattrain.photo import Photo
from splattrain.scene.photos.strides import strided
from splattrain.training.schedule import Schedule

SCHEDULE = Schedule(Config(num_iters=1000), extent=1, short_side=600, views=50)


@pytest.mark.parametrize("antialiased", [False, True])
@pytest.mark.parametrize("first_pixel", [(0, 0), (1, 0), (1, 1)])
def test_a_strided_step_draws_the_very_pixels_of_the_full_picture(first_pixel, antialiased):
    values, camera = selfcheck.fixed_scene()
    values = values[(values[:, :2] / values[:, 2:3]).abs().amax(1) < 0.4].double()  # clear of the Jacobian's margin

    def draw(camera, step):
        settings = RasterSettings(camera, 3, RenderMode(antialiased), blur=SCHEDULE.blur(step, SCHEDULE.stride(step)))
        return reference.render(values, settings, (0, 0, 0)).colour

    full = draw(camera, step=999)
    small_camera, picked = strided(camera, Photo(full, alpha=full[0], keep=full[1], kept=400), *first_pixel)
    assert full.std() > 0.05 and picked.kept == 100
    torch.testing.assert_close(draw(small_camera, step=500), picked.pixels, atol=1e-3, rtol=0)
    torch.testing.assert_close(torch.stack([picked.alpha, picked.keep]), picked.pixels[:2])


def test_every_pixel_has_its_turn_and_only_between_the_reduced_and_the_full_stage():
    assert [SCHEDULE.stride(step) for step in (0, 500, 999)] == [1, 2, 1]
    assert len({SCHEDULE.first_pixel(step) for step in range(500, 530)}) == 4
    assert dataclasses.replace(SCHEDULE, short_side=100).stride(500) == 1
    assert dataclasses.replace(SCHEDULE, config=Config.load("classic").replace(num_iters=1000)).stride(500) == 1
