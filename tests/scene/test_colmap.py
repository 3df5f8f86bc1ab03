"""Our COLMAP reader against pycolmap on valid files, and alone on damaged ones."""

import os
import struct

import numpy as np
import pycolmap
import pytest

from splattrain.scene.model import Report
from splattrain.scene.readers import colmap
from splattrain.support import limits
from tests.support.scenes import CAMERAS, COUNT, assert_same_cameras, edit, load, refused, save, set_field, to_binary


def assert_matches_pycolmap(folder):
    right, files = pycolmap.Reconstruction(folder), colmap.model_files(folder)
    photos = {photo.name: photo for photo in colmap.read_photos(files, Report())}
    assert len(photos) == right.num_images() > 0
    for image in right.images.values():
        photo, camera = photos[image.name], image.camera
        np.testing.assert_allclose(photo.rotation, image.cam_from_world().rotation.matrix(), atol=1e-12)
        np.testing.assert_allclose(photo.position, image.projection_center(), atol=1e-9)
        assert (photo.lens.model, photo.lens.width, photo.lens.height) == (
            camera.model.name,
            camera.width,
            camera.height,
        )
        assert (photo.lens["fy"], photo.lens["cx"]) == (camera.focal_length_y, camera.principal_point_x)
    points = colmap.read_points(files, Report())
    found = sorted(map(tuple, np.hstack([points.positions, points.colours])))
    assert found == sorted((*point.xyz, *point.color) for point in right.points3D.values())


@pytest.mark.parametrize("writer", ["write_binary", "write_text"])
def test_a_model_with_rigs_tracks_and_observations(tmp_path, writer):
    options = pycolmap.SyntheticDatasetOptions(
        num_rigs=2, num_cameras_per_rig=2, num_frames_per_rig=3, num_points3D=200
    )
    getattr(pycolmap.synthesize_dataset(options), writer)(tmp_path)
    assert_matches_pycolmap(tmp_path)


def test_binary_is_preferred_and_names_match_in_any_case(scene):
    model = to_binary(scene)
    for stem in ("cameras", "images", "points3D"):
        (model / f"{stem}.txt").write_text("not a model")
    (model / "points3D.bin").rename(model / "points3d.bin")
    (model / "cameras.bin").rename(model / "Cameras.BIN")
    assert_same_cameras(loaded := load(scene))
    assert len(loaded.points.positions) > 500


def patched(at, data):
    return lambda old: old[:at] + data + old[at + len(data) :]


@pytest.mark.parametrize(
    ("name", "damage", "says"),
    [
        ("cameras", lambda old: old[:-3], "byte 32"),
        ("images", lambda old: old[:-3], "at byte"),
        ("points3D", lambda old: old[:-3], "byte 0"),
        ("images", lambda old: b"", "byte 0"),
        ("images", lambda old: old + b"extra", "ends at byte"),
        *(
            (name, patched(0, struct.pack("<Q", 2**62)), "count at byte 0")
            for name in ("cameras", "images", "points3D")
        ),
        ("points3D", patched(51, struct.pack("<Q", 2**63)), "point at byte 8"),
        ("images", patched(81, struct.pack("<Q", 2**60)), "at byte 89"),
        ("images", lambda old: old[:72] + b"x" * 900, "name at byte 72"),
        ("cameras", patched(12, struct.pack("<i", 99)), "byte 8 has the unknown model id 99"),
    ],
)
def test_damaged_binary_files(scene, name, damage, says):
    path = to_binary(scene) / f"{name}.bin"
    path.write_bytes(damage(path.read_bytes()))
    refused(scene, str(path), says, "Export")


@pytest.mark.parametrize(
    ("stem", "line", "field", "value", "says"),
    [
        ("cameras", 0, 4, "-3", "camera 1 at line 1: its focal length"),
        ("cameras", 0, 2, "0", "its size is 0x36"),
        ("cameras", 0, 7, "inf", "not a finite"),
        ("cameras", 0, 8, "0.1", "takes 4 parameters, not 5"),
        ("cameras", 0, 1, "LENS", "unknown model 'LENS'"),
    ],
)
def test_a_bad_camera_that_every_photo_has(scene, stem, line, field, value, says):
    set_field(scene, stem, field, value, line)
    refused(scene, f"{stem}.txt", says)


def test_a_camera_id_used_twice(scene):
    edit(scene, "cameras", lambda text: text + text.replace(" 24.0 ", " 25.0 "))
    refused(scene, "camera 1 at line 2", "twice")


@pytest.mark.parametrize("scale", [0, 3])
def test_quaternions_are_normalised_unless_zero(scene, scale):
    fields = (scene / "sparse/0/images.txt").read_text().split()
    for index in range(1, 5):
        set_field(scene, "images", index, repr(scale * float(fields[index])))
    assert_same_cameras(loaded := load(scene), CAMERAS if scale else CAMERAS[1:])
    assert scale or "quaternion is zero" in loaded.warnings[0]


TEXT_FORMS = {
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "BOM and comments": lambda text: "\ufeff# a comment\n\n" + text + "# the end",
    "tabs and trailing spaces": lambda text: text.replace(" ", "\t").replace("\n", "  \n"),
    "long exponents": lambda text: text.replace(" 24.0 ", " 2400.0e-002 "),
    "no last line": lambda text: text.rstrip(),
    "no observation lines": lambda text: text.replace("\n\n", "\n"),
    "some observations": lambda text: text.replace("png\n\n", "png\n1.5 2.5 -1 3 4 7 1 1 1 2 2 2\n", 3),
}


@pytest.mark.parametrize("form", TEXT_FORMS)
def test_text_forms(scene, tiny, form):
    for stem in ("cameras", "images", "points3D"):
        edit(scene, stem, TEXT_FORMS[form])
    assert_same_cameras(loaded := load(scene))
    np.testing.assert_array_equal(loaded.points.positions, load(tiny).points.positions)


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
@pytest.mark.parametrize("mark", ["\ufeff", ""], ids=["BOM", "no BOM"])
def test_wide_encodings(scene, encoding, mark):
    for path in (scene / "sparse/0").iterdir():
        path.write_text(mark + path.read_text(), encoding=encoding)
    assert_same_cameras(load(scene))


def test_fewer_records_than_announced(scene):
    edit(scene, "images", lambda text: "# Number of images: 12, mean observations per image: 0\n" + text)
    assert f"announces 12 images but holds {COUNT}" in load(scene).warnings[0]


@pytest.mark.parametrize("encoding", ["ascii", "binary_little_endian"])
@pytest.mark.parametrize(("kind", "colour"), [("float", True), ("double", False)])
@pytest.mark.parametrize("text_file", ["empty", "absent"])
def test_points_from_a_ply(scene, encoding, kind, colour, text_file):
    edit(scene, "points3D", lambda _: "") if text_file == "empty" else (scene / "sparse/0/points3D.txt").unlink()
    properties = [f"{kind} {axis}" for axis in "xyz"] + [f"uchar {name}" for name in ("red", "green", "blue") if colour]
    header = f"ply\nformat {encoding} 1.0\nelement vertex 1\n" + "".join(f"property {each}\n" for each in properties)
    row = [0.5, -0.25, 0.125] + [9, 8, 7] * colour
    body = (
        " ".join(map(str, row)).encode() if encoding == "ascii" else struct.pack(f"<3{kind[0]}" + "3B" * colour, *row)
    )
    (scene / "sparse/0/points3D.ply").write_bytes(f"{header}end_header\n".encode() + body)
    points = load(scene).points
    assert points.positions.tolist() == [row[:3]]
    assert points.colours.tolist() == [row[3:] or [128] * 3]


def test_non_finite_points_are_dropped(scene, tiny):
    set_field(scene, "points3D", 1, "nan")
    set_field(scene, "points3D", 3, "-inf", line=5)
    loaded = load(scene)
    np.testing.assert_array_equal(loaded.points.positions, np.delete(load(tiny).points.positions, [0, 5], 0))
    assert "Dropped 2 points" in loaded.warnings[0]


@pytest.mark.parametrize(
    ("limit", "says"), [("IMAGES", "limit of 5"), ("POINTS", "limit of 5"), ("MODEL_BYTES", "over the limit")]
)
@pytest.mark.parametrize("binary", [False, True])
def test_limits(scene, monkeypatch, limit, says, binary):
    if binary:
        to_binary(scene)
    monkeypatch.setattr(limits, limit, 5)
    refused(scene, os.path.join("sparse", "0"), says)


def test_a_huge_photo_is_refused_from_its_header(scene):
    save(scene / "images/0001.png", np.zeros((1, limits.IMAGE_SIDE + 1), np.uint8))
    refused(scene, "0001.png", "over the limit")
