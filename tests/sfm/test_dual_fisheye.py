"""A 360° camera's raw pictures. Its lenses are 3 cm apart, a degree from true, and a little off the middle."""

from functools import cache

import numpy as np
import pytest
from PIL import Image
from scipy.optimize import least_squares
from scipy.spatial import procrustes
from scipy.spatial.transform import Rotation

from splattrain.sfm.cameras import find_cameras
from splattrain.sfm.dual_fisheye import find_circles
from splattrain.sfm.gather import gather
from splattrain.sfm.request import Reporter, Request
from tests.support import room
from tests.support.in_process import fail, succeed
from tests.support.scenes import load, picture, save

SIDE = 320
FIELD = 200
POSITIONS, _ = room.walk(6)
HEADINGS = np.linspace(0, 2.5, len(POSITIONS))


def back_turn(roll):
    return Rotation.from_euler("YXZ", [180, 1, -roll], degrees=True)


@cache
def shot(index, roll=0):
    position, heading = POSITIONS[index], HEADINGS[index]
    behind = position + Rotation.from_euler("y", heading).apply([0, 0, -0.03])
    return (
        room.fisheye(position, heading, SIDE, FIELD, off_centre=(1, 0)),
        room.fisheye(behind, heading, SIDE, FIELD, back_turn(roll).as_rotvec(), off_centre=(-1, 1)),
    )


def frames(arrange, roll=0):
    return [Image.fromarray(arrange(shot(index, roll))) for index in range(3)]


def cameras_of(source, tmp_path, lens="auto"):
    said = []
    report = Reporter(said.append, said.append, lambda *_: None)
    photos = gather(Request([source], lens=lens), tmp_path / "images", report)
    return find_cameras(photos, tmp_path / "images", lens, report), "\n".join(said)


def over_a_black_bar(pair):
    return np.pad(np.hstack(pair), ((0, 40), (0, 0), (0, 0)))


@pytest.mark.parametrize(
    ("form", "roll"), [("beside", 0), ("above", 90), ("16:9", 180), ("tracks", 0), ("files", 0), ("photos", 0)]
)
def test_both_lenses_are_found_with_their_field_and_roll(tmp_path, form, roll):
    (source := tmp_path / "card").mkdir()
    tracks = [frames(lambda pair, lens=lens: pair[lens]) for lens in (0, 1)]
    if form == "tracks":
        room.write_video(source / "a.mp4", *tracks)
    elif form == "files":
        room.write_video(source / "VID_1_00_001.insv", tracks[0])
        room.write_video(source / "VID_1_10_001.insv", tracks[1])
        room.write_video(source / "LRV_1_11_001.insv", frames(np.hstack))
    elif form == "photos":
        for index, each in enumerate(frames(np.hstack)):
            save(source / f"{index}.insp", each, format="JPEG")
    else:
        arrange = {"beside": np.hstack, "above": np.vstack, "16:9": over_a_black_bar}[form]
        room.write_video(source / "a.mp4", frames(arrange, roll))
    cameras, _ = cameras_of(source, tmp_path)
    (rig,) = cameras.rigs
    assert len(rig.moments) == 3 and np.cos(rig.roll - np.radians(roll)) > np.cos(np.radians(1))
    assert cameras.groups[0].lens.seam == pytest.approx(SIDE / 2 * 180 / FIELD, rel=0.02)
    for name, right in zip(rig.moments[1], shot(1, roll), strict=True):
        assert np.abs(picture(tmp_path / "images" / name).astype(int) - right).mean() < 6


def test_a_stereo_pair_is_no_rig_and_the_user_can_overrule(tmp_path):
    pairs = [[room.fisheye(each + np.array([x, 0, 0]), 0, SIDE, FIELD) for x in (0, 0.06)] for each in POSITIONS[:3]]
    room.write_video(tmp_path / "a.mp4", [Image.fromarray(np.hstack(pair)) for pair in pairs])
    cameras, said = cameras_of(tmp_path / "a.mp4", tmp_path)
    assert len(cameras.groups) == 2 and not cameras.rigs and "each is placed by itself" in said
    (tmp_path / "again").mkdir()
    assert len(cameras_of(tmp_path / "a.mp4", tmp_path / "again", "360")[0].groups) == 1


def test_other_wide_pictures_have_no_two_circles():
    panorama = room.panorama(POSITIONS[0], 0, 256)
    black_poles = panorama * (abs(np.arange(128) - 64) < 40)[:, None, None]
    two_fruit = panorama * (np.hypot(*np.meshgrid(np.arange(256) % 128 - 64, np.arange(128) - 64)) < 40)[..., None]
    one_circle = np.pad(room.fisheye(POSITIONS[0], 0, 128), ((0, 0), (64, 64), (0, 0)))
    for each in (panorama, black_poles, two_fruit, one_circle, panorama * 0):
        assert find_circles(Image.fromarray(each)) is None


def test_of_other_tracks_the_largest_is_used_and_the_rest_are_named(tmp_path):
    large = [Image.fromarray(room.pinhole(position, 0, 96, 64)) for position in POSITIONS[:3]]
    room.write_video(tmp_path / "a.mp4", [each.reduce(2) for each in large], large, large)
    cameras, said = cameras_of(tmp_path / "a.mp4", tmp_path)
    assert [photo.size for photo in cameras.photos] == [(96, 64)] * 3
    assert "Using track 2 (96x64), and not track 3 (96x64), track 1 (48x32)" in said
    (tmp_path / "a.mp4").rename(tmp_path / "a.360")
    fail("prepare", "a.360", "-o", "out", cwd=tmp_path, says=["a.360", "Stitch"])


def pixel_error(front, back):
    """The RMS miss of rays all round the camera. A lens's tilt and its principal point can stand in for each other."""
    rays = np.random.default_rng(0).normal(size=(500, 3))

    def misses(turn):
        found_rays = Rotation.from_rotvec(turn).apply(rays) @ front.rotation
        parts = []
        for photo, own, centre in ((front, rays, (1, 0)), (back, back_turn(90).inv().apply(rays), (-1, 1))):
            across = np.linalg.norm(own[:, :2], axis=1, keepdims=True)
            angles = np.arctan2(across, own[:, 2:])
            true = SIDE / 2 + np.array(centre) + own[:, :2] / across * angles * SIDE / np.radians(FIELD)
            found = np.transpose(photo.lens.project(*(photo.rotation @ found_rays.T)))
            parts.append((found - true)[angles[:, 0] < np.radians(80)])
        return np.ravel(np.vstack(parts))

    return np.sqrt(np.mean(least_squares(misses, np.zeros(3)).fun ** 2))


@pytest.mark.slow
def test_both_lenses_are_placed(tmp_path):
    room.write_video(tmp_path / "a.mp4", [Image.fromarray(np.hstack(shot(index, 90))) for index in range(6)])
    save(tmp_path / "mask.png", np.tile(np.arange(2 * SIDE) < 2 * SIDE - 20, (SIDE, 1)))
    log = succeed("prepare", "a.mp4", "--masks", "mask.png", "-o", "scene", cwd=tmp_path)
    assert "Registered 12 of 12" in log and "Warning" not in log
    right_edges = [picture(tmp_path / f"scene/masks/lens{lens}/00001.jpg.png")[SIDE // 2, -15] for lens in (1, 2)]
    assert right_edges == [255, 0]
    photos = load(tmp_path / "scene").posed_photos
    assert np.sqrt(procrustes([*POSITIONS] * 2, [photo.position for photo in photos])[2]) < 0.04
    assert pixel_error(photos[0], photos[6]) < 0.5
