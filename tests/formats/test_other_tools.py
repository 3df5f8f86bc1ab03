"""Every generation of every format, read as PlayCanvas's splat-transform reads it."""

import gzip
import json
import shutil
import struct
import subprocess
import zipfile

import numpy as np
import pytest
from numpy.lib.recfunctions import drop_fields
from plyfile import PlyData, PlyElement
from scipy.special import expit

from splattrain import Gaussians, load_splat, save_splat
from tests.support.ksplat import encode_ksplat

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not shutil.which("splat-transform"), reason="needs @playcanvas/splat-transform"),
]
SPLAT = Gaussians(np.random.default_rng(0).normal(size=(300, 59)).astype(np.float32))
SPLAT.sh[:] *= 0.3


def convert(*arguments):
    subprocess.run(["splat-transform", "-g", "cpu", *map(str, arguments)], check=True, capture_output=True)


def assert_read_alike(path):
    convert(path, theirs := path.with_name("theirs.ply"))
    ours, theirs = load_splat(path), load_splat(theirs)
    assert len(ours) == len(SPLAT)
    for name in ("means", "log_scales", "sh"):
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-4)
    np.testing.assert_allclose(expit(ours.logit_opacities), expit(theirs.logit_opacities), atol=1e-4)
    units = [each.quaternions / np.linalg.norm(each.quaternions, axis=1, keepdims=True) for each in (ours, theirs)]
    np.testing.assert_allclose(np.abs((units[0] * units[1]).sum(1)), 1, atol=1e-4)
    return ours


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("a.spz", "--spz-version 3"),
        ("a.spz", "--spz-version 4"),
        ("a.sog", "--sog-version 2"),
        ("a.sog", "--sog-version 3"),
        ("meta.json", "--sog-version 3"),
        ("a.compressed.ply", ""),
        ("a.glb", ""),
    ],
)
def test_their_files(tmp_path, name, flags):
    save_splat(SPLAT, tmp_path / "a.ply")
    convert(*flags.split(), tmp_path / "a.ply", tmp_path / name)
    ours = assert_read_alike(tmp_path / name)
    if name == "meta.json":
        np.testing.assert_array_equal(load_splat(tmp_path).table, ours.table)


@pytest.mark.parametrize("ending", ["spz", "sog", "compressed.ply", "splat", "glb"])
def test_our_files(tmp_path, ending):
    save_splat(SPLAT, tmp_path / f"a.{ending}", y_up=False if ending == "spz" else None)
    assert_read_alike(tmp_path / f"a.{ending}")


def test_they_find_a_comment_at_the_end_of_a_header(tmp_path):
    save_splat(Gaussians(SPLAT.table, np.ones(3), antialiased=True), tmp_path / "a.ply")
    assert_read_alike(tmp_path / "a.ply")
    assert b"SplatRenderMode: mip" in (tmp_path / "theirs.ply").read_bytes()


@pytest.mark.parametrize("level", [0, 1, 2])
def test_ksplat(tmp_path, level):
    (tmp_path / "a.ksplat").write_bytes(encode_ksplat(SPLAT, level))
    ours = assert_read_alike(tmp_path / "a.ksplat")
    np.testing.assert_allclose(ours.means, SPLAT.means, atol=1e-3)
    np.testing.assert_allclose(ours.sh, SPLAT.sh[:, :9], atol=0.01)


def test_a_compressed_ply_with_no_bounds_for_colours(tmp_path):
    save_splat(SPLAT, path := tmp_path / "a.compressed.ply")
    ply = PlyData.read(path, mmap=False)
    bounds = drop_fields(ply["chunk"].data, [f"{end}_{channel}" for end in ("min", "max") for channel in "rgb"])
    PlyData([PlyElement.describe(bounds, "chunk"), ply["vertex"]]).write(path)
    assert assert_read_alike(path).sh_degree == 0


def test_sog_version_1(tmp_path):
    save_splat(SPLAT, tmp_path / "a.sog")
    with zipfile.ZipFile(tmp_path / "a.sog") as archive:
        archive.extractall(tmp_path)
    newer = json.loads((tmp_path / "meta.json").read_text())
    meta = {part: {"files": newer[part]["files"]} for part in ("quats", "scales", "sh0", "shN")}
    meta["means"] = newer["means"] | {"shape": [len(SPLAT), 3]}
    meta["scales"] |= {"mins": [-5, -4, -3], "maxs": [0, 1, 2]}
    meta["sh0"] |= {"mins": [-1, -2, -3, -4], "maxs": [1, 2, 3, 5]}
    meta["shN"] |= {"mins": -0.5, "maxs": 0.7}
    (tmp_path / "meta.json").write_text(json.dumps(meta))
    assert_read_alike(tmp_path / "meta.json")


def test_spz_versions_1_and_2(tmp_path):
    """splat-transform has no version 1, which differs from 2 only by positions in half floats."""
    rest = np.random.default_rng(0).integers(64, 192, (len(SPLAT), 10 + 72), np.uint8).tobytes()
    fixed = np.rint(SPLAT.means * 2**10).astype("<i4").view("u1").reshape(-1, 4)[:, :3]
    for version, positions in ((1, SPLAT.means.astype("<f2")), (2, fixed)):
        header = struct.pack("<4sIIBBBB", b"NGSP", version, len(SPLAT), 4, 10, 0, 0)
        (tmp_path / f"{version}.spz").write_bytes(gzip.compress(header + positions.tobytes() + rest))
    second = assert_read_alike(tmp_path / "2.spz")
    np.testing.assert_allclose(load_splat(tmp_path / "1.spz").table, second.table, atol=0.002)
