"""What is culled as a floater and what is kept, the loss on free space, and the limits on needles and sheets."""

import math

import numpy as np
import pytest
import torch

from splattrain import Config
from splattrain.backends.rasterizer import FrameGradients
from splattrain.geometry.camera import project
from splattrain.geometry.clearance import Clearance
from splattrain.geometry.gaussians import ROTATION, SCALE
from splattrain.training.terms.clearance import CameraClearance
from splattrain.training.terms.free_space import FreeSpace
from splattrain.training.terms.max_scale import MaxScale, first_limited_step
from splattrain.training.terms.min_scale import MinScale
from splattrain.training.terms.silhouettes import Silhouettes
from tests.support import street, terms
from tests.support.runs import train
from tests.support.scenes import CAMERAS, HEIGHT, NAMES, WIDTH, picture, save

pytestmark = pytest.mark.slow


def geometry_at(*means):
    geometry = torch.zeros(len(means), 11)
    geometry[:, :3] = torch.tensor(np.array(means))
    return geometry


def test_near_a_camera_only_what_many_views_hold_is_kept():
    cameras = [street.camera_at(bearing, 1.4, 96) for bearing in (*np.linspace(0, 0.1, 6), 1, 2, 3, 4)]
    points = np.random.default_rng(0).uniform(-1, 1, (1000, 3)) + 1.4 * street.UP
    clearance = CameraClearance(cameras, points, share=0.2, fewest_views=5)
    in_a_crowd, alone = cameras[0], cameras[7]
    places = [
        camera.position + reach * camera.rotation[2]
        for camera, reach in ((in_a_crowd, 0.5), (in_a_crowd, 2), (alone, 2), (alone, 6))
    ]
    assert clearance.to_cull(geometry_at(*places), step=0).tolist() == [True, False, True, False]


def points_on_a_ball():
    directions = np.random.default_rng(0).normal(size=(3000, 3))
    return directions / np.linalg.norm(directions, axis=1, keepdims=True) + 1.4 * street.UP


def is_kept_clear(place, cameras, points):
    return bool(Clearance.around(cameras, points, share=0.2).contains(geometry_at(place)[:, :3]))


def test_the_way_between_neighbouring_cameras_is_kept_clear_in_any_order_of_photos():
    first, second, third = (street.camera_at(bearing, 1.4, 96) for bearing in (0, 0.7, 1.5))
    cameras = [first, third, second]
    points = points_on_a_ball()
    for share in np.linspace(0, 1, 9):
        assert is_kept_clear(first.position + share * (second.position - first.position), cameras, points)
        assert is_kept_clear(second.position + share * (third.position - second.position), cameras, points)
    assert not is_kept_clear((first.position + third.position) / 2, cameras, points)


def test_a_long_jump_between_cameras_is_not_taken_for_a_way():
    cameras = [street.camera_at(bearing, 1.4, 96) for bearing in (0, 2)]
    assert not is_kept_clear((cameras[0].position + cameras[1].position) / 2, cameras, points_on_a_ball())


def test_a_thing_beside_the_way_between_two_cameras_stays():
    cameras = [street.camera_at(bearing, 1.4, 96) for bearing in (0, 0.4)]
    middle = (cameras[0].position + cameras[1].position) / 2
    points = points_on_a_ball()
    post = np.linspace(middle, middle - 0.1 * street.UP, 20)
    assert Clearance.around(cameras, points, share=0.2).contains(geometry_at(*post)[:, :3]).all()
    assert not Clearance.around(cameras, np.vstack([points, post]), share=0.2).contains(geometry_at(*post)[:, :3]).any()


def test_cameras_that_see_no_points_have_no_clearance():
    cameras = [street.camera_at(bearing, 1.4, 96) for bearing in (0, 0.8)]
    assert not is_kept_clear(cameras[0].position, cameras, points_on_a_ball() + 100 * street.UP)


DISC_RADIUS = 6  # pixels


def from_the_middle(x, y):
    return np.hypot(x - WIDTH / 2, y - HEIGHT / 2)


@pytest.fixture
def cut_out(scene):
    """The photos are empty but for a disc in their middle."""
    y, x = np.indices((HEIGHT, WIDTH))
    alpha = np.where(from_the_middle(x, y) < DISC_RADIUS, 255, 0).astype(np.uint8)
    for name in NAMES:
        save(scene / "images" / name, np.dstack([picture(scene / "images" / name), alpha]))
    return scene


def test_a_run_culls_what_lies_outside_the_silhouettes(cut_out):
    """The Gaussians stand still and none is culled for being faint, so nothing else removes them."""

    def count_outside(refine_until):
        recipe = {"refine_until": refine_until, "cull_opacity": 0, "mean_rate": 1e-9, "mean_rate_end": 1e-9}
        means = train(cut_out, num_iters=30, max_gaussians=300, recipe=recipe)[0].gaussians.means
        projections = [project(camera, means) for camera in CAMERAS]
        votes = sum(seen.in_view & (from_the_middle(seen.u, seen.v) > 2 * DISC_RADIUS) for seen in projections)
        return np.count_nonzero(votes > len(CAMERAS) / 2)

    assert count_outside(refine_until=0) > 50
    assert count_outside(refine_until=0.8) == 0


def test_what_lies_outside_the_silhouettes_is_culled(cut_out):
    positions = np.array([camera.position for camera in CAMERAS])
    axes = np.array([camera.rotation[2] for camera in CAMERAS])
    across = np.eye(3) - axes[:, :, None] * axes[:, None]
    focus = np.linalg.solve(across.sum(0), np.einsum("nij,nj->i", across, positions))
    beside = focus + 0.3 * np.linalg.norm(positions[0] - focus) * CAMERAS[0].rotation[0]
    with terms.context(cut_out, Config()) as context:
        assert Silhouettes.create(context).to_cull(geometry_at(focus, beside), step=0).tolist() == [False, True]


def test_free_space_pushes_back_haze_and_leaves_the_true_surfaces(clean):
    with terms.context(clean, Config()) as context:
        term = FreeSpace.create(context)
        sample = terms.sample(context)
    true_depths = torch.tensor(street.depth_map(sample.camera), dtype=torch.float32).nan_to_num(posinf=0)

    def share_pushed(depths):
        frame = terms.frame(alpha=(true_depths > 0).float(), depth=depths)
        gradients = term.backward(FrameGradients(frame.colour), frame, sample)
        assert (gradients.depth <= 0).all()
        return float((gradients.depth < 0).sum() / frame.alpha.sum())

    assert share_pushed(true_depths) < 0.1
    assert share_pushed(true_depths / 2) > 0.5


def test_late_in_a_long_run_a_sheet_is_cut_to_a_tenth_of_the_extent_or_of_its_distance(clean, cameras):
    at_a_camera = cameras[0].position
    far_away = 1000 * street.UP
    geometry = geometry_at(at_a_camera, far_away)
    scales = np.array([[500, 0.01, 40], [500, 0.01, 40]])
    geometry[:, SCALE:ROTATION] = torch.tensor(scales).log()
    with terms.context(clean, Config()) as context:
        sheets = MaxScale.create(context)

    sheets.constrain(geometry, step=3000)
    assert geometry[:, SCALE:ROTATION].exp().numpy() == pytest.approx(scales, rel=1e-4)

    sheets.constrain(geometry, step=6000)
    limit = 0.1 * context.scene.extent
    far_limit = 0.1 * min(math.dist(far_away, camera.position) for camera in cameras)
    right = np.array([[limit, 0.01, limit], [far_limit, 0.01, 40]])
    assert geometry[:, SCALE:ROTATION].exp().numpy() == pytest.approx(right, rel=1e-4)


def test_a_needle_is_widened_and_a_disc_stays_flat(clean, cameras):
    geometry = geometry_at(*np.zeros((3, 3)))
    geometry[:, SCALE:ROTATION] = torch.tensor([[1, 1e-6, 1e-5], [1, 1, 1e-6], [0.1, 0.2, 0.3]]).log()
    with terms.context(clean, Config()) as context:
        MinScale.create(context).constrain(geometry, step=0)
    width = 0.15 * min(math.hypot(*camera.position) for camera in cameras) / cameras[0].fx
    right = [[1, width / 4, width], [1, 1, width / 4], [0.1, 0.2, 0.3]]
    assert geometry[:, SCALE:ROTATION].exp().numpy() == pytest.approx(np.array(right), rel=1e-4)


@pytest.mark.parametrize(("steps", "first"), [(3000, 5000), (5000, 5000), (5100, 2550), (30_000, 5000)])
def test_the_limit_on_sheets_never_starts_just_before_the_end(steps, first):
    assert first_limited_step(Config(num_iters=steps)) == first
