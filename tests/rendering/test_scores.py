"""The scores are those that papers report."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import gaussian_filter

import splattrain
from splattrain import Config
from splattrain.backends import reference, selfcheck
from splattrain.backends.rasterizer import RasterSettings
from tests.support.scenes import NAMES

FIXTURES = Path(__file__).parents[1] / "fixtures"


def textbook_ssim(first, second):
    """Wang et al. (2004) on `[H, W, 3]` images, with an 11x11 Gaussian window and zeros beyond the edge."""

    def blur(image):
        return gaussian_filter(image, sigma=1.5, radius=5, mode="constant", axes=(0, 1))

    mean_first = blur(first)
    mean_second = blur(second)
    variances = blur(first**2) - mean_first**2 + blur(second**2) - mean_second**2
    covariance = blur(first * second) - mean_first * mean_second
    luminance = (2 * mean_first * mean_second + 0.01**2) / (mean_first**2 + mean_second**2 + 0.01**2)
    structure = (2 * covariance + 0.03**2) / (variances + 0.03**2)
    return np.mean(luminance * structure)


def test_the_reported_scores_are_the_textbook_psnr_and_ssim(tiny):
    scene = splattrain.load_scene(tiny, Config(eval=True))
    splat = splattrain.load_splat(FIXTURES / "0.1.0/run/splat.ply")
    renderer = splattrain.Renderer(splat, device="cpu")
    scores = splattrain.evaluate(scene, splat, device="cpu")
    assert [score.name for score in scores] == NAMES[::8]
    for view, score in zip(scene.held_out_views, scores, strict=True):
        with Image.open(tiny / "images" / view.name) as image:
            photo = np.asarray(image) / 255
        render = renderer.render(view.camera) / 255
        assert score.psnr == pytest.approx(-10 * np.log10(np.mean((photo - render) ** 2)), abs=0.01)
        assert score.ssim == pytest.approx(textbook_ssim(photo, render), abs=0.003)


def test_the_renderers_alpha_and_depths_are_the_references():
    values, camera = selfcheck.fixed_scene(40)
    camera = replace(camera, cx=camera.cx + 70)  # so that some pixels are empty
    right = reference.render(values.double(), RasterSettings(camera, sh_degree=3), (0, 0, 0))
    renderer = splattrain.Renderer(splattrain.Gaussians(values.numpy()), device="cpu")
    alpha = renderer.alpha(camera)
    mean_depth = renderer.mean_depth(camera)
    renderer.render(replace(camera, cx=0))  # must not change those
    np.testing.assert_allclose(alpha, right.alpha, atol=1e-4)
    np.testing.assert_allclose(mean_depth, right.depth / right.alpha, atol=2e-3)
    assert 0 < np.isnan(mean_depth).mean() < 0.9
    np.testing.assert_array_equal(np.isnan(renderer.depth(camera)), alpha < 0.5)
