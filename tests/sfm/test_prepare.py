"""From photos and videos to scenes."""

import os
import re
import resource
import shutil
import signal
import sys
import time
from pathlib import PureWindowsPath

import numpy as np
import psutil
import pytest
from PIL import Image
from scipy.spatial import procrustes

from splattrain import SplatTrainError
from splattrain.scene import synthetic
from splattrain.sfm.child import run_step
from splattrain.sfm.gathered import utf8_name
from tests.support import in_process, room
from tests.support.runs import fail, read_until, start, succeed, succeed_with_warnings
from tests.support.scenes import load, save

pytestmark = pytest.mark.slow

CAMERAS = synthetic.ring_of_cameras(60, 400, 300)[:8]


def speckled(camera):
    """The demo scene with a texture that features can hold on to."""
    v, u = np.mgrid[: camera.height, : camera.width] + 0.5
    _, points, hit = synthetic.trace(camera, u, v)
    return room.speckles(points, 20) * hit[..., None]


def test_photos_become_a_scene_with_the_true_poses(tmp_path):
    turned = Image.Exif()
    turned[0x0112] = 6
    for index, camera in enumerate(CAMERAS):
        picture, options = (np.rot90(speckled(camera)), {"exif": turned}) if index == 3 else (speckled(camera), {})
        save(tmp_path / f"photos/photo {index}.jpg", picture, quality=95, **options)
    (tmp_path / "photos/broken.jpg").write_text("no picture")
    before = {path: path.read_bytes() for path in (tmp_path / "photos").iterdir()}
    log = succeed("prepare", "photos", "-o", "my scene", cwd=tmp_path)
    assert all(
        text in log
        for text in ("Finding features: 8/8", "pairs of photos: 28/28", "Registered 8 of 8 photos", "train 'my scene'")
    )
    assert {path: path.read_bytes() for path in (tmp_path / "photos").iterdir()} == before
    assert sorted(os.listdir(tmp_path / "my scene")) == ["images", "plan.png", "sparse"]
    found = [view.camera for view in load(tmp_path / "my scene").views]
    np.testing.assert_allclose(
        found[-1].rotation @ found[0].rotation.T, CAMERAS[-1].rotation @ CAMERAS[0].rotation.T, atol=0.05
    )
    assert "Levelled the scene" in log and load(tmp_path / "my scene").world.up == (0, -1, 0)
    down_as_seen = [[camera.rotation[:, 1] for camera in cameras] for cameras in (found, CAMERAS)]
    np.testing.assert_allclose(*down_as_seen, atol=np.radians(2))


def test_retries_are_spent_on_the_missing_photos(tmp_path):
    """Two photos are too faint for the first features, and one shows nothing."""
    for index, (position, heading) in enumerate(zip(*room.walk(36), strict=True)):
        contrast = {20: 0.07, 21: 0.07, 35: 0}.get(index, 1)
        pixels = 128 + contrast * (room.pinhole(position, heading, 200, 150) - 128.0)
        save(tmp_path / f"photos/{index}.png", pixels.astype(np.uint8))
    log = succeed_with_warnings("prepare", "photos", "-o", "scene", cwd=tmp_path)
    assert "Registered 33 of 36" in log and "Trying 3 photos again" in log and "Registered 35 of 36" in log
    assert re.findall("will leave them out: (.*)", log) == ["35.png"]
    first, again = dict.fromkeys(re.findall(r"Finding features: \d+/(\d+)", log))
    assert int(again) < int(first) == 36


def test_the_order_of_frames_tells_apart_two_sides_that_look_alike(tmp_path):
    """Once round a room whose opposite walls are the same, so that each frame matches one from the far side."""
    angles = np.linspace(0, 1.8 * np.pi, 44)
    positions = np.stack([1.5 * np.sin(angles), 0.2 * np.sin(4 * angles), -1.5 * np.cos(angles)], 1)
    for index, (position, angle) in enumerate(zip(positions, angles, strict=True)):
        opposite = room.pinhole(position * [-1, 1, -1], np.pi - angle, 200, 150)
        pixels = room.pinhole(position, -angle, 200, 150) // 2 + opposite // 2
        save(tmp_path / f"photos/{index}.png", pixels)
    log = succeed_with_warnings("prepare", "photos", "-o", "scene", cwd=tmp_path)
    assert "path is torn" in log and "Registered 44 of 44" in log and "path jumps" not in log
    found = {view.name: view.camera.position for view in load(tmp_path / "scene").views}
    _, _, squared_error = procrustes(positions, [found[f"{index}.png"] for index in range(len(positions))])
    assert np.sqrt(squared_error) < 0.03


def test_photos_of_nothing_leave_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    for index in range(3):
        save(tmp_path / f"photos/{index}.png", np.zeros((32, 32, 3), np.uint8))
    fail("prepare", "photos", "-o", "scene", cwd=tmp_path, says=["No camera poses", "photos"])
    assert os.listdir(tmp_path) == ["photos"]


def test_refusals(scene, tmp_path):
    (tmp_path / "a.mp4").write_text("no video")
    fail("prepare", scene / "images", "-o", scene / "images/out", says=["inside the input"])
    fail("prepare", scene / "images", "-o", scene, says=["already exists"])
    fail("prepare", tmp_path / "a.mp4", "-o", tmp_path / "out", says=["a.mp4 as a video"])
    assert not (tmp_path / "out").exists()


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("photos")
    for index, camera in enumerate(CAMERAS):
        save(folder / f"{index}.jpg", speckled(camera), quality=95)
    return folder


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_live_run_keeps_its_folder_and_a_killed_one_gives_it_up(photos, tmp_path):
    command = ("prepare", photos, "-o", output := tmp_path / "out")
    with start(*command) as first:
        try:
            read_until(first, "Finding features")
            (worker,) = psutil.Process(first.pid).children()
            worker.suspend()
            held = sorted(os.listdir(output))
            fail(*command, says=["Another splattrain prepare", "out"])
            assert sorted(os.listdir(output)) == held
        finally:
            first.kill()
    worker.resume()
    deadline = time.monotonic() + 60
    while not has_ended(worker) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert has_ended(worker) and not list(output.rglob("model-*")), "the worker went on without its parent"

    (output / "notes.txt").write_text("mine")
    fail(*command, says=["already exists", "notes.txt"])
    assert sorted(os.listdir(output)) == [*held, "notes.txt"]
    (output / "notes.txt").unlink()
    succeed(*command)
    assert sorted(os.listdir(output)) == ["images", "plan.png", "sparse"]


@pytest.fixture(scope="module")
def with_a_blank(photos, tmp_path_factory):
    folder = shutil.copytree(photos, tmp_path_factory.mktemp("blank") / "photos")
    save(folder / "blank.jpg", np.zeros((300, 400, 3), np.uint8))
    return folder


def test_one_missing_photo_is_tried_alone_and_a_failed_retry_keeps_the_model(with_a_blank, tmp_path, monkeypatch):
    steps = []

    def fail_last(step, *arguments, **named):
        steps.append(step)
        if step == "map_incrementally" and named["strength"]:
            raise SplatTrainError("pycolmap ended with status -9")
        return run_step(step, *arguments, **named)

    monkeypatch.setattr("splattrain.sfm.steps.run_step", fail_last)
    log = in_process.succeed("prepare", with_a_blank, "-o", tmp_path / "out")
    assert "Finding features: 1/1" in log and steps.count("map_globally") == 1 and "status -9" in log
    assert len(load(tmp_path / "out").views) == len(CAMERAS)


def test_a_stopped_run_keeps_its_best_model(with_a_blank, tmp_path):
    with start("prepare", with_a_blank, "-o", tmp_path / "out") as run:
        read_until(run, "Trying 1 photo again")
        run.send_signal(signal.SIGINT)
        assert "with 8 of 9 photos" in run.communicate()[0] and run.returncode == 130
    assert sorted(os.listdir(tmp_path / "out")) == ["images", "plan.png", "sparse"]
    assert len((scene := load(tmp_path / "out")).views) == len(CAMERAS) and scene.world.up == (0, -1, 0)


def test_a_folder_that_only_looks_like_a_leftover_is_kept(photos, tmp_path):
    (mine := tmp_path / ".preparing-my_notes").mkdir()
    fail("prepare", photos, "-o", tmp_path, says=["already exists", mine.name])
    assert os.listdir(tmp_path) == [mine.name]


@pytest.mark.parametrize("file_bytes", [pytest.param(1000, id="photos"), pytest.param(200_000, id="database")])
def test_no_room_names_the_output(photos, tmp_path, file_bytes):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (file_bytes, file_bytes))

    says = ["Cannot write out:", "Free some space"]
    fail("prepare", photos, "-o", "out", cwd=tmp_path, preexec_fn=limit_files, says=says)
    assert not os.listdir(tmp_path)


def test_frames_with_a_folder_is_warned_about(tmp_path):
    (tmp_path / "empty").mkdir()
    command = ("prepare", tmp_path / "empty", "-o", tmp_path / "out")
    assert "Warning: --frames" in fail(*command, "--frames", 150, says=["0 usable photos"]).stderr
    assert "--frames" not in fail(*command, says=["0 usable photos"]).stderr


def test_only_names_that_are_not_utf8_are_escaped():
    assert utf8_name(PureWindowsPath(r"cam\x1 é%.jpg")) == r"cam\x1 é%.jpg"
    assert utf8_name(PureWindowsPath(os.fsdecode(b"caf\xe9.jpg"))) == "caf%e9.jpg"


@pytest.mark.parametrize("entry", [None, "", "."])
def test_the_worker_imports_nothing_from_the_working_folder(tmp_path, monkeypatch, entry):
    for module in ("pycolmap", "splattrain", "sitecustomize"):
        (tmp_path / f"{module}.py").write_text("open('imported', 'w')")
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONPATH", raising=False)
    if entry is not None:
        monkeypatch.setenv("PYTHONPATH", entry + os.pathsep + sys.prefix)
    assert run_step("match", tmp_path, database=tmp_path / "a.db", pairs=[], strength=0, threads=1) is None
    assert not (tmp_path / "imported").exists()
