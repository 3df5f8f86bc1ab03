"""Surface depth, against a plain reference and against ray-traced scenes in which a mean depth would be wrong."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import ndimage
from scipy.spatial.transform import Rotation

from splattrain import Gaussians
from splattrain.backends import reference
from splattrain.backends.rasterizer import RasterSettings
from splattrain.geometry.camera import Camera, look_at, unproject
from splattrain.geometry.gaussians import column_count
from splattrain.geometry.splat import mode_of
from splattrain.geometry.world import LEVEL_UP
from splattrain.rendering.renderer import Renderer
from tests.support.surfaces import Rectangle, gaussians_of

GROUND = Rectangle((0, 0, 0), (40, 40))
EYE = np.array([-4.0, -14, -3])
CAMERA = Camera(96, 72, 100, 110, 45, 38, look_at(EYE, np.zeros(3), np.array(LEVEL_UP)), EYE)


def depth_of(gaussians, camera=CAMERA):
    return Renderer(gaussians, "cpu", pytest.fail).depth(camera)


def clutter(count=150):
    """Of all sizes, shapes and opacities. Some lie outside the picture, or behind the camera."""
    random = np.random.default_rng(0)
    gaussians = Gaussians(random.normal(size=(count, column_count(0))).astype(np.float32))
    gaussians.means[:] *= 6
    gaussians.log_scales[:] -= 0.8
    gaussians.logit_opacities[:] *= 3
    return gaussians


def reference_depth(gaussians, camera):
    """The blend is the reference rasterizer's. The depth within a Gaussian is a conditional mean."""
    projected = reference.project(torch.tensor(gaussians.table).double(), RasterSettings(camera, 0, mode_of(gaussians)))
    offsets = reference.pixel_offsets(projected.centres, camera)
    is_behind = reference.blend_weights(offsets, projected.conics, projected.opacities).cumsum(0).numpy() >= 0.5
    size = np.array([camera.width, camera.height])
    focal = np.array([camera.fx, camera.fy])
    depths = np.full((camera.height, camera.width), np.nan)
    for index, row in reversed(list(enumerate(projected.rows.tolist()))):
        axes = camera.rotation @ Rotation.from_quat(np.roll(gaussians.quaternions[row], -1)).as_matrix()
        covariance = axes @ np.diag(np.exp(2.0 * gaussians.log_scales[row])) @ axes.T
        depth = projected.depths[index].item()
        tangent = (projected.centres[index].numpy().clip(-0.15 * size, 1.15 * size) - (camera.cx, camera.cy)) / focal
        jacobian = np.column_stack([np.eye(2), -tangent]) * focal[:, None] / depth
        slope = np.linalg.solve(jacobian @ covariance @ jacobian.T + 0.3 * np.eye(2), jacobian @ covariance[2])
        depths[is_behind[index]] = depth + offsets[index].numpy()[is_behind[index]] @ slope
    return np.maximum(depths, camera.near)


@pytest.mark.parametrize("antialiased", [False, True])
def test_depth_agrees_with_the_reference_and_is_known_where_alpha_is_over_a_half(antialiased):
    gaussians = replace(clutter(), antialiased=antialiased)
    renderer = Renderer(gaussians, "cpu", pytest.fail)
    depth = renderer.depth(CAMERA)
    assert 0.2 < np.isfinite(depth).mean() < 0.9
    np.testing.assert_allclose(depth, reference_depth(gaussians, CAMERA), rtol=1e-5)
    assert np.mean(np.isfinite(depth) == (renderer.layers(CAMERA, (0, 0, 0)).alpha > 127)) > 0.999


def test_a_slope_of_large_discs_has_no_steps():
    slope = Rectangle((0, 0, 0), (40, 40), tilt=15)
    # From one disc to the next, the depth changes by up to 6%.
    np.testing.assert_allclose(depth_of(gaussians_of(slope.discs(1))), slope.depth_map(CAMERA), rtol=0.005)


def test_no_depth_lies_between_a_thin_roof_and_the_ground():
    roof = Rectangle((0, -4, 0), (4, 4))
    depth = depth_of(gaussians_of(GROUND.discs(0.5), roof.discs(0.25, opacity=0.6)))
    on_roof = np.isclose(depth, roof._replace(sides=(5, 5)).depth_map(CAMERA), rtol=0.005)
    assert (on_roof | np.isclose(depth, GROUND.depth_map(CAMERA), rtol=0.005)).all()
    is_roof = np.isfinite(roof.depth_map(CAMERA))
    assert on_roof[ndimage.binary_erosion(is_roof)].all() and not on_roof[~ndimage.binary_dilation(is_roof)].any()


@pytest.mark.parametrize(("opacity", "is_surface"), [(0.15, False), (0.4, True)])
def test_a_see_through_layer_is_a_surface_only_if_it_stops_half_of_the_light(opacity, is_surface):
    layer = Rectangle((0, -5, 0), (30, 30))  # it stops about 30% or 65%
    depth = depth_of(gaussians_of(GROUND.discs(0.5), layer.discs(0.5, opacity=opacity)))
    np.testing.assert_allclose(depth, (layer if is_surface else GROUND).depth_map(CAMERA), rtol=0.005)


def test_a_wall_that_is_seen_at_a_slant_has_a_sharp_edge():
    wall = Rectangle((1, -2, 0), (4, 5), tilt=90)
    depth = depth_of(gaussians_of(GROUND.discs(0.5), wall.discs(0.1)))
    rows, columns = np.indices(depth.shape) + 0.5
    x, y, _ = unproject(CAMERA, columns, rows, depth).transpose(2, 0, 1)
    pixel_sizes = depth / CAMERA.fx
    on_wall = np.abs(x - 1) < 1.5 * pixel_sizes  # the blur of projection thickens it
    on_ground = np.abs(y) < 0.5 * pixel_sizes
    is_wall = np.isfinite(wall.depth_map(CAMERA))
    assert (on_wall | on_ground).all() and on_wall[is_wall].all()
    assert on_ground[~ndimage.binary_dilation(is_wall, iterations=2)].all()


def test_gaussians_that_are_not_finite_are_left_out():
    broken = clutter(12).table
    broken[np.arange(11), np.arange(11)] = np.nan
    broken[11, 3] = 200  # a log scale
    np.testing.assert_array_equal(depth_of(gaussians_of(clutter().table, broken)), depth_of(clutter()))
