"""Checkpoints, and the faults that must not lose a run."""

import dataclasses
import errno
import itertools
import os
import re
import tempfile
import zipfile

import numpy as np
import pytest

from splattrain import Progress, Saved, SplatTrainError, load_splat
from splattrain.backends.cpu.backend import cpu_backend
from splattrain.training.output import checkpoint
from tests.support import standins
from tests.support.runs import psnr, stopped_at, train, warnings_in
from tests.support.scenes import make_scene, set_field

pytestmark = pytest.mark.slow


def assert_both_open(folder, step):
    header = checkpoint.read_header(folder / "splat.ckpt")
    assert header.step == step
    tables = {name: rows for name, _, rows in checkpoint.read_tables(folder / "splat.ckpt", header)}
    np.testing.assert_array_equal(load_splat(folder / "splat.ply").table, tables["values"])
    assert not list(folder.glob(".*.part"))


@pytest.mark.parametrize("optimizer", ["visible", "dense"])
def test_a_resumed_run_ends_in_the_same_bytes(tiny, tmp_path, monkeypatch, optimizer):
    monkeypatch.setattr("splattrain.training.schedule._SMALLEST_SIDE", 8)
    settings = {"optimizer": optimizer, "seed": 5, "max_gaussians": None, "eval": True}
    train(tiny, tmp_path / "whole/splat.ply", **settings)
    stopped_at(10, tiny, tmp_path / "splat.ply", **settings)
    stopped_at(30, tiny, tmp_path / "splat.ply", resume=tmp_path / "splat.ckpt")
    train(tiny, tmp_path / "splat.ply", resume=tmp_path / "splat.ckpt")
    for name in ("splat.ply", "splat.ckpt", "cameras.json"):
        assert (tmp_path / name).read_bytes() == (tmp_path / "whole" / name).read_bytes()


def test_numpy_opens_a_checkpoint_without_pickle(tiny, tmp_path):
    result, _ = train(tiny, tmp_path / "splat.ply")
    with np.load(tmp_path / "splat.ckpt", allow_pickle=False) as stored:
        np.testing.assert_array_equal(stored["values"], result.gaussians.table)
        terms = {
            f"terms/exposure/{name}"
            for name in ("bias", "falloffs", "log_gains", "photo_weights", "pulls", "strengths")
        }
        assert set(stored) == {"first", "run.json", "second", "statistics", "steps", "values", *terms}


def test_a_checkpoint_moves_between_back_ends_and_optimizers(tiny, tmp_path, gsplat_on_cpu):
    settings, files = {"max_gaussians": 200, "eval": True}, (tiny, tmp_path / "splat.ply", tmp_path / "splat.ckpt")
    alone = train(tiny, optimizer="dense", **settings)[0]
    stopped_at(10, *files[:2], optimizer="dense", **settings)
    for step, optimizer in ((20, "apex"), (30, "visible"), (40, "torch")):
        backend = dataclasses.replace(standins.backend(optimizer), report_every=10)
        stopped_at(step, *files, backend=backend)
        assert checkpoint.read_header(files[2]).dense_steps == step
    assert psnr(train(*files, optimizer="visible")[0]) == pytest.approx(psnr(alone), abs=0.5)


def test_what_a_checkpoint_cannot_be_resumed_with(scene, tmp_path):
    stopped_at(20, scene, tmp_path / "splat.ply")
    path = tmp_path / "splat.ckpt"
    for says, settings in {
        "held out": {"eval": True},
        "SH degree": {"sh_degree": 1},
        "past -n": {"num_iters": 5},
        "max-gaussians": {"max_gaussians": 9},
    }.items():
        with pytest.raises(SplatTrainError, match=says):
            train(scene, resume=path, **settings)
    with pytest.raises(SplatTrainError, match="--init"):
        train(scene, resume=tmp_path / "splat.ply")
    set_field(scene, "images", 5, "0.5")  # the same names, another pose
    for other in (scene, make_scene(tmp_path / "other", 7)):
        with pytest.raises(SplatTrainError, match=r"splat.ckpt comes from another scene"):
            train(other, resume=path)


def test_a_flipped_bit_and_a_later_version_are_noticed(tiny, tmp_path):
    stopped_at(10, tiny, tmp_path / "splat.ply")
    data = bytearray((path := tmp_path / "splat.ckpt").read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)
    with pytest.raises(SplatTrainError, match="damaged"):
        train(tiny, resume=path)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("run.json", '{"format": "splattrain checkpoint", "version": 99}')
    with pytest.raises(SplatTrainError, match="Upgrade"):
        train(tiny, resume=path)


def test_periodic_files(tiny, tmp_path):
    _, events = train(tiny, tmp_path / "a.ply", save_every=25, checkpoint_every=1e-9)
    saved = [event.path.name for event in events if isinstance(event, Saved)]
    assert [name for name in saved if name.endswith(".ply")] == ["a_25.ply", "a_50.ply", "a.ply"]
    assert saved.count("a.ckpt") > 50


@pytest.fixture
def disk(monkeypatch, tmp_path):
    """While `disk.full`, files under tmp_path/out cannot be completed."""
    plain, folder = os.fsync, tmp_path / "out"

    def fsync(descriptor):
        if fsync.full and list(folder.glob(".*.part")):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        plain(descriptor)

    fsync.full = False
    monkeypatch.setattr(os, "fsync", fsync)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return fsync


def test_a_disk_that_is_full_for_a_while(tiny, tmp_path, disk):
    def fill(event):
        disk.full = event.step < 40 if isinstance(event, Progress) else disk.full

    result, events = train(tiny, tmp_path / "out/splat.ply", on_event=fill, save_every=20)
    assert result.finished and "splat_20.ply: No space left" in warnings_in(events)
    assert_both_open(tmp_path / "out", 60)


def test_a_disk_that_stays_full(tiny, tmp_path, disk):
    out = tmp_path / "out"
    stopped_at(20, tiny, out / "splat.ply")
    disk.full = True
    with pytest.raises(SplatTrainError, match="No space left") as caught:
        train(tiny, out / "splat.ply", resume=out / "splat.ckpt")
    assert_both_open(out, 20)
    rescued = re.search(r"saved in (\S+):", str(caught.value))[1]
    np.testing.assert_array_equal(train(tiny, resume=rescued)[0].gaussians.table, train(tiny)[0].gaussians.table)


def faulty(bad_calls):
    """A back end that renders NaN at the given calls."""
    backend = cpu_backend()
    plain = backend.rasterizer.blender.forward
    calls = itertools.count(1)

    def forward(projected, background, with_depth=False):
        return plain(projected, (np.nan, 0, 0) if next(calls) in bad_calls else background, with_depth)

    backend.rasterizer.blender.forward = forward
    return backend


def test_a_loss_that_is_not_finite_once(tiny):
    result, events = train(tiny, backend=faulty([15]))
    assert result.finished and "Skipped 1 steps" in warnings_in(events)
    assert all(np.isfinite(event.loss) for event in events if isinstance(event, Progress))


def test_a_loss_that_stays_not_finite(tiny, tmp_path):
    with pytest.raises(SplatTrainError, match="not finite"):
        train(tiny, tmp_path / "splat.ply", backend=faulty(range(21, 99)))
    assert_both_open(tmp_path, 30)
