"""An antialiased splat looks right when drawn smaller, and every file says that it is one."""

import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from plyfile import PlyData, PlyElement

import splattrain
from splattrain import Gaussians, load_splat, save_splat
from splattrain.storage.open import open_splat
from tests.support import street
from tests.support.runs import psnr, warnings_in
from tests.support.scenes import load

pytestmark = pytest.mark.slow

SPLAT = Gaussians(np.random.default_rng(0).normal(size=(20, 23)).astype(np.float32), antialiased=True)
MARKED = ["ply", "compressed.ply", "spz", "sog"]


def test_it_looks_right_at_a_quarter_of_the_size(clean, clean_run, cameras, tmp_path):
    result, _ = street.train(clean, tmp_path / "a.ply", antialias=True)
    splat = load_splat(tmp_path / "a.ply")
    scores = splattrain.evaluate(load(clean, eval=True), splat, device="cpu")
    assert [score.psnr for score in scores] == pytest.approx([score.psnr for score in result.scores], abs=0.01)
    assert psnr(result) > psnr(clean_run[0]) - 0.5

    def small_error(splat):
        small = street.render(splat, cameras[0].resized(24, 18))
        return np.mean((small - street.photograph(cameras[0]).reshape(18, 4, 24, 4, 3).mean((1, 3))) ** 2)

    assert small_error(splat) < 0.6 * small_error(clean_run[0].gaussians)
    assert "is antialiased" in warnings_in(street.train(clean, init=tmp_path / "a.ply", num_iters=1)[1])


@pytest.mark.parametrize("antialiased", [False, True])
@pytest.mark.parametrize("ending", [*MARKED, "splat"])
def test_the_mode_survives_each_format(tmp_path, ending, antialiased):
    save_splat(replace(SPLAT, antialiased=antialiased), path := tmp_path / f"a.{ending}")
    assert open_splat(path, pytest.fail).splat.mode.antialiased == antialiased
    if ending in MARKED:
        assert load_splat(path).antialiased == antialiased


@pytest.mark.skipif(not shutil.which("splat-transform"), reason="needs npm install -g @playcanvas/splat-transform")
@pytest.mark.parametrize("ending", MARKED)
def test_splat_transform_reads_our_mark_and_we_read_its(tmp_path, ending):
    save_splat(SPLAT, ours := tmp_path / f"a.{ending}")
    subprocess.run(["splat-transform", "-g", "cpu", ours, theirs := tmp_path / f"b.{ending}"], check=True)
    assert load_splat(theirs).antialiased


@pytest.mark.parametrize(
    ("comment", "antialiased"),
    [
        ("SplatRenderMode: mip", True),
        ("SplatRenderMode: default", False),
        ("antialiased 1", True),
        ("antialiased 0", False),
    ],
)
def test_other_trainers_comments(tmp_path, comment, antialiased):
    save_splat(SPLAT, tmp_path / "a.ply")
    without_comments = PlyElement.describe(PlyData.read(tmp_path / "a.ply")["vertex"].data, "vertex")
    PlyData([without_comments], comments=[comment]).write(tmp_path / "b.ply")
    assert load_splat(tmp_path / "b.ply").antialiased == antialiased
