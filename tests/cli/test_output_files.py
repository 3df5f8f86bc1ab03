"""Each command names the files that it writes, removes its own stale ones, and destroys no others."""

import json
import shutil
import signal
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image, ImageSequence

from splattrain import Saved, SplatTrainError
from splattrain.formats.seal import is_sealed
from splattrain.geometry.splat import selected
from splattrain.geometry.world import LEVEL_UP, Georeference, World
from tests.support.house import house
from tests.support.in_process import fail, succeed
from tests.support.runs import read_until, start, train
from tests.support.scenes import transforms_document, write_transforms
from tests.support.storage import contents, named_as_written, write_splat

pytestmark = pytest.mark.slow

RELEASED_SPLAT = Path(__file__).parents[1] / "fixtures/0.1.0/run/splat.ply"
SHAPEFILES_PROJECTION = b'PROJCS["ETRS89 / UTM zone 32N"]'


@pytest.fixture(scope="module")
def splats(tmp_path_factory):
    folder = tmp_path_factory.mktemp("splats")
    splat = selected(house(), slice(0, None, 4))
    write_splat(splat, folder / "plain.ply")
    write_splat(splat.with_world(World(LEVEL_UP, Georeference(48.5, 9.25, 100))), folder / "site.ply")
    return folder


def render(splat, *flags, cwd):
    return succeed("render", splat, "--width", 32, *flags, cwd=cwd)


def test_a_map_leaves_a_shapefiles_projection_alone(splats, tmp_path):
    (tmp_path / "site.prj").write_bytes(SHAPEFILES_PROJECTION)
    for name in ("site.ply", "plain.ply"):
        log = render(splats / name, "--map", "-o", "site.png", cwd=tmp_path)
        assert named_as_written(log) == set(contents(tmp_path)) - {"site.prj"}
        assert ("site.prj belongs to another program" in log) == (name == "site.ply")
    assert (tmp_path / "site.prj").read_bytes() == SHAPEFILES_PROJECTION


def test_a_new_picture_leaves_none_of_the_earlier_ones_side_files(splats, tmp_path):
    for name, flags, count in [
        ("site.ply", ["--map", "--depth", "--alpha"], 9),
        ("plain.ply", ["--map", "--depth"], 4),
        ("site.ply", ["--map"], 4),
        ("site.ply", ["--depth"], 3),
        ("site.ply", [], 1),
    ]:
        log = render(splats / name, *flags, "-o", "a.png", cwd=tmp_path)
        assert named_as_written(log) == set(contents(tmp_path)) and len(contents(tmp_path)) == count


def test_a_users_picture_is_set_aside_with_the_files_that_place_it(splats, tmp_path):
    Image.new("RGB", (4, 4)).save(tmp_path / "map.png")
    (tmp_path / "map.pgw").write_text("1\n0\n0\n-1\n5\n5\n")
    (tmp_path / "map.png.aux.xml").write_text("<PAMDataset/>")
    theirs = contents(tmp_path)
    (tmp_path / "map.alpha.png").write_text("not in the way")
    render(splats / "plain.ply", "--map", cwd=tmp_path)
    assert contents(tmp_path / "earlier-runs/map-1") == theirs and (tmp_path / "map.alpha.png").exists()


@pytest.mark.parametrize("ending", ["png", "jpg"])
def test_a_world_file_that_the_user_has_corrected_is_set_aside(splats, tmp_path, ending):
    for width in (32, 40):
        render(splats / "site.ply", "--map", "--width", width, "-o", f"a.{ending}", cwd=tmp_path)
    (world_file,) = tmp_path.glob("a.?gw")
    corrected = "\n".join([*world_file.read_text().split()[:4], "1.5", "-2.5\n"])
    world_file.write_text(corrected)
    render(splats / "site.ply", "--map", "-o", f"a.{ending}", cwd=tmp_path)
    assert contents(tmp_path / "earlier-runs") == {f"a-1/{world_file.name}": corrected.encode()}


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.gif", "a.mp4", "a.mov", "a.mkv", "a.webm"])
def test_a_sealed_file_is_sound_and_is_ours_until_it_changes(splats, tmp_path, name):
    render(splats / "plain.ply", "-o", name, "--alpha", "--seconds", 0.1, cwd=tmp_path)
    path = tmp_path / name
    with av.open(path, options={"err_detect": "crccheck+explode"}) as container:
        assert next(container.decode(video=0)).width == 32
    if name == "a.png":
        with Image.open(path) as picture:
            picture.verify()  # every chunk's checksum
    assert all(is_sealed(each) for each in tmp_path.iterdir())
    path.write_bytes(path.read_bytes() + b"\0")
    assert not is_sealed(path)


def test_a_video_removes_its_stale_alpha(splats, tmp_path):
    for flags in (["--alpha"], []):
        log = render(splats / "plain.ply", "-o", "a.mp4", "--seconds", 0.1, *flags, cwd=tmp_path)
        assert named_as_written(log) == set(contents(tmp_path))


@pytest.mark.parametrize("fps", [30, 60])
def test_a_gif_lasts_as_long_as_was_asked(splats, tmp_path, fps):
    render(splats / "plain.ply", "-o", "a.gif", "--seconds", 2, "--fps", fps, cwd=tmp_path)
    with Image.open(tmp_path / "a.gif") as gif:
        delays = [frame.info["duration"] for frame in ImageSequence.Iterator(gif)]
    assert sum(delays) == 2000 and min(delays) >= 20


def test_a_folder_of_stills_holds_one_render(splats, tmp_path):
    render(splats / "plain.ply", "--alpha", cwd=tmp_path)
    first = contents(tmp_path / "renders")
    (tmp_path / "renders/0001_mine.png").write_text("mine")
    log = render(splats / "plain.ply", "--orbit", cwd=tmp_path)
    left = {f"renders/{path.name}" for path in (tmp_path / "renders").iterdir() if path.is_file()}
    assert left == named_as_written(log) | {"renders/0001_mine.png"}
    assert contents(tmp_path / "renders/earlier-runs/stills-1") == first


def test_eval_keeps_a_users_scores_and_removes_its_own_stale_pictures(scene, tmp_path):
    (tmp_path / "eval").mkdir()
    (tmp_path / "eval/scores.json").write_text('{"version": 1, "team": "mine"}')
    succeed("eval", scene, RELEASED_SPLAT, cwd=tmp_path)
    (scene / "images/0009.png").unlink()
    log = succeed("eval", scene, RELEASED_SPLAT, cwd=tmp_path)
    files = contents(tmp_path / "eval")
    assert json.loads(files.pop("earlier-runs/scores-1/scores.json"))["team"] == "mine"
    assert named_as_written(log) == {f"eval/{name}" for name in files} and "0001_0009.png" not in files


@pytest.mark.parametrize(
    "command",
    [
        "render a.ply --scene scene -o scene/images/0001.png",
        "render a.ply -o scene/images/0002.png",
        "edit a.ply scene/points.ply --scene scene --level --overwrite",
        "edit a.ply scene/points.ply --gps scene",
        "export a.ply a.ply --overwrite",
    ],
)
def test_an_output_that_is_an_input_is_refused(scene, tmp_path, command):
    header = "ply\nformat ascii 1.0\nelement vertex 50\n" + "".join(f"property float {axis}\n" for axis in "xyz")
    points = "".join(f"{x} {y} {z}\n" for x, y, z in np.random.default_rng(0).normal(0, 0.3, (50, 3)))
    (scene / "points.ply").write_text(f"{header}end_header\n{points}")
    write_transforms(scene, transforms_document() | {"ply_file_path": "points.ply"})
    train(scene, tmp_path / "a.ply", num_iters=1)
    before = contents(tmp_path)
    fail(*command.split(), says=["is an input of this command"], cwd=tmp_path)
    with pytest.raises(SplatTrainError, match="is an input"):
        train(scene, scene / "points.ply", overwrite=True)
    assert contents(tmp_path) == before


def test_train_names_every_file_and_overwrites_only_its_own(tiny, tmp_path):
    (tmp_path / "splat.ckpt").write_text("another program's model")
    for steps in (10, 5):
        _, events = train(tiny, tmp_path / "splat.ply", num_iters=steps, save_every=5, overwrite=True)
        named = {event.path.name for event in events if isinstance(event, Saved)}
        assert named == set(contents(tmp_path)) - {"earlier-runs/splat-1/splat.ckpt"}
    assert (tmp_path / "earlier-runs/splat-1/splat.ckpt").read_text() == "another program's model"


def test_a_stop_before_the_first_step_leaves_no_photos_of_a_zip(tiny, tmp_path, monkeypatch):
    archive = shutil.make_archive(tmp_path / "scene", "zip", tiny)
    (temporary := tmp_path / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary))
    with start("train", archive, cwd=tmp_path) as process:
        read_until(process, "Using CPU")
        assert list(temporary.rglob("*.png"))
        process.send_signal(signal.SIGTERM)
        process.wait(120)
    assert not list(temporary.rglob("*.png"))
