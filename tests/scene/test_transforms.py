"""transforms.json from nerfstudio, instant-ngp and Blender."""

import math
import shutil
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from tests.support.scenes import (
    CAMERAS,
    NAMES,
    assert_same_cameras,
    load,
    move,
    photo,
    picture,
    refused,
    save,
    transforms_document,
    write_transforms,
)

ANGLE = 2 * math.atan(24 / CAMERAS[0].fx)
PLY = (
    "ply\nformat ascii 1.0\nelement vertex 1\nproperty float x\nproperty float y\nproperty float z\nend_header\n1 2 3\n"
)
APPLIED = [[1, 0, 0, 0], [0, 0, 1, 0], [0, -1, 0, 0]]


@pytest.fixture
def document():
    return transforms_document()


@pytest.mark.parametrize(
    "top",
    [
        {"fl_x": CAMERAS[0].fx},
        {"camera_angle_x": ANGLE},
        {"camera_angle_x": ANGLE, "camera_angle_y": 2 * math.atan(18 / CAMERAS[0].fy), "w": 48.0, "h": 36.0},
        {"x_fov": math.degrees(ANGLE)},
        {"fl_x": 10 * CAMERAS[0].fx, "w": 480, "h": 360, "cx": 240, "cy": 180, "camera_model": "OPENCV", "k1": 0},
        {"fl_x": CAMERAS[0].fx, "aabb_scale": 16, "scale": 0.33, "offset": [1, 2, 3], "sharpness": 9, "unknown": {}},
    ],
)
def test_intrinsics(scene, document, top):
    assert_same_cameras(load(write_transforms(scene, top | {"frames": document["frames"][::-1]})))


def test_a_frames_value_wins(scene, document):
    document["frames"][0] |= {"fl_x": 70, "fl_y": 60, "cx": 20}
    document["frames"][1] |= {"camera_angle_x": math.pi / 2}
    cameras = [replace(CAMERAS[0], fx=70, fy=60, cx=20), replace(CAMERAS[1], fx=24, fy=24), *CAMERAS[2:]]
    assert_same_cameras(load(write_transforms(scene, document) / "transforms.json"), cameras)


@pytest.mark.parametrize(
    ("top", "model"),
    [
        ({"k1": 0.1, "p2": 0.01}, "OPENCV"),
        ({"k3": 0.1}, "FULL_OPENCV"),
        ({"camera_model": "OPENCV_FISHEYE", "k4": 0.01}, "OPENCV_FISHEYE"),
        ({"is_fisheye": True}, "OPENCV_FISHEYE"),
    ],
)
def test_distortion(scene, document, top, model):
    lens = load(write_transforms(scene, document | top)).views[0].warp.lens
    assert lens.model == model
    assert all(lens[name] == top.get(name, 0) for name in ("k1", "k2", "k3", "k4", "p1", "p2"))


@pytest.mark.parametrize(
    "spell", ["./images/{}.png", "images\\{}.png", "./images/{}", "../scene/images/{}.png", "/gone/away/{}.png"]
)
def test_file_paths(scene, document, spell):
    for frame, name in zip(document["frames"], NAMES, strict=True):
        frame["file_path"] = spell.format(name[:-4])
    assert_same_cameras(load(write_transforms(scene, document)))


def test_reduced_photos_and_masks(scene, document):
    for frame, name in zip(document["frames"], NAMES, strict=True):
        save(scene / "images_2" / name, Image.fromarray(picture(scene / "images" / name)).reduce(2))
        save(scene / "masks_2" / f"m{name}", np.tri(18, 24, dtype=np.uint8) * 255)
        frame["mask_path"] = f"masks/m{name}"
    shutil.rmtree(scene / "images")
    loaded = load(write_transforms(scene, document), downscale_factor=2)
    assert_same_cameras(loaded, [camera.resized(24, 18) for camera in CAMERAS])
    np.testing.assert_array_equal(photo(loaded).keep, np.tri(18, 24))
    (scene / "masks_2/m0004.png").unlink()
    ((name, why),) = load(scene).report.skipped
    assert name == "images/0004.png" and "m0004.png is missing" in why


@pytest.mark.parametrize("evaluate", [False, True])
def test_blenders_split_is_kept(scene, evaluate):
    for split, rows in {"train": slice(0, 6), "val": slice(6, 7), "test": slice(7, 10)}.items():
        frames = transforms_document(f"./{split}/")["frames"][rows]
        for frame, name in zip(frames, NAMES[rows], strict=True):
            move(scene / "images" / name, scene / split / name)
            frame["file_path"] = frame["file_path"][:-4]
        write_transforms(scene, {"camera_angle_x": ANGLE, "frames": frames}, f"transforms_{split}.json")
    loaded = load(scene, eval=evaluate)
    assert [view.name for view in loaded.training_views] == [f"train/{name[:-4]}" for name in NAMES[:6]]
    assert [view.name for view in loaded.held_out_views] == [f"test/{name[:-4]}" for name in NAMES[7:]]


def test_ply_points_are_not_transformed_again(scene, document):
    (scene / "cloud.ply").write_text(PLY)
    loaded = load(write_transforms(scene, document | {"ply_file_path": "cloud.ply", "applied_transform": APPLIED}))
    assert loaded.points.positions.tolist() == [[1, 2, 3]]
    assert_same_cameras(loaded)


def test_points_of_the_source_model_are(scene, tiny, document):
    shutil.copytree(scene / "sparse", scene / "colmap/sparse")
    x, y, z = load(tiny).points.positions.T
    loaded = load(write_transforms(scene, document | {"applied_transform": APPLIED}) / "transforms.json")
    np.testing.assert_array_equal(loaded.points.positions, np.stack([x, z, -y], 1))


def test_a_scale_in_the_matrix_is_dropped(scene, document):
    for frame in document["frames"]:
        frame["transform_matrix"] = (np.array(frame["transform_matrix"]) * (2, 2, 2, 1))[:3].tolist()
    assert_same_cameras(load(write_transforms(scene, document)))


@pytest.mark.parametrize(
    ("change", "says"),
    [
        ({"transform_matrix": [[1, 2]]}, "4x4"),
        ({"transform_matrix": np.full((4, 4), np.nan).tolist()}, "finite"),
        ({"transform_matrix": np.diag([1, 1, -1, 1]).tolist()}, "mirrored"),
        (
            {"transform_matrix": np.transpose(transforms_document()["frames"][0]["transform_matrix"]).tolist()},
            "transposed",
        ),
        ({"file_path": 7}, "file_path"),
        ({"fl_x": "wide"}, "fl_x"),
        ({"fl_x": 0}, "focal length"),
        ({"camera_model": "LENS"}, "LENS"),
    ],
)
def test_a_bad_frame_is_skipped_and_a_file_of_them_refused(scene, document, change, says):
    document["frames"][3] |= change
    assert_same_cameras(loaded := load(write_transforms(scene, document)), [*CAMERAS[:3], *CAMERAS[4:]])
    assert "transforms.json: frame 3" in loaded.warnings[0] and says in loaded.warnings[0]
    document["frames"] = [frame | change for frame in document["frames"]]
    refused(write_transforms(scene, document), "transforms.json: frame 0", says)


@pytest.mark.parametrize("text", ["", "[]", '{"frames": 3}', '{"frames": [', "[" * 100_000], ids=range(5))
def test_bad_documents(scene, text):
    (write_transforms(scene, {}) / "transforms.json").write_text(text)
    refused(scene, "transforms.json", "Correct it")


@pytest.mark.parametrize("model", ["opencv", "Pinhole"])
def test_a_camera_model_in_any_case(scene, document, model):
    assert_same_cameras(load(write_transforms(scene, document | {"camera_model": model})))


@pytest.mark.parametrize(
    ("top", "first_frame", "says"),
    [
        ({"fl_x": None, "camera_angle_x": ANGLE}, {}, '"fl_x" is null for 10 of 10 frames, so "camera_angle_x" is'),
        ({"fl_x": None, "fl_y": CAMERAS[0].fy}, {}, '"fl_x" is null for 10 of 10 frames, so "fl_y" is'),
        ({}, {"fl_x": None}, '"fl_x" is null for 1 of 10 frames, so the top-level "fl_x" is'),
        ({"cx": None}, {}, '"cx" is null for 10 of 10 frames, so the middle of the photo is'),
        ({"w": None}, {}, """"w" is null for 10 of 10 frames, so the photo's own size is"""),
    ],
)
def test_a_null_intrinsic_names_what_replaces_it(scene, document, top, first_frame, says):
    document["frames"][0] |= first_frame
    loaded = load(write_transforms(scene, document | top))
    assert_same_cameras(loaded)
    assert sum(says in warning for warning in loaded.warnings) == 1


def test_a_null_that_every_frame_overrides_is_no_fault(scene, document):
    frames = [frame | {"fl_x": CAMERAS[0].fx} for frame in document["frames"]]
    loaded = load(write_transforms(scene, document | {"fl_x": None, "frames": frames}))
    assert not any("is null" in warning for warning in loaded.warnings)
