"""The commands write the same files for a splat that is larger than memory."""

import shutil
from dataclasses import replace

import numpy as np
import pytest

from splattrain import Gaussians, SplatTrainError, load_splat
from splattrain.geometry.motion import moved
from splattrain.geometry.splat import Splat
from splattrain.geometry.world import Similarity
from splattrain.storage import anchors
from splattrain.support import arrays
from tests.support.in_process import fail, succeed
from tests.support.scenes import load
from tests.support.short_memory import allowance_of
from tests.support.sites import FLIGHT, GROUND, site
from tests.support.storage import contents, write_splat

ALLOWANCE = 1_000_000  # bytes


def with_random_colours(table):
    harmonics = np.random.default_rng(0).normal(0, 0.3, (len(table), 48))
    return np.hstack([table[:, :11], harmonics], dtype=np.float32)


@pytest.fixture(scope="module")
def inputs(tiny, tmp_path_factory):
    """A site with a roof; and for `tiny`, a splat that has been moved since it was trained."""
    folder = tmp_path_factory.mktemp("inputs")
    roof = GROUND._replace(centre=(3, -4, 2), sides=(8, 8), tilt=20)
    write_splat(site(FLIGHT, *(with_random_colours(each.discs(0.6)) for each in (GROUND, roof))), folder / "site.ply")
    succeed("export", "site.ply", "site.spz", cwd=folder)
    succeed("export", "site.ply", "streamed/lod-meta.json", cwd=folder)
    specks = Gaussians(with_random_colours(GROUND._replace(sides=(4, 4)).discs(0.05)))
    specks.means[:] = np.random.default_rng(1).uniform(-1.5, 1.5, specks.means.shape)
    splat = Splat(specks, load(tiny).named_cameras())
    write_splat(moved(splat, Similarity(2, (0.3, 0.2, 0.1), (1, 2, 3))), folder / "moved.ply")
    return folder


@pytest.mark.parametrize(
    "command",
    [
        "export {inputs}/site.ply a.ply --y-up",
        "export {inputs}/site.ply a.spz",
        "export {inputs}/site.ply a.splat",
        "export {inputs}/site.ply a.glb",
        "export {inputs}/site.ply a/lod-meta.json --y-up",
        "export {inputs}/site.ply a/lod-meta.json",
        "export {inputs}/site.spz a.ply",
        "export {inputs}/streamed a.ply",
        "export {inputs}/site.ply a.ply --points",
        "render {inputs}/site.ply --depth --alpha --background white",
        "render {inputs}/site.ply --orbit -o a.png",
        "render {inputs}/site.ply --map --depth --width 200",
        "eval {tiny} {inputs}/moved.ply",
        "inspect {inputs}/site.ply",
    ],
)
def test_the_results_are_those_of_a_splat_that_fits(inputs, tiny, tmp_path, monkeypatch, command):
    words = command.format(inputs=inputs, tiny=tiny).split()
    for name in ("roomy", "short"):
        (tmp_path / name).mkdir()
    roomy = succeed(*words, cwd=tmp_path / "roomy")
    monkeypatch.setattr(arrays, "_ROWS_AT_ONCE", 1000)
    with allowance_of(ALLOWANCE) as scratch_files:
        short = succeed(*words, cwd=tmp_path / "short")
    assert max(scratch_files) > ALLOWANCE
    assert short == roomy and contents(tmp_path / "short") == contents(tmp_path / "roomy")


@pytest.mark.parametrize("name", ["a.sog", "a.compressed.ply", "a.html"])
def test_a_format_that_is_made_whole_in_memory_is_refused_before_reading(inputs, tmp_path, monkeypatch, name):
    monkeypatch.setattr("splattrain.export.write.available_memory", lambda: 500_000)
    monkeypatch.setattr("splattrain.storage.open.gaussians_in", None)
    with allowance_of(ALLOWANCE):
        fail("export", inputs / "site.ply", name, says=[name, "4658 Gaussians", "lod-meta.json"], cwd=tmp_path)
    assert not contents(tmp_path)


def test_a_converted_copy_is_known_by_its_anchors_a_chunk_at_a_time(inputs, tmp_path, monkeypatch):
    shutil.copy(inputs / "moved.ply.json", tmp_path)
    original = load_splat(inputs / "moved.ply")
    write_splat(Splat(Gaussians(original.table[::-1])), tmp_path / "copy.ply", with_record=False)
    other = replace(original, table=original.table + np.float32(0.37))
    write_splat(Splat(Gaussians(other.table)), tmp_path / "other.ply", with_record=False)
    monkeypatch.setattr(anchors, "_MEANS_AT_ONCE", len(original) // 3)  # the last chunk has one Gaussian
    assert "Cameras: 10" in succeed("inspect", tmp_path / "copy.ply")
    assert "Cameras: 0" in succeed("inspect", tmp_path / "other.ply")


def test_a_disk_without_room_is_named_unless_memory_will_do(inputs, monkeypatch):
    full = shutil.disk_usage(inputs)._replace(free=10)
    monkeypatch.setattr(shutil, "disk_usage", lambda _folder: full)
    with allowance_of(ALLOWANCE):
        assert len(load_splat(inputs / "site.ply")) == 4658
    monkeypatch.setattr(arrays, "available_memory", lambda: ALLOWANCE)
    with allowance_of(ALLOWANCE), pytest.raises(SplatTrainError, match=r"scratch file of 1\.\d MiB.*Set TMPDIR"):
        load_splat(inputs / "site.ply")
