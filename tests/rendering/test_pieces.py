"""A view that is drawn in pieces is the view that is drawn at once."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from splattrain import Gaussians
from splattrain.backends.cpu.backend import cpu_rasterizer
from splattrain.backends.selfcheck.scenes import BACKGROUND, SyntheticScene, fixed_scene
from splattrain.geometry.camera import Camera
from splattrain.rendering.drawable import Drawable, DrawableInPieces
from splattrain.rendering.pieces import Pieces
from splattrain.rendering.surface_depth import SurfaceDepth
from tests.support.short_memory import allowance_of


def planes(drawable, camera):
    frame = drawable.frame(camera, BACKGROUND, with_depth=True)
    return torch.cat([frame.colour, frame.alpha[None], frame.depth[None]]).numpy()


def at_once_and_in_pieces(gaussians, camera, capacity):
    rasterizer = cpu_rasterizer()
    in_pieces = DrawableInPieces(rasterizer, Pieces(gaussians, capacity), torch.device("cpu"))
    return planes(Drawable.uploaded(gaussians, rasterizer), camera), planes(in_pieces, camera)


def cloud_around_a_camera(seed):
    """Needles and specks on every side of a wide lens, whose principal point is far from the middle."""
    random = np.random.default_rng(seed)
    gaussians = Gaussians(random.normal(0, 0.4, (6000, 59)).astype(np.float32), antialiased=seed % 2 == 1)
    position = random.normal(0, 100, 3)
    gaussians.means[:] = position + np.sort(random.uniform(-3, 3, (6000, 3)).view("f8,f8,f8"), 0).view(float)
    gaussians.log_scales[:] = random.uniform(-7, -2.5, (6000, 3))
    gaussians.logit_opacities[:] = random.uniform(-2, 8, 6000)
    gaussians.table[::997, :5] = np.nan
    rotation = Rotation.random(random_state=seed).as_matrix()
    return gaussians, Camera(97, 61, 40.0, 55.0, *random.uniform(0, 60, 2), rotation, position)


@pytest.mark.parametrize("seed", range(4))
def test_windows_give_the_same_bits(seed):
    gaussians, camera = cloud_around_a_camera(seed)
    pieces = list(Pieces(gaussians, 200).of_view(camera))
    assert len(pieces) > 4 and all(len(piece.slabs) == 1 and len(piece.slabs[0]) <= 200 for piece in pieces)
    np.testing.assert_array_equal(*at_once_and_in_pieces(gaussians, camera, 200))

    at_once = SurfaceDepth(gaussians).draw(camera)
    with allowance_of(80_000):
        np.testing.assert_allclose(SurfaceDepth(gaussians).draw(camera), at_once, rtol=1e-12)
    assert np.isfinite(at_once).sum() > 50


def test_a_view_takes_only_what_it_sees():
    values, camera = SyntheticScene(4000, 400, 400, pixels=1, opacity=0.5).scene()
    corner = replace(camera, width=100, height=100)
    ((_, (rows,)),) = Pieces(Gaussians(values.numpy()), 4000).of_view(corner)
    assert len(rows) == pytest.approx(4000 / 16, rel=0.25)


def test_a_few_pixels_that_show_too_many_are_drawn_in_slabs():
    values, camera = fixed_scene(300)
    gaussians = Gaussians(values.numpy())
    gaussians.logit_opacities[:] -= 4  # so that no pixel ends early, which the slabs behind it cannot know
    camera = camera.resized(14, 10)
    slabs = [piece.slabs for piece in Pieces(gaussians, 40).of_view(camera)]
    assert min(map(len, slabs)) > 2 and max(len(rows) for each in slabs for rows in each) == 40
    np.testing.assert_allclose(*at_once_and_in_pieces(gaussians, camera, 40), atol=1e-5)

    at_once = SurfaceDepth(gaussians).draw(camera)
    with allowance_of(16_000):
        np.testing.assert_allclose(SurfaceDepth(gaussians).draw(camera), at_once, rtol=1e-12)
    assert np.isfinite(at_once).any()


def test_a_view_of_nothing_is_the_background():
    values, camera = fixed_scene()
    facing_away = replace(camera, position=camera.position + 20 * camera.rotation[2])
    at_once, in_pieces = at_once_and_in_pieces(Gaussians(values.numpy()), facing_away, 10)
    np.testing.assert_array_equal(at_once, in_pieces)
    np.testing.assert_allclose(in_pieces[:, 0, 0], [*BACKGROUND, 0, 0])
