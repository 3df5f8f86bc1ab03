"""A splat keeps its frame through every format and caller, and an export tells nothing private."""

import json
import re
import shutil

import numpy as np
import pytest

import splattrain
from splattrain import SplatTrainError, load_splat, save_splat
from splattrain.geometry.world import Georeference, World
from splattrain.storage.open import open_splat, recorded_scene
from tests.support import gps, street
from tests.support.in_process import fail, succeed
from tests.support.runs import psnr, train
from tests.support.scenes import CAMERAS, edit, load, make_scene, move_scene
from tests.support.storage import contents, named_as_written

pytestmark = pytest.mark.slow

UTM = np.array([512_345.0, 4_567_890, 100])
METRES = 10  # in a unit of the scene
ENDINGS = ["ply", "compressed.ply", "spz", "sog", "splat", "glb"]
STILL = dict.fromkeys(["mean_rate", "mean_rate_end", "scale_rate", "rotation_rate", "opacity_rate", "colour_rate"], 0)
PRIVATE = rb"Jane|scene/|/scene|images\"?/|000\d\.png|latitude|(?<![\d.])51234\d|45678\d\d"
FORMAT_LOSS = 0.3  # dB. A wrong frame costs over 10


@pytest.fixture(scope="module")
def survey(tiny, tmp_path_factory):
    """A folder with a scene in map coordinates whose photos have GPS, its splat, and that splat placed by the GPS."""
    folder = tmp_path_factory.mktemp("Jane Doe")
    scene = shutil.copytree(tiny, folder / "scene")
    move_scene(scene, UTM)
    gps.tag_photos(scene / "images", [METRES * camera.position for camera in CAMERAS])
    settings = {"num_iters": 200, "sh_degree": 0, "eval": True, "images": scene / "images", "val_image": "0001.png"}
    score = psnr(train(scene, folder / "trained.ply", **settings)[0])
    succeed("edit", "trained.ply", "placed.ply", "--gps", "scene", cwd=folder)
    return folder, score


def evaluated(scene, gaussians):
    return np.mean([score.psnr for score in splattrain.evaluate(load(scene, eval=True), gaussians, device="cpu")])


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize("name", ["trained.ply", "placed.ply"])
def test_the_api_keeps_the_frame_through_every_format(survey, tmp_path, name, ending):
    folder, score = survey
    splat = load_splat(folder / name)
    save_splat(splat.select(splat.logit_opacities > -100), tmp_path / f"a.{ending}")
    loaded = load_splat(tmp_path / f"a.{ending}")
    assert loaded.world == splat.world and loaded.offset.tolist() == splat.offset.tolist()
    assert evaluated(folder / "scene", loaded) == pytest.approx(score, abs=FORMAT_LOSS)


@pytest.mark.parametrize(
    ("name", "target", "flags"),
    [
        ("trained.ply", "a.ply", []),
        ("trained.ply", "a.splat", ["--y-up"]),
        ("trained.ply", "a.sog", ["--no-record"]),
        ("placed.ply", "a.spz", ["--y-up"]),
        ("placed.ply", "a.compressed.ply", []),
        ("trained.ply", "a.glb", []),
    ],
)
def test_an_export_tells_nothing_private_and_still_fits_its_scene(survey, tmp_path, name, target, flags):
    folder, score = survey
    log = succeed("export", folder / name, target, *flags, cwd=tmp_path)
    written = contents(tmp_path)
    assert named_as_written(log) == set(written) and "--keep-location" in log
    text = written.get(f"{target}.json", b"") + written[target].partition(b"end_header")[0][:300]
    assert not re.search(PRIVATE, text)
    assert evaluated(folder / "scene", load_splat(tmp_path / target)) == pytest.approx(score, abs=FORMAT_LOSS)


def test_a_site_tells_nothing_private_and_still_fits_its_scene(survey, tmp_path):
    folder, score = survey
    succeed("export", folder / "placed.ply", "site/lod-meta.json", cwd=tmp_path)
    text = b"".join(data for name, data in contents(tmp_path).items() if not name.endswith(".webp"))
    assert not re.search(PRIVATE, text)
    assert evaluated(folder / "scene", load_splat(tmp_path / "site")) == pytest.approx(score, abs=FORMAT_LOSS)


def test_an_export_keeps_what_it_is_asked_to(survey, tmp_path):
    folder, _ = survey
    succeed("export", folder / "placed.ply", "a.spz", "--keep-location", cwd=tmp_path)
    located = open_splat(tmp_path / "a.spz", pytest.fail)
    assert located.splat.world.earth.latitude == pytest.approx(gps.LATITUDE, abs=1e-3)
    assert located.run.scene is None and {name for name, _ in located.splat.cameras} == {"view"}
    assert "the photos' names" in succeed("export", folder / "trained.ply", "b.spz", "--full-record", cwd=tmp_path)
    full = open_splat(tmp_path / "b.spz", pytest.fail)
    assert recorded_scene(full).path == folder / "scene" and np.abs(full.splat.gaussians.offset - UTM).max() < 10


def test_a_prepared_scenes_place_on_earth_stays_out_of_an_export(survey, tmp_path):
    gaussians = load_splat(survey[0] / "placed.ply")
    gaussians.world = World(earth=Georeference(48.5, 9.25, 100))
    save_splat(gaussians, tmp_path / "a.ply")
    succeed("export", "a.ply", "b.ply", cwd=tmp_path)
    assert json.loads((tmp_path / "b.ply.json").read_text())["world"]["earth"] is None


def test_working_records_have_relative_paths_so_a_project_can_move(survey, tmp_path):
    project = shutil.copytree(survey[0], tmp_path / "moved")
    for name in ("trained.ply", "placed.ply"):
        assert b"Jane" not in (project / f"{name}.json").read_bytes()
    succeed("edit", "placed.ply", "below/cut.ply", "--no-sky", cwd=project)
    succeed("export", "trained.ply", "placed.ply", cwd=project)
    for name in ("trained.ply", "below/cut.ply", "earlier-runs/placed-1/placed.ply"):
        scene = recorded_scene(open_splat(project / name, pytest.fail))
        assert scene.views[0].source.path == project / "scene/images/0001.png"


def test_init_and_eval_undo_the_edits(survey, tmp_path):
    folder, score = survey
    started, _ = train(folder / "scene", init=folder / "placed.ply", num_iters=1, eval=True, recipe=STILL)
    assert psnr(started) == pytest.approx(score, abs=FORMAT_LOSS)
    succeed("eval", folder / "scene", folder / "placed.ply", "-o", tmp_path)
    assert json.loads((tmp_path / "scores.json").read_text())["psnr"] == pytest.approx(score, abs=0.01)


def test_an_unknown_setting_in_a_record_does_not_void_the_others(survey, tmp_path):
    shutil.copy(survey[0] / "trained.ply", tmp_path)
    record = json.loads((survey[0] / "trained.ply.json").read_text())
    record["run"]["settings"] |= {"from_the_future": 1, "max_size": 24, "images": None}
    (tmp_path / "trained.ply.json").write_text(json.dumps(record))
    log = succeed("eval", survey[0] / "scene", "trained.ply", cwd=tmp_path)
    assert "Scoring at 24x18" in log and log.count("from_the_future") == 1


@pytest.fixture(scope="module")
def wrong_scene(tmp_path_factory):
    """A street with GPS."""
    folder = tmp_path_factory.mktemp("street")
    cameras = street.walk_around(10, 48)
    street.write_scene(folder, cameras)
    gps.tag_photos(folder / "images", [METRES * camera.position for camera in cameras])
    return folder


@pytest.mark.parametrize(
    "command",
    [
        "edit {splat} b.ply --gps {scene}",
        "edit {splat} b.ply --scene {scene} --clean",
        "render {splat} --scene {scene} -o b.png",
        "eval {scene} {splat}",
    ],
)
def test_another_scene_is_refused(survey, wrong_scene, tmp_path, command):
    arguments = [word.format(splat=survey[0] / "placed.ply", scene=wrong_scene) for word in command.split()]
    fail(*arguments, says=["placed.ply comes from another scene", str(wrong_scene)], cwd=tmp_path)
    assert contents(tmp_path) == {}


def test_the_api_refuses_another_scene(survey, wrong_scene):
    splat = load_splat(survey[0] / "placed.ply")
    with pytest.raises(SplatTrainError, match="another scene"):
        evaluated(wrong_scene, splat)
    with pytest.raises(SplatTrainError, match="another scene"):
        splattrain.edit(splat, gps=wrong_scene)
    with pytest.raises(SplatTrainError, match=r"placed\.ply comes from another scene"):
        train(wrong_scene, init=survey[0] / "placed.ply")


@pytest.fixture(scope="module")
def plain(tiny):
    return train(tiny, num_iters=200)[0].gaussians


def test_other_cameras_of_the_same_place_are_accepted_by_their_photos(plain, tmp_path):
    assert evaluated(make_scene(tmp_path, 7), splattrain.edit(plain, rotate=(10, 70, 0))[0]) > 22


def test_a_few_of_its_own_photos_are_accepted(plain, scene):
    edit(scene, "images", lambda text: "\n".join(text.split("\n")[:6]))
    assert evaluated(scene, plain) > 22


def test_the_same_photos_in_another_frame_are_refused_until_the_splat_is_moved_there(plain, scene):
    move_scene(scene, np.array([1.0, 0, 0.5]))
    with pytest.raises(SplatTrainError, match="another scene"):
        evaluated(scene, plain)
    assert evaluated(scene, splattrain.edit(plain, move=(1, 0, 0.5))[0]) > 22
