"""Other apps' exports, written here from each format's own description, and scenes in zip files."""

import shutil
import sys
import zipfile

import cv2
import numpy as np
import OpenEXR
import pytest
from hypothesis import given
from hypothesis import strategies as st

from splattrain import SplatTrainError
from splattrain.scene.photos.depth_files import read_depth_map
from tests.support import exports
from tests.support.exports import WRITERS
from tests.support.runs import read_until, start, succeed
from tests.support.scenes import (
    CAMERAS,
    HEIGHT,
    NAMES,
    WIDTH,
    assert_same_cameras,
    edit,
    load,
    move,
    photo,
    picture,
    pixels,
    refused,
    save,
    transforms_document,
    write_transforms,
)


@pytest.mark.parametrize("app", WRITERS)
def test_an_export_gives_its_cameras_from_its_folder_its_file_or_a_zip(folder, tmp_path, app):
    file = WRITERS[app](folder)
    archive = shutil.make_archive(tmp_path / "packed", "zip", folder.parent, folder.name)
    for path in (folder, file, archive):
        assert_same_cameras(scene := load(path))
        assert f"from {app}" in scene.report.notes[0] and not scene.warnings
    assert scene.report.notes[0].startswith(f"Model: {archive}")
    is_phone = app in ("Polycam", "Record3D", "3D Scanner App")
    assert (scene.world.up, scene.world.unit_in_metres) == (((0, 1, 0), 1) if is_phone else (None, None))


@pytest.mark.parametrize("app", sorted(set(WRITERS) - {"LLFF"}))
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_an_export_saved_on_windows_is_the_same(folder, app, encoding):
    file = WRITERS[app](folder)
    file.write_text(file.read_text(), encoding, newline="\r\n")
    assert_same_cameras(load(folder))


@pytest.mark.parametrize("app", WRITERS)
def test_a_damaged_export_is_read_or_refused_in_words(folder, app):
    file = WRITERS[app](folder)
    whole = file.read_bytes()

    @given(st.integers(0, len(whole) - 1), st.sampled_from([b"", b"0", b"-", b"e99", b'"', b"]", b"\xff", None]))
    def check(place, change):
        file.write_bytes(whole[:place] if change is None else whole[:place] + change + whole[place + 1 :])
        try:
            views = load(folder).views
        except SplatTrainError as error:
            assert folder.name in str(error)
        else:
            assert all(np.isfinite(view.camera.rotation).all() for view in views)

    check()


@pytest.mark.parametrize("app", ["OpenSfM", "OpenMVG", "Meshroom", "Metashape", "RealityScan"])
def test_distortion_and_the_principal_point_are_as_opencv_projects(folder, app):
    lens = exports.Intrinsics(cx=25.0, cy=16.5, k=(-0.1, 0.03, 0.01), p=(0.004, -0.009))
    WRITERS[app](folder, lens)
    rays = np.random.default_rng(0).uniform((-0.4, -0.3, 1), (0.4, 0.3, 1), (20, 3))
    matrix = np.array([[lens.f, 0, lens.cx], [0, lens.f, lens.cy], [0, 0, 1]])
    right, _ = cv2.projectPoints(rays, np.zeros(3), np.zeros(3), matrix, np.array([*lens.k[:2], *lens.p, lens.k[2]]))
    np.testing.assert_allclose(np.transpose(load(folder).posed_photos[0].lens.project(*rays.T)), right[:, 0], atol=1e-6)


@pytest.mark.parametrize("app", ["OpenSfM", "OpenMVG", "Meshroom"])
def test_points_come_with_the_cameras(folder, app):
    WRITERS[app](folder)
    np.testing.assert_array_equal(load(folder).points.positions, exports.POINTS)


def test_metashape_cameras_that_are_not_aligned_are_named(folder):
    file = exports.metashape(folder)
    text = file.read_text()
    file.write_text(text.replace("</cameras>", '<camera id="99" sensor_id="0" label="blurred"/></cameras>'))
    assert load(folder).warnings == ["Metashape gives no pose for 1 photos: blurred"]
    file.write_text(text.replace("transform>", "other>"))
    refused(folder, "cameras.xml", "none of its 10 photos", "Align")


def test_a_realityscan_camera_without_angles_looks_down_with_north_at_the_top(folder):
    rows = [f"{name},{index},0,9,{90 * index},0,0,36" for index, name in enumerate(NAMES)]
    (folder / "a.csv").write_text("\n".join(["#name,x,y,alt,yaw,pitch,roll,f_35mm", *rows]))
    north_at_top, east_at_top, *_ = (view.camera.rotation for view in load(folder).views)
    np.testing.assert_allclose(north_at_top, np.diag([1, -1, -1]), atol=1e-9)
    np.testing.assert_allclose(-east_at_top[1], [1, 0, 0], atol=1e-9)


def test_llff_needs_a_photo_for_each_row(folder):
    exports.llff(folder)
    (folder / "images" / NAMES[3]).unlink()
    refused(folder, "poses_bounds.npy", "10 poses", "9 photos")


def depth_of(scene):
    view = scene.views[0]
    return read_depth_map(view.source.depth, view).values


def test_record3d_depth_is_read(folder):
    exports.record3d(folder)
    depth = np.linspace(1, 2, 12 * 9, dtype=np.float16).reshape(9, 12)
    (folder / "depth").mkdir()
    OpenEXR.File({}, {"R": depth}).write(str(folder / "depth/0.exr"))
    np.testing.assert_array_equal(depth_of(load(folder)), depth)


@pytest.mark.parametrize(
    ("app", "depth", "confidence"),
    [
        ("3D Scanner App", "depth_00000.png", "conf_00000.png"),
        ("Polycam", "keyframes/depth/100.png", "keyframes/confidence/100.png"),
    ],
)
def test_depth_without_confidence_is_dropped(folder, app, depth, confidence):
    WRITERS[app](folder)
    is_sure = np.random.default_rng(0).random((9, 12)) > 0.5
    save(folder / depth, np.full((9, 12), 1500, np.uint16))
    save(folder / confidence, 2 * is_sure.astype(np.uint8))
    np.testing.assert_array_equal(depth_of(load(folder)), np.where(is_sure, 1500, np.nan))


def test_the_black_rim_of_a_corrected_polycam_photo_is_ignored(folder):
    exports.polycam(folder)
    save(folder / "keyframes/corrected_images/100.jpg", np.zeros((HEIGHT * 10, WIDTH * 10, 3), np.uint8))
    assert photo(load(folder)).kept == (HEIGHT * 10 - 10) * (WIDTH * 10 - 10)


def test_one_damaged_frame_costs_only_its_photo(folder):
    exports.scanner_app(folder)
    (folder / "frame_00003.json").write_text('{"cameraPoseARFrame": [')
    assert len((scene := load(folder)).views) == len(CAMERAS) - 1 and "frame_00003.json" in scene.warnings[0]


@pytest.mark.parametrize(
    ("name", "text", "says"),
    [
        ("a.psx", "", "a Metashape project"),
        ("a.rsproj", "", "a RealityScan project"),
        ("sfm_data.bin", "", "OpenMVG"),
        ("a.xmp", "<x xcr:Version='3'/>", "RealityScan's XMP"),
        ("a.xmp", "<x crs:Exposure='1'/>", "has no camera poses"),
        ("flight.csv", "time,latitude,longitude", "has no camera poses"),
        ("notes.xml", "<notes/>", "has no camera poses"),
    ],
)
def test_what_is_not_read_is_named_truly(folder, name, text, says):
    (folder / name).write_text(text)
    refused(folder, says)


@pytest.mark.skipif(sys.platform == "win32", reason="there, to terminate a process is to kill it")
def test_a_zip_trains_and_leaves_nothing_behind(tiny, tmp_path, monkeypatch):
    archive = shutil.make_archive(tmp_path / "a", "zip", tiny)
    (temporary := tmp_path / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary))
    succeed("train", archive, "-n", 2, "-o", tmp_path / "out/splat.ply")
    assert "Photos: 10" in succeed("inspect", archive)
    with start("train", archive, "-o", tmp_path / "stopped/splat.ply") as run:
        read_until(run, "Model:")
        assert list(temporary.glob("splattrain-*"))
        run.terminate()
        run.communicate()
    assert not list(temporary.glob("splattrain-*"))


def test_a_zip_from_windows_or_macos_is_the_same(scene, tmp_path):
    edit(scene, "images", lambda text: text.replace("0001", "ÿ001").replace("0002", "é002"))
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("README.txt", "")
        archive.writestr("__MACOSX/scan/images/._0001.png", "")
        for path in filter(lambda each: each.is_file(), scene.rglob("*")):
            name = f"scan/{path.relative_to(scene)}".replace("/", "\\")
            archive.writestr(name.replace("0001", "@@001").replace("0002", "é002"), path.read_bytes())
    unmarked = (tmp_path / "a.zip").read_bytes().replace(b"@@001", "ÿ001".encode())
    (tmp_path / "a.zip").write_bytes(unmarked)
    np.testing.assert_array_equal(pixels(load(tmp_path / "a.zip"), -1), picture(scene / "images/0001.png"))
    assert len(load(tmp_path / "a.zip").views) == len(CAMERAS)


def test_a_bad_zip_is_refused_and_writes_nothing_outside(tmp_path):
    (path := tmp_path / "a.zip").write_text("no zip")
    refused(path, "Cannot unpack", "a.zip")
    with zipfile.ZipFile(path := tmp_path / "b.zip", "w") as archive:
        archive.writestr(f"../../../../..{tmp_path}/escaped.txt", "")
    refused(path, "b.zip", "not a scene")
    assert not (tmp_path / "escaped.txt").exists()
    with zipfile.ZipFile(path := tmp_path / "c.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("zeros", bytes(2**28 + 1))
    refused(path, "c.zip", "far past")


@pytest.mark.parametrize("prefix", ["C:\\Users\\me\\scan\\", "/home/me/scan/", "\\\\nas\\scans\\a\\", "../../scan/"])
@pytest.mark.parametrize(("place", "images"), [(".", None), ("images", None), ("scan", None), ("other", "other")])
def test_paths_from_another_machine_are_found_by_their_ends(scene, prefix, place, images):
    write_transforms(scene, transforms_document(prefix.replace("\\a\\", "\\scan\\")))
    for name in NAMES:
        move(scene / "images" / name, scene / place / name)
    assert_same_cameras(load(scene, images=images))


def test_two_paths_with_one_end_never_share_a_photo(scene):
    document = transforms_document("C:/left/")
    document["frames"][1]["file_path"] = f"C:/right/{NAMES[0]}"
    assert_same_cameras(load(write_transforms(scene, document)), CAMERAS[2:])


def test_a_camera_at_a_networks_rounded_size_is_stretched_to_its_photo(scene):
    for name in NAMES:
        save(scene / "images" / name, np.zeros((900, 1200, 3), np.uint8))
    edit(scene, "cameras", lambda _: "1 PINHOLE 518 392 518 392 259 196")
    camera = (loaded := load(scene)).views[0].camera
    assert (camera.fx, camera.fy, camera.cx, camera.cy) == pytest.approx((1200, 900, 600, 450))
    assert any("rounded size" in note for note in loaded.report.notes)
    edit(scene, "cameras", lambda _: "1 PINHOLE 518 364 518 392 259 196")
    refused(scene, "cropped")


def test_poses_in_opencv_axes_are_warned_of(scene):
    document = transforms_document()
    assert not load(write_transforms(scene, document)).warnings
    for frame in document["frames"]:
        frame["transform_matrix"] = (np.array(frame["transform_matrix"]) * [1, -1, -1, 1]).tolist()
    assert "OpenCV's axes" in load(write_transforms(scene, document)).warnings[0]
