"""The other commands."""

import json
import re
import sys
from dataclasses import replace

import av
import numpy as np
import pytest

import splattrain
from splattrain import load_splat
from splattrain.backends import selfcheck
from tests.support.runs import fail, psnr, succeed, train
from tests.support.scenes import CAMERAS, picture, save


@pytest.fixture(scope="module")
def trained(tiny, tmp_path_factory):
    path = tmp_path_factory.mktemp("trained") / "splat.ply"
    return path, train(tiny, path, num_iters=200, eval=True)[0]


def test_help_imports_neither_torch_nor_numba():
    code = (
        "import sys, atexit; atexit.register(lambda: print({'torch', 'numba'} & set(sys.modules))); "
        "import splattrain.cli.main as m; m.main()"
    )
    for arguments in (["--help"], ["train", "--help"]):
        log = succeed("-c", code, *arguments, program=[sys.executable])
        assert "Usage: splattrain" in log and log.endswith("set()\n")


def test_the_demo(tmp_path):
    log = succeed("demo", cwd=tmp_path)
    assert float(re.search(r"Held out: PSNR (\S+)", log)[1]) > 31
    assert len(load_splat(tmp_path / "demo/splat.ply")) > 5000
    photo, render = np.hsplit(picture(tmp_path / "demo/comparison.png"), 2)
    np.testing.assert_array_equal(photo, picture(tmp_path / "demo/scene/images/0001.png"))
    assert 0 < np.abs(photo.astype(int) - render).mean() < 4


def test_doctor():
    log = succeed("doctor")
    assert re.search(r"ok +CPU check: the image and every gradient match", log)
    assert all(word in log for word in ("torch", "lane width", "optimizer", "Memory", "Threads", "GPU", "No faults"))


def test_inspect(scene):
    (scene / "images/0002.png").unlink()
    (scene / "images/0003.png").write_bytes((scene / "images/0003.png").read_bytes()[:300])
    save(scene / "masks/0004.png", np.zeros((36, 48), np.uint8))
    log = succeed("inspect", scene, "--max-gaussians", 1_000_000)
    for text in (
        "Photos: 9",
        "48x36",
        "0002.png: missing",
        "0003.png: image file is truncated",
        "0004.png: its mask excludes",
        "Found 1 masks",
    ):
        assert text in log
    assert re.search(r"Memory on the CPU: about 1\.\d GiB", log)


def test_eval(tiny, trained, tmp_path):
    log = succeed("eval", tiny, trained[0], "-o", tmp_path)
    scores = json.loads((tmp_path / "scores.json").read_text())
    assert scores["psnr"] == pytest.approx(psnr(trained[1])) and re.search(rf"mean +{scores['psnr']:.2f}", log)
    photo, render, error = np.hsplit(picture(tmp_path / scores["views"][1]["picture"]), 3)
    np.testing.assert_array_equal(photo, picture(tiny / "images/0009.png"))
    assert -10 * np.log10(np.mean((photo / 255 - render / 255) ** 2)) == pytest.approx(
        scores["views"][1]["psnr"], abs=0.05
    )
    assert error.any()


def test_our_psnr_is_the_judges(tiny, trained, shared, tmp_path):
    log = succeed(
        shared / "tools/judge.py", tiny, trained[0], program=[sys.executable], env={"PYTHONDONTWRITEBYTECODE": "1"}
    )
    assert float(log.split()[-1]) == pytest.approx(psnr(trained[1]), abs=0.03)


def test_render_stills(trained, tmp_path):
    succeed("render", trained[0], "-o", tmp_path, "-w")
    right = splattrain.Renderer(trained[1].gaussians, device="cpu").render(CAMERAS[2], background=(1, 1, 1))
    assert len(list(tmp_path.iterdir())) == 10
    assert np.abs(picture(tmp_path / "0002_0003.png").astype(int) - right).max() <= 1


def test_render_a_video_without_cameras(trained, tmp_path):
    succeed("export", trained[0], tmp_path / "a.sog")
    succeed("render", tmp_path / "a.sog", "-o", tmp_path / "a.mp4", "--seconds", 3, "--fps", 20, "--width", 101)
    with av.open(tmp_path / "a.mp4") as video:
        frames = np.array([frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)], float)
    assert frames.shape == (60, 76, 102, 3) and frames.mean((1, 2, 3)).min() > 15
    assert np.abs(frames[1] - frames[0]).mean() < np.abs(frames[30] - frames[0]).mean()


def test_export_never_overwrites_its_input(trained):
    fail("export", trained[0], trained[0], says=["the input itself"])


@pytest.mark.parametrize(
    ("module", "extra", "arguments"),
    [
        ("viser", "view", "view a.ply"),
        ("viser", "view", "train x --view"),
        ("pycolmap", "sfm", "prepare a -o b"),
        ("gaussforge", "export", "export a.ply a.spz"),
        ("av", "video", "render a.ply -o a.mp4"),
    ],
)
def test_a_missing_extra_is_named(tmp_path, module, extra, arguments):
    code = f"import sys; sys.modules['{module}'] = None; import splattrain.cli.main as m; m.main()"
    fail("-c", code, *arguments.split(), says=[f"pip install '.[{extra}]'"], program=[sys.executable], cwd=tmp_path)


def test_export_y_up_turns_the_whole_appearance(tmp_path):
    (values, camera), turn = selfcheck.fixed_scene(), np.diag([1.0, -1, -1])
    splattrain.save_splat(splat := splattrain.Gaussians(values.numpy()), tmp_path / "a.ply")
    succeed("export", tmp_path / "a.ply", tmp_path / "b.ply", "--y-up")
    moved = replace(camera, rotation=camera.rotation @ turn, position=turn @ camera.position)
    found = splattrain.Renderer(load_splat(tmp_path / "b.ply"), device="cpu").render(moved)
    assert np.abs(found.astype(int) - splattrain.Renderer(splat, device="cpu").render(camera)).max() <= 1
