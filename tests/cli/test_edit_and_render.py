"""`edit`, `inspect FILE`, and what `render` makes besides colour."""

import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import av
import numpy as np
import pytest

from splattrain import Gaussians, load_splat
from splattrain.formats.keyframes import encode_keyframes
from splattrain.geometry.splat import Splat
from splattrain.geometry.world import LEVEL_UP, Georeference, World
from splattrain.storage.open import open_splat
from tests.support import street
from tests.support.house import TILT, blobs, degrees_off_level, house, is_sky, pictures, psnr, tilted_house
from tests.support.in_process import fail, succeed
from tests.support.scenes import picture
from tests.support.storage import write_splat

pytestmark = pytest.mark.slow

RELEASED_RUN = Path(__file__).parents[1] / "fixtures/0.1.0/run"


def test_a_tilted_house_becomes_a_level_cropped_file_that_keeps_its_cameras(tmp_path):
    write_splat(tilted_house(), source := tmp_path / "a.ply")
    tilt = re.search(r"Frame: ([\d.]+)° from level, by its cameras", succeed("inspect", source))[1]
    assert float(tilt) == pytest.approx(degrees_off_level(tilted_house().plain_cameras), abs=0.5)
    log = succeed("edit", source, target := tmp_path / "b.ply", "--level", "--clean", "--no-sky", "--crop", "subject")
    assert all(word in log for word in ("Levelling", "Cleaning", "sky", "Cropping", "Wrote"))
    edited = open_splat(target, pytest.fail).splat
    assert degrees_off_level(edited.plain_cameras) < 0.5

    report = succeed("inspect", target)
    assert all(text in report for text in (f"Gaussians: {len(edited.gaussians)},", "Frame: level", "Antialiased: no"))
    bounds = re.search(r"Bounds: (\S+)", report)[1]
    assert "removed 0 of" in succeed("edit", target, tmp_path / "c.ply", "--crop", bounds, "--move", "-1,0,0")


def test_a_moved_splat_scores_and_renders_as_before_with_its_scene(tiny, tmp_path):
    shutil.copy(RELEASED_RUN / "splat.ply", tmp_path / "a.ply")
    succeed("edit", "a.ply", "b.ply", "--rotate", "30,-60,100", "--scale", 7, "--move", "1,2,3", cwd=tmp_path)
    for name in "ab":
        succeed("eval", tiny, f"{name}.ply", "-o", name, cwd=tmp_path)
        succeed("render", f"{name}.ply", "--scene", tiny, "-o", f"{name}.png", cwd=tmp_path)
    before, after = (json.loads((tmp_path / name / "scores.json").read_text())["psnr"] for name in "ab")
    assert after == pytest.approx(before, abs=0.01)
    assert psnr(picture(tmp_path / "a.png"), picture(tmp_path / "b.png")) > 50


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("edit a.ply b.ply", ["No edit", "--level"]),
        ("edit a.ply a.ply --level", ["is an input"]),
        ("edit a.ply b.obj --level", ["b.obj", ".html"]),
        ("edit a.ply b.ply --crop box:1,2,3", ["--crop", "two corners"]),
        ("edit a.ply b.ply --rotate x", ["--rotate", "three numbers"]),
        ("render a.ply --map --orbit", ["only one"]),
        ("render a.ply --map -o b.gif", ["b.gif", ".png"]),
        ("render a.ply --path a.ply", ["a.ply", "keyframes"]),
    ],
)
def test_refusals(tmp_path, arguments, words):
    original = shutil.copy(RELEASED_RUN / "splat.ply", tmp_path / "a.ply")
    fail(*arguments.split(), says=words, cwd=tmp_path)
    assert original.read_bytes() == (RELEASED_RUN / "splat.ply").read_bytes()
    assert not list(tmp_path.glob("b.*"))


def test_depth_and_alpha_agree_with_the_ray_tracer(tmp_path):
    splat = house()
    write_splat(
        replace(splat, gaussians=Gaussians(splat.gaussians.table[~is_sky(splat.gaussians)])), tmp_path / "a.ply"
    )
    succeed("render", "a.ply", "-o", "a.jpg", "--depth", "--alpha", cwd=tmp_path)
    truth = street.depth_map(splat.plain_cameras[0])
    depth = picture(tmp_path / "a.depth.tif")
    assert np.mean(np.isfinite(depth) == np.isfinite(truth)) > 0.9
    assert np.mean((picture(tmp_path / "a.alpha.png") > 127) == np.isfinite(truth)) > 0.9
    assert np.nanmedian(np.abs(depth / truth - 1)[np.isfinite(truth)]) < 0.02
    assert not picture(tmp_path / "a.depth.png")[np.isnan(depth)].any()


def test_a_map_puts_markers_of_any_height_where_they_are(tmp_path):
    markers = np.array([[-5.0, -6, 4], [6, -1, -2]])  # east, down and north
    lawn = house().gaussians.table[~is_sky(house().gaussians)]
    coloured = blobs(np.repeat(markers, 5, 0), np.repeat([[2, -1, 2], [-1, 2, 2]], 5, 0), np.full(10, 0.1))
    world = World(LEVEL_UP, Georeference(48.5, 9.25, 100))
    write_splat(Splat(Gaussians(np.concatenate([lawn, coloured.table]), world=world)), tmp_path / "a.ply")
    succeed("edit", "a.ply", "b.ply", "--rotate", "10,50,0", "--scale", 3, cwd=tmp_path)
    assert " m, and north is up" in succeed("render", "b.ply", "--map", "--depth", "--width", 300, cwd=tmp_path)

    pixels = picture(tmp_path / "map.png")
    step_east, _, _, step_north, left, top = np.loadtxt(tmp_path / "map.pgw")
    for (east, down, north), colour in zip(markers, ([255, 0, 255], [0, 255, 255]), strict=True):
        row, column = np.argwhere((pixels[..., :3] == colour).all(2)).mean(0)
        assert (left + column * step_east, top + row * step_north) == pytest.approx((east, north), abs=step_east / 3)
        assert picture(tmp_path / "map.height.tif")[round(row), round(column)] == pytest.approx(100 - down, abs=0.05)
    assert pixels.shape[1:] == (300, 4) and pixels[0, 0, 3] == 0
    assert '"latitude_of_origin",48.5]' in (tmp_path / "map.prj").read_text()


def test_keyframes_suit_a_splat_that_was_edited_afterwards(tmp_path):
    splat = tilted_house()
    write_splat(splat, tmp_path / "a.ply")
    keys = splat.plain_cameras[::4]
    (tmp_path / "keys.json").write_bytes(encode_keyframes(keys, splat))
    succeed("edit", "a.ply", "b.ply", "--level", "--scale", 1 / TILT.scale, cwd=tmp_path)
    succeed("render", "b.ply", "--path", "keys.json", "-o", "b.mp4", "--seconds", 1, "--depth", "--alpha", cwd=tmp_path)
    videos = {}
    for name in ("b.mp4", "b.depth.mp4", "b.alpha.mp4"):
        with av.open(tmp_path / name) as video:
            videos[name] = np.array([frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)])
    assert [len(frames) for frames in videos.values()] == [30] * 3
    assert psnr(videos["b.mp4"][[0, -1]], pictures(load_splat(tmp_path / "a.ply"), [keys[0], keys[-1]])) > 27
