"""With every term on: a run resumes exactly, and the flags reach the run."""

import numpy as np
import pytest

import splattrain
from tests.support import shaky, street
from tests.support.runs import stopped_at, succeed, train

pytestmark = pytest.mark.slow

SETTINGS = street.EVERY_TERM | {"num_iters": 120, "max_gaussians": 1500}


def test_a_run_resumes_exactly(tmp_path):
    scene = shaky.write_scene_for_every_term(tmp_path)
    whole, _ = train(scene, tmp_path / "whole/a.ply", **SETTINGS)
    stopped_at(70, scene, tmp_path / "halves/a.ply", **SETTINGS)
    stored = np.load(tmp_path / "halves/a.ckpt")
    assert all(stored[f"terms/motion/{name}"].any() for name in ("readouts", "blurs", "fits/pending"))
    resumed, _ = train(scene, tmp_path / "halves/a.ply", resume=tmp_path / "halves/a.ckpt")
    np.testing.assert_array_equal(resumed.gaussians.table, whole.gaussians.table)
    assert (tmp_path / "halves/cameras.json").read_text() == (tmp_path / "whole/cameras.json").read_text()


@pytest.mark.parametrize(
    ("flags", "settings"),
    [
        ("--refine-poses --camera-motion --ignore-passers-by --antialias --no-depths", (True,) * 7),
        ("--no-sky --no-exposure --no-refine-poses --no-camera-motion", (False,) * 7),
    ],
)
def test_the_flags(tiny, tmp_path, flags, settings):
    log = succeed("train", tiny, "-n", 2, "--eval", *flags.split(), cwd=tmp_path)
    assert "Those are raw scores. With each render's colours fitted" in log
    config = splattrain.checkpoint_config(tmp_path / "splat.ckpt")
    names = ("sky", "exposure", "refine_poses", "camera_motion", "ignore_passers_by", "antialias", "no_depths")
    assert tuple(getattr(config, name) for name in names) == settings
