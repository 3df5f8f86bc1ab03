"""Stereo seeds and the overlap of views, against a ray tracer."""

import contextlib
import dataclasses

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from splattrain.scene.overlap import overlapping_views
from splattrain.scene.photos.store import ImageStore, Placement
from splattrain.training.start.stereo.matching import inverse_depths
from splattrain.training.start.stereo.points import _DepthMap, _is_confirmed, stereo_points
from splattrain.training.thumbnails import Thumbnail
from tests.support import street
from tests.support.scenes import load

WIDTH = 192
CPU = torch.device("cpu")


def taken_by(camera):
    solid = np.ones((camera.height, camera.width), bool)
    return Thumbnail(camera, 255 * street.photograph(camera).clip(0, 1).astype(np.float32), solid, ~solid)


@pytest.mark.parametrize(
    ("bearing", "height", "roll", "zoom"),
    [(0.6, 1.3, 0, 1), (0.4, 1.3, 0, 1), (0.5, 1.9, 0, 1), (0.6, 1.6, 40, 1), (0.6, 1.3, 0, 1.2)],
    ids=["right", "left", "above", "rolled", "zoomed"],
)
def test_matching_finds_the_true_depths_wherever_the_partner_is(bearing, height, roll, zoom):
    camera = street.camera_at(0.5, 1.3, WIDTH)
    partner = street.camera_at(bearing, height, WIDTH)
    rotation = Rotation.from_euler("z", roll, degrees=True).as_matrix() @ partner.rotation
    partner = dataclasses.replace(partner, rotation=rotation, fx=zoom * partner.fx, fy=zoom * partner.fy)
    true_depths = street.depth_map(camera)
    is_near = true_depths < 8

    ratios = inverse_depths(taken_by(camera), taken_by(partner), nearest=2, farthest=60)[is_near] * true_depths[is_near]
    assert np.isfinite(ratios).mean() > 0.5
    assert np.nanmedian(np.abs(ratios - 1)) < 0.02


def points_of(folder, cameras, count, threads=1):
    scene = load(street.write_scene(folder, cameras))
    with contextlib.closing(ImageStore(Placement(CPU, CPU, budget=2**28))) as store:
        list(store.fill(scene.training_views))
        return stereo_points(store, count, scene.points.positions, np.random.default_rng(0), threads)


def arc():
    return [street.camera_at(0.1 * index, 1.3, WIDTH) for index in range(5)]


def test_the_points_lie_on_the_surfaces_and_have_their_colours(tmp_path):
    points = points_of(tmp_path, arc(), count=2000)
    assert 1800 < len(points.positions) <= 2000

    eye = arc()[2].position
    distances = np.linalg.norm(points.positions - eye, axis=1)
    true_colours, true_distances = street.trace(eye, (points.positions - eye) / distances[:, None])
    is_on_a_surface = np.abs(distances / true_distances - 1) < 0.05
    assert is_on_a_surface.mean() > 0.7
    assert np.median(np.abs(points.colours / 255 - true_colours)[is_on_a_surface]) < 0.03


def test_a_run_starts_with_its_share_of_stereo_points(tmp_path):
    street.write_scene(tmp_path, arc())

    def first_count(share):
        return len(street.train(tmp_path, num_iters=1, sky=False, recipe={"stereo_share": share})[0].gaussians)

    assert first_count(0.3) - first_count(0) == pytest.approx(0.3 * 3000, rel=0.1)


def test_the_points_are_the_same_on_any_number_of_threads(tmp_path):
    alone, together = (points_of(tmp_path / str(threads), arc(), 500, threads) for threads in (1, 3))
    np.testing.assert_array_equal(alone.positions, together.positions)


@pytest.mark.parametrize(
    "places",
    [[(0, 6.5)] * 3, [(0, 8), (0, 7), (0, 6)], [(0, 6.5), (2, 6.5), (4, 6.5)]],
    ids=["on a tripod", "walking straight ahead", "far apart"],
)
def test_photos_with_no_usable_baseline_give_no_points(tmp_path, places):
    cameras = [street.camera_at(bearing, 1.3, 64, distance) for bearing, distance in places]
    assert len(points_of(tmp_path, cameras, count=500).positions) == 0


@pytest.mark.parametrize("point_count", [0, 500])
@pytest.mark.parametrize("camera_count", [30, 600])
def test_on_a_ring_the_views_within_60_degrees_overlap(camera_count, point_count):
    points = 1.4 * street.UP + np.random.default_rng(0).uniform(-0.5, 0.5, (point_count, 3))
    overlap = overlapping_views(street.walk_around(camera_count, WIDTH), points)
    assert overlap == pytest.approx(camera_count / 3, rel=0.12)


def test_parallel_views_overlap_only_where_they_show_the_same_points():
    """Each sees a strip 6.5 wide, and they are 0.65 apart: 1 + 2 * (0.9 + 0.8 + ... + 0.1) = 10."""
    first = street.camera_at(0, 1.4, WIDTH)
    stride = np.array([0.65, 0, 0])
    cameras = [dataclasses.replace(first, position=first.position + index * stride) for index in range(100)]
    points = 1.4 * street.UP + np.linspace([-4, 0, 0], [69, 0, 0], 2000)
    assert overlapping_views(cameras, points) == pytest.approx(10, rel=0.02)


def test_a_point_that_the_other_depth_maps_contradict_is_dropped():
    cameras = [street.camera_at(0.05 * index, 1.3, WIDTH) for index in range(7)]
    maps = [_DepthMap(taken_by(camera), street.depth_map(camera)) for camera in cameras]
    on_the_wall, behind_it = np.array([[0.2, -1, -1], [0.2, -1, 0]])
    assert _is_confirmed(maps, np.array([on_the_wall, behind_it]), threads=1).tolist() == [True, False]
