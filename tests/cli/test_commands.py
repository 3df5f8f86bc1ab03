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
from splattrain.cli.program import COMMANDS
from tests.support import in_process
from tests.support.runs import fail, psnr, run, succeed, train
from tests.support.scenes import CAMERAS, picture, save

pytestmark = pytest.mark.slow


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


def test_help_has_whole_summaries_groups_and_examples():
    overview = " ".join(succeed("--help").split())
    assert all(command.function.__doc__ in overview for command in COMMANDS.values())
    assert re.search(
        r"Photo size:\n  -d, .*\n    splattrain train /data/garden\n", succeed("train", "--help"), re.DOTALL
    )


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


def test_eval_takes_the_size_and_background_of_the_run_even_after_an_export(tiny, tmp_path):
    result, _ = train(tiny, tmp_path / "a.ply", eval=True, downscale_factor=2, background="white")
    in_process.succeed("export", "a.ply", "elsewhere/b.compressed.ply", cwd=tmp_path)
    done = run("eval", tiny, "elsewhere/b.compressed.ply", cwd=tmp_path)
    assert "Scoring at 24x18" in done.stdout and done.stderr == ""
    assert json.loads((tmp_path / "eval/scores.json").read_text())["psnr"] == pytest.approx(psnr(result), abs=0.1)
    told = in_process.succeed("eval", tiny, "a.ply", "-r", 1, cwd=tmp_path)
    assert "Scoring at 48x36" in told and "Taking the run's background from" in told


def test_eval_warns_of_photos_that_were_trained_on(tiny, tmp_path):
    train(tiny, tmp_path / "a.ply")
    train(tiny, tmp_path / "b.ply", init=tmp_path / "a.ply", eval=True)
    for name in ("a.ply", "b.ply"):
        assert f"{name} was trained on 2 of the 2 photos" in run("eval", tiny, name, cwd=tmp_path).stderr


def test_an_interrupted_eval_leaves_the_earlier_result_as_it_was(tiny, trained, tmp_path):
    in_process.succeed("eval", tiny, trained[0], "-o", tmp_path)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    code = "import signal, splattrain.cli.evaluate as e; e._say_score = lambda *_: signal.raise_signal(signal.SIGINT)"
    assert run("eval", tiny, trained[0], "-w", "-o", tmp_path, prelude=code).returncode == 130
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize("name", ["a.avi", "a.webp", "a.m4v"])
def test_render_refuses_an_unknown_ending(trained, tmp_path, name):
    fail("render", trained[0], "-o", name, says=[name, ".mp4", f"{name}/"], cwd=tmp_path)
    assert not list(tmp_path.iterdir())


def test_render_into_a_folder_whose_name_has_a_dot(tiny, trained, tmp_path):
    done = run("render", trained[0], "-o", "run.v2", "--fps", 5, "--scene", tiny, "--images", "images", cwd=tmp_path)
    assert len(list((tmp_path / "run.v2").iterdir())) == 10 and "--fps have no effect" in done.stderr


def test_render_refuses_a_vast_width(trained):
    done = run("render", trained[0], "--width", "9" * 400)
    assert done.returncode == 2 and "Traceback" not in done.stderr


def test_a_failed_allocation_names_a_flag_that_the_command_has(trained, tmp_path):
    code = (
        "import torch, splattrain.rendering.renderer as d; "
        "d.Renderer.layers = lambda *_: torch.empty(2**60, dtype=torch.uint8)"
    )
    fail("render", trained[0], "-o", tmp_path, says=["Out of memory", "--width"], prelude=code)


UNUSABLE_GPU = """
import sys, splattrain.backends.gpu.devices as devices, torch
devices.gpu_count = lambda: 1
devices.describe = lambda index: devices.Gpu("Some Card", "sm_90", 32, 2**33)
torch.cuda.set_device = lambda device: None
sys.modules["gsplat"] = sys.modules["triton"] = None
"""
SMALL_DEMO = """
import functools, splattrain.scene.synthetic as synthetic
synthetic.write_demo_scene = functools.partial(synthetic.write_demo_scene, count=10, width=48, height=36)
"""


@pytest.mark.parametrize("command", ["demo -n 2", "render {splat} -o a.png", "eval {scene} {splat}", "train {scene}"])
def test_a_gpu_that_cannot_train(tiny, trained, tmp_path, command):
    arguments = [word.format(scene=tiny, splat=trained[0]) for word in command.split()]
    done = run(*arguments, prelude=UNUSABLE_GPU + SMALL_DEMO, cwd=tmp_path)
    assert done.stderr.count("gsplat is not installed") == 1 and "pip install" in done.stderr
    if arguments[0] == "train":
        assert done.returncode == 1 and "--device cpu" in done.stderr
    else:
        assert done.returncode == 0 and "Using the CPU" in done.stderr


def test_render_stills(trained, tmp_path):
    in_process.succeed("render", trained[0], "-o", tmp_path, "-w")
    right = splattrain.Renderer(trained[1].gaussians, device="cpu").render(CAMERAS[2], background=(1, 1, 1))
    assert len(list(tmp_path.iterdir())) == 10
    assert np.abs(picture(tmp_path / "0002_0003.png").astype(int) - right).max() <= 1


def test_render_a_video_without_cameras(trained, tmp_path):
    splattrain.save_splat(trained[1].gaussians, tmp_path / "a.sog")
    succeed("render", tmp_path / "a.sog", "-o", tmp_path / "a.mp4", "--seconds", 3, "--fps", 20, "--width", 101)
    with av.open(tmp_path / "a.mp4") as video:
        frames = np.array([frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)], float)
    assert frames.shape == (60, 76, 102, 3) and frames.mean((1, 2, 3)).min() > 15
    assert np.abs(frames[1] - frames[0]).mean() < np.abs(frames[30] - frames[0]).mean()


def test_export_never_overwrites_its_input(trained):
    fail("export", trained[0], trained[0], says=["is an input"])


def test_export_keeps_a_trained_splat_that_it_replaces(tiny, trained, tmp_path):
    train(tiny, tmp_path / "a.ply")
    before = (tmp_path / "a.ply").read_bytes()
    for _ in range(2):
        in_process.succeed("export", trained[0], tmp_path / "a.ply")
    assert [path.read_bytes() for path in tmp_path.glob("earlier-runs/*/a.ply")] == [before]


@pytest.mark.parametrize(
    ("module", "extra", "arguments"),
    [
        ("pycolmap", "sfm", "prepare a -o b"),
        ("av", "video", "render a.ply -o a.mp4"),
    ],
)
def test_a_missing_extra_is_named(tmp_path, module, extra, arguments):
    code = f"import sys; sys.modules['{module}'] = None"
    fail(*arguments.split(), says=[f"pip install '.[{extra}]'"], prelude=code, cwd=tmp_path)


def test_export_y_up_turns_the_whole_appearance(tmp_path):
    (values, camera), turn = selfcheck.fixed_scene(), np.diag([1.0, -1, -1])
    splattrain.save_splat(splat := splattrain.Gaussians(values.numpy()), tmp_path / "a.ply")
    in_process.succeed("export", tmp_path / "a.ply", tmp_path / "b.ply", "--y-up")
    moved = replace(camera, rotation=camera.rotation @ turn, position=turn @ camera.position)
    found = splattrain.Renderer(load_splat(tmp_path / "b.ply"), device="cpu").render(moved)
    assert np.abs(found.astype(int) - splattrain.Renderer(splat, device="cpu").render(camera)).max() <= 1
