"""What a release promises: the wheel works anywhere, stored files open, and the docs' examples run."""

import inspect
import re
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from plyfile import PlyData

import splattrain
from splattrain import Config
from splattrain.formats.record import read_record
from splattrain.provenance import open_splat
from splattrain.scene.synthetic import write_demo_scene
from splattrain.training import checkpoint
from tests.support.runs import PROGRAM, succeed, train
from tests.support.scenes import CAMERAS, NAMES

ROOT = Path(__file__).parents[1]
FIXTURES = ROOT / "tests/fixtures"
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_wheel_runs_outside_the_checkout(tiny, tmp_path):
    succeed("-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, program=[sys.executable], cwd=ROOT)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
        assert {"splattrain/py.typed", "splattrain/configs/fast.toml"} <= set(wheel.namelist())
    outside = {"cwd": tmp_path, "env": {"PYTHONPATH": str(tmp_path / "site")}}
    code = "import splattrain as s; print(s.__file__, s.Config.load('classic').recipe.strategy)"
    assert (
        succeed("-c", code, program=[sys.executable], **outside) == f"{tmp_path}/site/splattrain/__init__.py classic\n"
    )
    assert "Wrote splat.ply" in succeed("train", tiny, "-n", 10, "--config", "fast", **outside)


def test_a_version_1_splat_opens_whole():
    splat, vertex = splattrain.load_splat(FIXTURES / "splat-v1.ply"), PlyData.read(FIXTURES / "splat-v1.ply")["vertex"]
    assert (len(splat), splat.sh_degree, splat.offset.tolist()) == (16, 1, [500000.0, 4000000.5, -12.25])
    np.testing.assert_array_equal(splat.sh[:, 3, 2], vertex["f_rest_8"])


def test_a_version_2_checkpoint_resumes(tiny):
    recipe = splattrain.checkpoint_config(path := FIXTURES / "checkpoint-v2.ckpt").recipe
    assert (recipe.view_order, recipe.rms_weight, recipe.mean_rate_by_size) == ("spread", 0.5, 0.25)
    assert (recipe.opacity_noise, recipe.opacity_noise_views) == (0.75, 3)
    np.testing.assert_array_equal(train(tiny, resume=path, num_iters=20)[0].gaussians.table, np.load(path)["values"])
    assert train(tiny, resume=path)[0].step == 40


def test_a_version_1_checkpoint_resumes(tiny):
    config = splattrain.checkpoint_config(FIXTURES / "checkpoint-v1.ckpt")
    assert (config.recipe.view_order, config.recipe.rms_weight, config.recipe.mean_rate_by_size) == ("shuffled", 0, 0)
    assert config.recipe.opacity_noise == 0
    assert (config.num_iters, config.max_gaussians, config.sh_degree, config.seed, config.eval) == (40, 16, 1, 7, True)
    stored = train(tiny, resume=FIXTURES / "checkpoint-v1.ckpt", num_iters=20)[0].gaussians
    np.testing.assert_array_equal(stored.table, splattrain.load_splat(FIXTURES / "splat-v1.ply").table)
    assert train(tiny, resume=FIXTURES / "checkpoint-v1.ckpt")[0].step == 40


def test_a_version_3_checkpoint_resumes_with_its_curves(tiny, tmp_path):
    stored = checkpoint.read_header(FIXTURES / "checkpoint-v3.ckpt")
    assert (stored.step, stored.config.max_size, stored.config.eval_every) == (20, 40, 10)
    train(tiny, tmp_path / "a.ply", resume=FIXTURES / "checkpoint-v3.ckpt")
    run = read_record(tmp_path / "a.ply.json").run
    assert (run.id, run.sizes.width) == (stored.run_id, 40)
    assert [step for step, _ in run.loss] == [point.step for point in run.held_out] == [10, 20, 30, 40]


def test_a_version_1_record_opens_whole():
    opened = open_splat(FIXTURES / "record-v1/splat.ply", pytest.fail)
    assert [name for name, _ in opened.splat.cameras] == NAMES
    np.testing.assert_allclose(opened.splat.cameras[3].camera.position, CAMERAS[3].position, atol=1e-7)
    assert (opened.training.config.max_size, opened.run.step, len(opened.run.trained_on)) == (40, 20, 8)


def test_a_version_1_config_opens_whole():
    config = Config.load(FIXTURES / "config-v1.toml")
    assert (config.num_iters, config.background, config.masks, config.optimizer) == (
        1234,
        (1, 1, 1),
        Path("my masks"),
        "dense",
    )
    assert (config.recipe.coarse_to_fine, config.recipe.betas) == (((0.5, 2),), (0.9, 0.999))


def test_the_public_api_is_documented():
    page = (ROOT / "docs/api.md").read_text()
    assert [name for name in splattrain.__all__ if f"`{name}" not in page] == []
    assert all(
        inspect.getmodule(getattr(splattrain, name)).__name__.startswith("splattrain") for name in splattrain.__all__
    )


def test_every_flag_is_documented():
    pages = "".join(page.read_text() for page in PAGES)
    for command in ("train", "prepare", "render"):
        flags = set(re.findall(r"(?<![\w-])--[a-z][a-z-]+(?![\w])", succeed(command, "--help", program=PROGRAM))) - {
            "--help"
        }
        assert len(flags) > 2 and [flag for flag in flags if flag not in pages] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_python_examples_run(tmp_path):
    write_demo_scene(tmp_path / "demo/scene", 10, 48, 36)
    examples = [code for page in PAGES for code in re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)]
    assert len(examples) >= 3
    assert "dB" in succeed("-c", "\n".join(examples), program=[sys.executable], cwd=tmp_path)
    assert (tmp_path / "view.png").exists()


def test_the_toml_examples_load(tmp_path):
    examples = [text for page in PAGES for text in re.findall(r"```toml\n(.*?)```", page.read_text(), re.DOTALL)]
    assert examples
    for text in examples:
        (tmp_path / "a.toml").write_text(text)
        assert Config.load(tmp_path / "a.toml") != Config()


def test_the_gpu_benchmark_runs_over_the_stand_ins():
    log = succeed(ROOT / "scripts/benchmark_gpu.py", "--stand-ins", program=[sys.executable])
    assert len(re.findall(r" ms \(render .* Adam [\d.]+\)", log)) == 4 and log.count("over plain") == 3
