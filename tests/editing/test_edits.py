"""The edits, through the public `splattrain.edit`."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from splattrain import Gaussians, SplatTrainError, edit
from splattrain.geometry.camera import look_at
from splattrain.geometry.splat import Splat
from splattrain.geometry.vertical import true_up
from splattrain.rendering.orbit import orbit
from tests.support import street
from tests.support.house import blobs, degrees_off_level, house, is_sky, pictures, psnr, tilted_house

HOUSE, CAMERAS = house().gaussians, house().plain_cameras
triples = st.tuples(*[st.floats(-180, 180)] * 3)


@settings(max_examples=12)
@given(rotate=triples, move=triples, scale=st.floats(0.05, 50))
def test_a_moved_splat_looks_the_same_from_its_moved_cameras(rotate, move, scale):
    before = HOUSE.table.copy()
    moved, cameras = edit(HOUSE, CAMERAS[::6], rotate=rotate, move=move, scale=scale)
    expected = scale * Rotation.from_euler("xyz", rotate, degrees=True).apply(HOUSE.means.astype(float)) + move
    np.testing.assert_allclose(moved.means + moved.offset, expected, atol=1e-3, rtol=1e-5)
    assert psnr(pictures(moved, cameras), pictures(HOUSE, CAMERAS[::6])) > 50
    np.testing.assert_array_equal(HOUSE.table, before)


def test_a_far_move_loses_no_detail():
    moved, cameras = edit(HOUSE, CAMERAS[:2], move=(500_000, 0, 4_000_000))
    assert moved.offset.tolist() == [500_000, 0, 4_000_000]
    np.testing.assert_array_equal(pictures(moved, cameras), pictures(HOUSE, CAMERAS[:2]))


def test_levelling_is_not_misled_by_cameras_that_look_up():
    mean_down = np.mean([camera.rotation[1] for camera in CAMERAS], 0)
    assert np.degrees(np.arccos(mean_down[1] / np.linalg.norm(mean_down))) > 5
    tilted = tilted_house()
    assert degrees_off_level(edit(tilted.gaussians, tilted.plain_cameras, level=True)[1]) < 0.5


@pytest.mark.parametrize("turns_back", [False, True])
def test_a_drone_that_looks_down_finds_up(turns_back):
    cameras = []
    for index in range(20):
        position = np.array([index % 5 * 3 - 6.0, -10, index // 5 * 3 - 4.5])
        heading = np.array([0, 0, -1.0 if turns_back and index // 5 % 2 else 1.0])
        rotation = look_at(position, position + np.array([0, 1, 0]) + 0.15 * heading, heading)
        cameras.append(replace(CAMERAS[0], rotation=rotation, position=position))
    assert true_up(cameras, HOUSE.means[~is_sky(HOUSE)]) @ street.UP > np.cos(np.radians(1))


def test_a_grid_of_photos_that_face_forward_is_no_survey():
    places = [np.array([index % 5 * 0.3, -1 - index // 5 * 0.3, -6]) for index in range(20)]
    cameras = [replace(CAMERAS[0], rotation=np.eye(3), position=place) for place in places]
    assert true_up(cameras, HOUSE.means[~is_sky(HOUSE)]) @ street.UP > np.cos(np.radians(1))


def test_levelling_without_cameras_goes_by_the_surfaces():
    tilted, _ = edit(HOUSE, rotate=(9, 0, -12))
    with pytest.warns(UserWarning, match="no cameras"):
        level, _ = edit(tilted, level=True)
    is_lawn = (np.abs(HOUSE.means[:, 1]) < 1e-4) & ~is_sky(HOUSE)
    assert np.ptp(level.means[is_lawn, 1]) < 0.2 < 3 < np.ptp(tilted.means[is_lawn, 1])


def test_a_box_and_a_sphere_are_in_the_coordinates_with_the_offset():
    splat = replace(HOUSE, offset=np.array([1000.0, 0, 0]))
    x, y, z = HOUSE.means.T
    in_box = (np.abs(x) <= 2) & (y >= -3) & (y <= -0.5) & (np.abs(z) <= 1)
    np.testing.assert_array_equal(edit(splat, crop=(1002, -3, -1, 998, -0.5, 1))[0].table, HOUSE.table[in_box])
    in_sphere = (x - 1) ** 2 + y**2 + z**2 <= 4
    np.testing.assert_array_equal(edit(splat, crop=(1001, 0, 0, 2))[0].table, HOUSE.table[in_sphere])


def test_the_subject_is_the_whole_house_and_little_of_the_lawn():
    tilted = tilted_house()
    subject, _ = edit(tilted.gaussians, tilted.plain_cameras, crop="subject")
    kept = np.isin(tilted.gaussians.means[:, :2] @ [1, 1j], subject.means[:, :2] @ [1, 1j])
    is_house = (HOUSE.means[:, 1] < -0.05) & ~is_sky(HOUSE)
    assert kept[is_house].mean() > 0.99
    assert np.linalg.norm(HOUSE.means[kept & ~is_sky(HOUSE)], axis=1).max() < 5
    assert kept[is_sky(HOUSE)].all()


def test_the_subject_has_its_thin_spire_and_a_wing_that_no_photo_is_aimed_at_but_no_long_wall():
    random = np.random.default_rng(0)
    spire = np.linspace((0.7, -2.9, 0), (0.7, -5, 0), 16)
    wing = random.uniform((-0.5, -1.2, 1), (0.5, 0, 3), (300, 3))
    wall = random.uniform((1.5, -1, 0.9), (14, 0, 1), (600, 3))
    parts = np.concatenate([spire, wing, wall])
    added = blobs(parts, np.ones_like(parts), np.full(len(parts), 0.07))
    dense = np.concatenate([HOUSE.table] * 4)  # so that the spire is under a thousandth of the building
    subject, _ = edit(Gaussians(np.concatenate([dense, added.table])), CAMERAS[:1] + CAMERAS[-1:], crop="subject")
    kept = np.isin(added.means[:, :2] @ [1, 1j], subject.means[:, :2] @ [1, 1j])
    assert kept[: len(spire) + len(wing)].all()
    assert not kept[parts[:, 0] > 5].any()


def test_a_cropped_subject_is_framed_without_its_sky_and_can_still_lose_it():
    subject, _ = edit(HOUSE, CAMERAS, crop="subject")
    bare, _ = edit(subject, CAMERAS, no_sky=True)
    np.testing.assert_array_equal(bare.table, subject.table[~is_sky(subject)])
    with_sky, without = (orbit(Splat(each, house().cameras), 1)[0] for each in (subject, bare))
    np.testing.assert_allclose(with_sky.position, without.position, atol=0.1)


def test_no_sky_removes_the_sky_alone():
    np.testing.assert_array_equal(edit(HOUSE, CAMERAS, no_sky=True)[0].table, HOUSE.table[~is_sky(HOUSE)])


def test_trimming_keeps_what_matters():
    count = len(HOUSE) // 4
    trimmed, _ = edit(HOUSE, CAMERAS[::2], max_gaussians=count, device="cpu")
    at_random = Gaussians(np.random.default_rng(0).permutation(HOUSE.table)[:count])
    truth = pictures(HOUSE, CAMERAS[1::2])
    assert len(trimmed) == count
    assert psnr(pictures(trimmed, CAMERAS[1::2]), truth) > psnr(pictures(at_random, CAMERAS[1::2]), truth) + 15


def test_a_lower_degree_is_refitted():
    lower, _ = edit(HOUSE, CAMERAS[::2], sh_degree=1, device="cpu")
    truth = pictures(HOUSE, CAMERAS[1::2])
    cut_off = Gaussians(HOUSE.table[:, :23].copy())
    assert lower.sh_degree == 1
    assert psnr(pictures(lower, CAMERAS[1::2]), truth) > psnr(pictures(cut_off, CAMERAS[1::2]), truth) + 5


@pytest.mark.parametrize("count", [1, 2, 12])
@pytest.mark.filterwarnings("ignore:With no cameras")
def test_tiny_splats_survive_every_edit(count):
    edited, _ = edit(Gaussians(HOUSE.table[:count]), level=True, clean=True, no_sky=True, crop="subject", sh_degree=0)
    assert len(edited) and np.isfinite(edited.table).all()


@pytest.mark.parametrize(
    ("edits", "words"),
    [
        ({"crop": (900, 900, 900, 1)}, "leave no Gaussians"),
        ({"crop": "house"}, "subject"),
        ({"crop": (1, 2, 3)}, "six numbers"),
        ({"scale": 0}, "factor"),
        ({"scale": np.nan}, "factor"),
        ({"move": (0, np.inf, 0)}, "three distances"),
        ({"rotate": (90,)}, "three angles"),
        ({"max_gaussians": 0}, "at least 1"),
        ({"sh_degree": 4}, "0, 1, 2 or 3"),
    ],
)
def test_refusals(edits, words):
    with pytest.raises(SplatTrainError, match=words):
        edit(HOUSE, **edits)
