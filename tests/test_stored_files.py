"""Each version of each stored format opens whole. The fixtures never change."""

from pathlib import Path

import numpy as np
import pytest
from plyfile import PlyData

import splattrain
from splattrain import Config
from splattrain.editing.aligning import in_scene
from splattrain.geometry.presentation import Viewpoint
from splattrain.storage.open import open_splat
from splattrain.storage.record import read_record
from splattrain.training.output import checkpoint
from tests.support.runs import train
from tests.support.scenes import CAMERAS, NAMES

FIXTURES = Path(__file__).parent / "fixtures"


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


def test_a_version_4_checkpoint_resumes_with_its_terms(tiny, tmp_path):
    path = FIXTURES / "checkpoint-v4.ckpt"
    stored = checkpoint.read_header(path, pytest.fail)
    assert (stored.step, stored.config.max_size, stored.config.exposure) == (20, 40, True)
    train(tiny, tmp_path / "a.ply", resume=path, num_iters=20)
    with np.load(path) as before, np.load(tmp_path / "a.ckpt") as after:
        assert any(name.startswith("terms/exposure/") for name in before)
        for name in set(before) - {"run.json", "first", "second"}:
            np.testing.assert_array_equal(after[name], before[name])
        second_moments = before["second"]
        second_moments[:, 14:] = second_moments[:, 14:].reshape(len(second_moments), -1, 3).mean(2).repeat(3, axis=1)
        np.testing.assert_allclose(after["first"], before["first"], rtol=2**-8)  # as bfloat16
        np.testing.assert_allclose(after["second"], second_moments, rtol=2**-8)
    assert train(tiny, resume=path)[0].step == 40


def test_a_version_4_record_opens_whole():
    earth = open_splat(FIXTURES / "record-v4/surveyed.ply", pytest.fail).splat.world.earth
    assert (earth.latitude, earth.longitude, earth.altitude, earth.crs) == (30.25, -97.75, 150, "EPSG:2277+6360")


def test_a_version_3_record_opens_whole():
    presentation = open_splat(FIXTURES / "record-v3/shown.ply", pytest.fail).splat.presentation
    assert (presentation.title, presentation.background, presentation.free_camera) == ("Mühle", (1, 0.5, 0), True)
    assert presentation.opening == Viewpoint(position=(0, -1, -6), target=(0, -1, 0), across=0.5, upward=0.25)
    assert [(each.name, each.position) for each in presentation.viewpoints] == [("Gate", (6, -1, 0))]


def test_a_version_2_record_opens_whole(tiny):
    opened = open_splat(FIXTURES / "record-v2/out/placed.spz", pytest.fail)
    assert [name for name, _ in opened.splat.cameras] == NAMES
    assert (opened.run.scene, opened.config.images) == (
        str(FIXTURES / "record-v2/scene"),
        FIXTURES / "record-v2/scene/images",
    )
    assert (opened.config.max_size, opened.run.step, opened.run.device.rasterizer) == (40, 20, "Numba")
    assert opened.splat.world.earth.latitude == pytest.approx(-33.87, abs=0.001)
    placed = in_scene(opened.splat, splattrain.load_scene(tiny), "placed.spz")
    np.testing.assert_allclose(placed.cameras[3].camera.position, CAMERAS[3].position, atol=1e-7)


def test_a_version_1_record_opens_whole():
    opened = open_splat(FIXTURES / "record-v1/splat.ply", pytest.fail)
    assert [name for name, _ in opened.splat.cameras] == NAMES
    np.testing.assert_allclose(opened.splat.cameras[3].camera.position, CAMERAS[3].position, atol=1e-7)
    assert (opened.config.max_size, opened.run.step, len(opened.run.trained_on)) == (40, 20, 8)


def test_a_version_1_config_opens_whole():
    config = Config.load(FIXTURES / "config-v1.toml")
    assert (config.num_iters, config.background, config.masks, config.optimizer) == (
        1234,
        (1, 1, 1),
        Path("my masks"),
        "dense",
    )
    assert (config.recipe.coarse_to_fine, config.recipe.betas) == (((0.5, 2),), (0.9, 0.999))
