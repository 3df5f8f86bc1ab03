"""Each splat finds its own cameras, in its own frame."""

import json

import numpy as np
import pytest

import splattrain
from splattrain import Gaussians, save_splat
from splattrain.storage.open import open_splat
from tests.support.in_process import succeed
from tests.support.runs import train, warnings_in
from tests.support.scenes import CAMERAS, make_scene, move_scene

UTM = np.array([500_000.0, 4_500_000, 100])


@pytest.fixture(scope="module")
def other(tmp_path_factory):
    """Another scene in the same place, so that its cameras do face the first one's splat."""
    return make_scene(tmp_path_factory.mktemp("other"), 7)


def cameras_of(path, warn=pytest.fail):
    return [camera for _, camera in open_splat(path, warn).splat.cameras]


def first_picture(path):
    splat = open_splat(path, pytest.fail).splat
    return splattrain.Renderer(splat.gaussians, device="cpu").render(splat.cameras[0].camera).astype(float)


def test_two_scenes_in_one_folder(tiny, other, tmp_path):
    train(tiny, tmp_path / "a.ply", save_every=30)
    train(other, tmp_path / "b.ply")
    (tmp_path / "a.ply").rename(tmp_path / "renamed.ply")
    assert [len(cameras_of(tmp_path / name)) for name in ("renamed.ply", "a_30.ply", "b.ply")] == [10, 10, 7]


@pytest.mark.slow
@pytest.mark.parametrize("target", ["up.spz", "a.sog", "elsewhere/a.ply"])
def test_cameras_follow_an_export_that_turns_the_splat(tiny, tmp_path, target):
    train(tiny, tmp_path / "a.ply")
    succeed("export", "a.ply", target, "--y-up", cwd=tmp_path)
    unturned = (tmp_path / target).with_stem("unturned")  # so that the format's own rounding does not count
    succeed("export", "a.ply", unturned, cwd=tmp_path)
    assert np.abs(first_picture(tmp_path / target) - first_picture(unturned)).mean() < 1  # of 255


def test_a_copy_that_another_program_cropped_is_known_but_a_stranger_is_not(tiny, other, tmp_path):
    splat = train(tiny, tmp_path / "a.ply")[0].gaussians
    save_splat(Gaussians(splat.table[splat.means[:, 0] < 0.5]), tmp_path / "cropped.spz")
    save_splat(train(other)[0].gaussians, tmp_path / "stranger.ply")
    warnings = []
    assert len(cameras_of(tmp_path / "cropped.spz")) == 10
    assert cameras_of(tmp_path / "stranger.ply", warnings.append) == [] and "another splat" in warnings[0]


def test_loading_a_splat_that_knows_its_frame_does_not_search_for_its_original(tiny, tmp_path, monkeypatch):
    save_splat(train(tiny, tmp_path / "a.ply", num_iters=5)[0].gaussians, tmp_path / "copy.ply")
    assert len(cameras_of(tmp_path / "copy.ply")) == 10
    monkeypatch.setattr("splattrain.storage.anchors.KDTree", None)
    assert splattrain.load_splat(tmp_path / "copy.ply").world == splattrain.load_splat(tmp_path / "a.ply").world


def test_save_splat_records_the_cameras_that_it_is_given(tiny, tmp_path):
    save_splat(train(tiny, num_iters=1)[0].gaussians, tmp_path / "a.splat", cameras=CAMERAS[:3])
    np.testing.assert_array_equal(cameras_of(tmp_path / "a.splat")[2].rotation, CAMERAS[2].rotation)


def without_record(splat):
    """As a release before records left a run."""
    splat.with_name(f"{splat.name}.json").unlink()
    entries = json.loads(splat.with_name("cameras.json").read_text())
    for entry in entries:
        del entry["near"]
    splat.with_name("cameras.json").write_text(json.dumps(entries))


def test_the_near_plane_of_a_very_small_scene(scene, tmp_path):
    move_scene(scene, 0, 1e-4)
    train(scene, tmp_path / "a.ply")
    right = splattrain.load_scene(scene).views[0].camera.near
    assert cameras_of(tmp_path / "a.ply")[0].near == right < 1e-5
    without_record(tmp_path / "a.ply")
    assert cameras_of(tmp_path / "a.ply")[0].near == pytest.approx(right, rel=0.2)
    assert first_picture(tmp_path / "a.ply").mean() > 40


@pytest.mark.parametrize("same_scene", [False, True])
def test_a_splat_without_a_record_keeps_its_cameras_when_another_run_joins_it(tiny, other, tmp_path, same_scene):
    train(tiny, tmp_path / "old.ply")
    without_record(tmp_path / "old.ply")
    for _ in range(2):
        train(tiny if same_scene else other, tmp_path / "new.ply", seed=1, num_iters=5)
    assert len(cameras_of(tmp_path / "old.ply")) == 10
    assert len(cameras_of(tmp_path / "new.ply")) == (10 if same_scene else 7)


@pytest.mark.parametrize("keep_crs", [False, True])
@pytest.mark.parametrize("name", ["a.ply", "a.spz"])
def test_a_georeference_survives_any_format(scene, tmp_path, name, keep_crs):
    move_scene(scene, UTM)
    events = train(scene, tmp_path / name, keep_crs=keep_crs)[1]
    assert ("cannot record the georeferenced origin" in warnings_in(events)) == (name == "a.spz")
    splat = open_splat(tmp_path / name, pytest.fail).splat
    position = splat.cameras[0].camera.position + splat.gaussians.offset
    np.testing.assert_allclose(position, CAMERAS[0].position + UTM, atol=1e-6, rtol=0)
    assert first_picture(tmp_path / name).mean() > 40
    written = json.loads((tmp_path / "cameras.json").read_text())[0]["position"]
    assert (np.abs(written).max() > 1e6) == (keep_crs and name == "a.ply")


def test_a_damaged_record_is_named_and_the_splat_still_opens(tiny, tmp_path):
    train(tiny, tmp_path / "a.ply", num_iters=5)
    (tmp_path / "a.ply.json").write_text("{")
    warnings = []
    assert len(cameras_of(tmp_path / "a.ply", warnings.append)) == 10 and "a.ply.json is damaged" in warnings[0]
