"""Layouts, reduced folders and names."""

import os
import shutil
import sys
import unicodedata

import numpy as np
import pytest
from PIL import Image

from tests.support.scenes import (
    CAMERAS,
    COUNT,
    NAMES,
    assert_same_cameras,
    edit,
    load,
    move,
    picture,
    pixels,
    refused,
    save,
    set_field,
)


def notes(scene):
    return "\n".join(scene.report.notes)


def reduce_into(scene, folder, size):
    for name in NAMES:
        save(scene / folder / name, Image.fromarray(picture(scene / "images" / name)).resize(size))


def relocate_model(scene, place):
    (scene / place).mkdir(parents=True, exist_ok=True)
    for path in list((scene / "sparse/0").iterdir()):
        path.rename(scene / place / path.name)


@pytest.mark.parametrize("place", ["sparse/0", "sparse", "colmap/sparse/0", ".", "sparse/3", "Sparse/0"])
@pytest.mark.parametrize("given", ["scene", "model"])
def test_model_places(scene, place, given):
    relocate_model(scene, "staging")
    shutil.rmtree(scene / "sparse")
    shutil.copytree(scene / "staging", scene / place, dirs_exist_ok=True)
    assert_same_cameras(loaded := load(scene if given == "scene" else scene / place))
    assert f"Model: {scene / place}\nImages: {scene / 'images'}".lower() in notes(loaded).lower()


def test_relative_paths(scene, monkeypatch):
    for folder in (scene, scene / "sparse/0"):
        monkeypatch.chdir(folder)
        assert_same_cameras(load("."))


def test_no_model(scene, tmp_path):
    refused(tmp_path / "nowhere", "nowhere", "does not exist")
    (scene / "sparse/0/cameras.txt").unlink()
    refused(scene, f"sparse{os.sep}0 lacks cameras.bin")
    shutil.rmtree(scene / "sparse")
    refused(scene, "colmap/sparse", "transforms.json", "splattrain prepare")
    refused(scene / "images", "splattrain prepare")


@pytest.mark.parametrize("name", ["a.psht", "a.nvm", "bundle.out"])
def test_other_programs_projects(tmp_path, name):
    (tmp_path / name).write_text("x")
    refused(tmp_path, "Export a COLMAP model")
    refused(tmp_path / name, "Export a COLMAP model")


@pytest.mark.parametrize("dense", ["dense/0", "dense"])
def test_the_undistorted_pair_is_preferred(scene, dense):
    shutil.copytree(scene / "sparse/0", scene / dense / "sparse")
    assert f"Images: {scene / 'images'}" in notes(load(scene))  # the dense model has no photos of its own yet
    refused(scene / dense / "sparse", "no images folder")
    reduce_into(scene, f"{dense}/images", (24, 18))
    for given in (scene, scene / dense, scene / dense / "sparse"):
        assert f"Model: {scene / dense / 'sparse'}\nImages: {scene / dense / 'images'}" in notes(load(given))


def test_the_distorted_model_goes_with_input(scene):
    shutil.copytree(scene / "sparse", scene / "distorted/sparse")
    shutil.copytree(scene / "images", scene / "input")
    assert f"Images: {scene / 'images'}" in notes(load(scene))
    assert f"Images: {scene / 'input'}" in notes(load(scene, model="distorted/sparse/0"))
    shutil.rmtree(scene / "sparse")
    assert f"Images: {scene / 'input'}" in notes(load(scene))


def test_sub_models(scene):
    shutil.copytree(scene / "sparse/0", scene / "sparse/1")
    edit(scene, "images", lambda text: "\n".join(text.split("\n")[:6]))
    assert_same_cameras(loaded := load(scene))
    assert f"sparse{os.sep}0 (3 photos)" in notes(loaded)
    for choice in ("0", "sparse/0", scene / "sparse/0"):
        smaller = load(scene, model=choice)
        assert len(smaller.views) == 3 and "Only 3 of the 10 photos" in smaller.warnings[0]
    refused(scene, "no model at 5", model="5")


def test_fewer_than_two_photos(scene):
    for name in NAMES[1:]:
        (scene / "images" / name).unlink()
    refused(scene, "fewer than two", "0002.png (missing)")


@pytest.mark.parametrize(
    ("originals", "settings", "folder", "size"),
    [
        (True, {}, "images", (48, 36)),
        (True, {"downscale_factor": 2}, "images_2", (24, 18)),
        (True, {"downscale_factor": 3}, "images_2", (16, 12)),
        (True, {"resolution": 8}, "images_8", (6, 5)),  # rounded up, as some tools do
        (True, {"downscale_factor": 1.5}, "images", (32, 24)),
        (True, {"downscale_factor": 0.5}, "images", (48, 36)),
        (True, {"resolution": 20}, "images", (20, 15)),
        (True, {"resolution": -1}, "images", (48, 36)),
        (True, {"images": "images_2", "resolution": 2}, "images_2", (12, 9)),
        (False, {}, "images_2", (24, 18)),
        (False, {"downscale_factor": 4}, "images_2", (12, 9)),
    ],
)
def test_reduced_folders(scene, originals, settings, folder, size):
    reduce_into(scene, "images_2", (24, 18))
    reduce_into(scene, "images_8", (6, 5))
    if not originals:
        shutil.rmtree(scene / "images")
    loaded = load(scene, **settings)
    assert_same_cameras(loaded, [camera.resized(*size) for camera in CAMERAS])
    assert loaded.views[0].source.path.parent.name == folder
    assert pixels(loaded).shape == (size[1], size[0], 3)


def test_inrias_cap_on_the_width(scene):
    save(scene / "images/0001.png", np.zeros((1500, 2000), np.uint8))
    assert [view.camera.width for view in load(scene, resolution=-1).views[:2]] == [1600, 48]


def test_photos_smaller_than_their_camera(scene):
    save(scene / "images/0001.png", np.zeros((19, 25, 3), np.uint8))
    assert_same_cameras(load(scene), [CAMERAS[0].resized(25, 19), *CAMERAS[1:]])
    save(scene / "images/0001.png", np.zeros((30, 48, 3), np.uint8))
    refused(scene, "0001.png is 48x30", "48x36", "cropped")


@pytest.mark.parametrize(
    ("named", "stored"),
    [
        ("0001 with  spaces #1.png", "0001 with  spaces #1.png"),
        ("0 1 2.png", "0 1 2.png"),
        ("0\\1.png", "0/1.png"),
        ("0\\1.png", "0\\1.png"),
        ("0été 写真.png", "0été 写真.png"),
        (unicodedata.normalize("NFC", "0é/é.png"), unicodedata.normalize("NFD", "0é/é.png")),
        pytest.param(
            "0\udce9.png", "0\udce9.png", marks=pytest.mark.skipif(sys.platform != "linux", reason="not UTF-8")
        ),
        ("0A.PNG", "0a.png"),
        ("0CAM/A.JPG", "0cam/a.png"),
    ],
)
def test_names(scene, tiny, named, stored):
    edit(scene, "images", lambda text: text.replace("0001.png", named))
    move(scene / "images/0001.png", scene / "images" / stored)
    loaded = load(scene)
    index = [view.name for view in loaded.views].index(named)
    np.testing.assert_array_equal(pixels(loaded, index), picture(tiny / "images/0001.png"))
    assert notes(loaded).count("another spelling") == (not (scene / "images" / named).exists())


def test_equal_names_in_sub_folders_stay_apart(scene, tiny):
    for index, name in enumerate(NAMES[:2]):
        edit(scene, "images", lambda text, name=name, index=index: text.replace(name, f"00/cam{index}/1.png"))
        move(scene / "images" / name, scene / f"images/00/cam{index}/1.png")
    save(scene / "masks/00/cam1/1.png.png", np.tri(36, 48, dtype=np.uint8) * 255)
    save(scene / "masks/1.png", np.zeros((36, 48), np.uint8))
    loaded = load(scene)
    assert [view.source.mask for view in loaded.views[:2]] == [None, scene / "masks/00/cam1/1.png.png"]
    for index in range(2):
        np.testing.assert_array_equal(
            pixels(load(scene, no_masks=True), index), picture(tiny / "images" / NAMES[index])
        )


def test_several_matches_are_an_error(scene):
    set_field(scene, "images", 9, "0001.jpg")
    shutil.copy(scene / "images/0001.png", scene / "images/0001.tif")
    refused(scene, "0001.jpg could be any of 0001.png, 0001.tif")


def test_a_missing_photo_never_takes_anothers_file(scene):
    set_field(scene, "images", 9, "0002.jpg")
    assert load(scene).report.skipped == [("0002.jpg", "missing")]


def test_missing_undecodable_and_stray_files(scene):
    (scene / "images/0002.png").unlink()
    (scene / "images/0003.png").write_text("no picture")
    (scene / "images/._0001.png").write_text("resource fork")
    loaded = load(scene)
    assert_same_cameras(loaded, [CAMERAS[0], *CAMERAS[3:]])
    assert loaded.warnings == ["Skipped 2 of 10 photos: 0002.png (missing), 0003.png (not an image)"]


def test_a_flat_realitycapture_export(scene):
    lens = CAMERAS[0]
    edit(
        scene,
        "cameras",
        lambda _: "".join(f"{i} FULL_OPENCV 48 36 {lens.fx} {lens.fy} 24 18{' 0' * 8}\n" for i in range(1, 11)),
    )
    for index in range(COUNT):
        set_field(scene, "images", 8, str(index + 1), 2 * index)
    relocate_model(scene, ".")
    for name in NAMES[:-1]:
        move(scene / "images" / name, scene / name)
    shutil.rmtree(scene / "images")
    assert_same_cameras(loaded := load(scene), CAMERAS[:-1])
    assert all(view.warp is None for view in loaded.views)


def test_held_out_photos(tiny):
    def held(**settings):
        return [view.name for view in load(tiny, **settings).held_out_views]

    assert held() == []
    assert held(eval=True) == ["0001.png", "0009.png"]
    assert held(val_image="0004.png") == ["0004.png"]
    assert len(held(val=True)) == 1 and held(val=True) == held(val_image="random")
    refused(tiny, "no usable photo named 0.png", val_image="0.png")
