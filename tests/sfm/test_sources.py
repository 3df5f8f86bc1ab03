"""Lenses, masks, several videos and odd files, against the true path of the camera."""

import numpy as np
import pycolmap
import pytest
from PIL import Image
from scipy.spatial import procrustes

from splattrain.sfm.gather import gather
from splattrain.sfm.lens import find_lens, is_panorama
from splattrain.sfm.request import Reporter, Request
from tests.support import room
from tests.support.runs import fail, succeed, succeed_with_warnings
from tests.support.scenes import load, picture, save

pytestmark = pytest.mark.slow

POSITIONS, HEADINGS = room.walk(8)


def shoot(lens):
    return [lens(position, heading) for position, heading in zip(POSITIONS, HEADINGS, strict=True)]


def model_of(scene):
    return pycolmap.Reconstruction(scene / "sparse/0")


def path_error(scene):
    """As a share of the path's spread."""
    images = sorted(model_of(scene).images.values(), key=lambda image: image.name)
    return np.sqrt(procrustes(POSITIONS, [image.projection_center() for image in images])[2])


@pytest.mark.parametrize(("lens", "name"), [(room.panorama, "EQUIRECTANGULAR"), (room.fisheye, "RADIAL_FISHEYE")])
def test_a_wide_lens_is_found_and_used(tmp_path, lens, name):
    for index, each in enumerate(shoot(lens)):
        save(tmp_path / f"photos/{index}.jpg", each, quality=95)
    assert "--lens overrides" in succeed("prepare", "photos", "-o", "scene", cwd=tmp_path)
    assert [camera.model.name for camera in model_of(tmp_path / "scene").cameras.values()] == [name]
    assert path_error(tmp_path / "scene") < 0.02
    assert len(load(tmp_path / "scene").views) > len(POSITIONS)  # the faces of cubes


def test_ordinary_photos_keep_an_ordinary_lens_unless_told(tmp_path):
    wide = Image.fromarray(room.pinhole(POSITIONS[0], 0, 480, 240))
    assert not is_panorama(wide)
    save(path := tmp_path / "0.png", wide)
    assert [find_lens([path], False, word).kind for word in ("auto", "fisheye", "360")] == [
        "perspective",
        "fisheye",
        "360",
    ]


def test_two_videos_make_one_scene_and_a_mask_hides_their_overlay(tmp_path):
    pictures = shoot(room.pinhole)
    for each in pictures:
        each[:60] = pictures[0][:60]  # as a dashboard or a caption stays put
    frames = [Image.fromarray(each) for each in pictures]
    room.write_video(tmp_path / "a walk.mp4", frames[:4])
    room.write_video(tmp_path / "b.mp4", frames[4:])
    (tmp_path / "c.mp4").write_text("no video")
    save(tmp_path / "mask.png", np.tile(np.arange(240)[:, None] >= 64, (1, 320)))
    fail("prepare", "b.mp4", "--masks", "none.png", "-o", "scene", cwd=tmp_path, says=["none.png does not exist"])

    log = succeed_with_warnings(
        "prepare", "a walk.mp4", "b.mp4", "c.mp4", "--masks", "mask.png", "-o", "scene", cwd=tmp_path
    )
    assert "Registered 8 of 8" in log and "c.mp4" in log
    assert path_error(tmp_path / "scene") < 0.06  # each video has its own focal length, from four frames
    images = model_of(tmp_path / "scene").images.values()
    assert min(point.xy[1] for image in images for point in image.points2D) >= 63
    assert not picture(tmp_path / "scene/masks/a walk/00001.jpg.png")[:64].any()
    assert "Found 8 masks for 8 photos" in succeed("inspect", tmp_path / "scene")


def test_twins_are_left_out_and_one_odd_file_ends_nothing(tmp_path):
    import pillow_heif

    photos = tmp_path / "photos"
    original = room.pinhole(POSITIONS[0], 0, 96, 64)
    save(photos / "1.jpg", original)
    save(photos / "1.dng", original, format="TIFF")
    save(photos / "2.dng", original, format="TIFF")
    pillow_heif.from_pillow(Image.fromarray(original)).save(photos / "3.HEIC", quality=95)
    (photos / "4.jpg").write_bytes((photos / "1.jpg").read_bytes()[:900])
    said, warned = [], []
    gathered = gather(Request([photos]), tmp_path / "images", Reporter(said.append, warned.append, lambda *_: None))
    assert [photo.name for photo in gathered] == ["1.jpg", "3.HEIC.jpg"]
    assert np.abs(picture(tmp_path / "images/3.HEIC.jpg").astype(int) - original).mean() < 3
    assert "1.dng" in said[0] and "2.dng" in warned[0] and "4.jpg" in warned[0]
