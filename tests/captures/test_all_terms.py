"""With every term on: a run resumes exactly, no step waits for the device, and the flags reach the run."""

import contextlib
from collections import Counter

import numpy as np
import pytest

import splattrain
from splattrain.backends.flag import Flag, HostCopy
from splattrain.training.loop import Loop
from splattrain.training.terms.registry import TERMS
from splattrain.training.terms.silhouettes import Silhouettes
from tests.support import standins, street
from tests.support.runs import stopped_at, succeed, train
from tests.support.waits import counting

pytestmark = pytest.mark.slow

SETTINGS = street.EVERY_TERM | {"num_iters": 120, "max_gaussians": 1500}


def test_a_run_resumes_exactly(tmp_path):
    scene = street.write_scene_for_every_term(tmp_path)
    whole, _ = train(scene, tmp_path / "whole/a.ply", **SETTINGS)
    stopped_at(50, scene, tmp_path / "halves/a.ply", **SETTINGS)
    resumed, _ = train(scene, tmp_path / "halves/a.ply", resume=tmp_path / "halves/a.ckpt")
    np.testing.assert_array_equal(resumed.gaussians.table, whole.gaussians.table)
    assert (tmp_path / "halves/cameras.json").read_text() == (tmp_path / "whole/cameras.json").read_text()


def test_no_term_waits_for_the_device(gsplat_on_cpu, tmp_path, monkeypatch):
    found = Counter()
    kinds = set()
    plain_step = Loop.train_step

    def watched(loop):
        kinds.update(type(term) for term in loop.state.terms._terms)
        with counting(found) if loop.step else contextlib.nullcontext():  # the first uploads the SSIM window
            plain_step(loop)

    monkeypatch.setattr(Loop, "train_step", watched)
    # These are read a step after they were sent, by when they have arrived.
    monkeypatch.setattr(Flag, "read", standins.kernel(Flag.read))
    monkeypatch.setattr(HostCopy, "read", standins.kernel(HostCopy.read))
    scene = street.write_scene_for_every_term(tmp_path)
    train(scene, backend=standins.backend("torch"), **SETTINGS | {"num_iters": 6, "max_gaussians": 60})
    assert kinds == set(TERMS) - {Silhouettes}  # which only culls, and needs photos with alpha
    assert not found


@pytest.mark.parametrize(
    ("flags", "settings"),
    [
        ("--refine-poses --ignore-passers-by --antialias --no-depths", (True, True, True, True, True, True)),
        ("--no-sky --no-exposure --no-refine-poses", (False, False, False, False, False, False)),
    ],
)
def test_the_flags(tiny, tmp_path, flags, settings):
    log = succeed("train", tiny, "-n", 2, "--eval", *flags.split(), cwd=tmp_path)
    assert "Those are raw scores. With each render's colours fitted" in log
    config = splattrain.checkpoint_config(tmp_path / "splat.ckpt")
    names = ("sky", "exposure", "refine_poses", "ignore_passers_by", "antialias", "no_depths")
    assert tuple(getattr(config, name) for name in names) == settings
