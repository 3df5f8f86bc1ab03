"""The splat files in tests/fixtures, which never change, open as the splat that they were made from."""

import shutil
from pathlib import Path

import pytest
from scipy.spatial import KDTree

from splattrain import load_splat
from tests.support.npm_readers import assert_same_gaussians

FIXTURES = Path(__file__).parent.parent / "fixtures"


@pytest.mark.parametrize(
    ("name", "release", "tolerance"),
    [
        ("0.1.0/run/splat.spz", "0.1.0", 0.04),  # y down, which it does not state
        ("06f25dc/run/splat.spz", "06f25dc", 0.02),  # y down, stated in the extension
        ("06f25dc/run/up.spz", "06f25dc", 0.02),  # y up, stated in the extension
        ("y-up-v2.spz", "06f25dc", 0.02),  # y up, stated in gzip's header
        ("splat-v1.glb", "06f25dc", 1e-6),
        ("splat-v1.usda", "06f25dc", 1e-6),
        ("splat-v1.usdz", "06f25dc", 1e-6),
    ],
)
def test_without_its_record(tmp_path, name, release, tolerance):
    if ".usd" in name:
        pytest.importorskip("pxr")
    original = load_splat(FIXTURES / release / "run/splat.ply")
    stored = load_splat(shutil.copy(FIXTURES / name, tmp_path))
    assert_same_gaussians(stored, original, tolerance)
    assert stored.antialiased == original.antialiased


def test_a_version_1_site():
    original = load_splat(FIXTURES / "06f25dc/run/splat.ply")
    stored = load_splat(FIXTURES / "site-v1")
    assert len(stored) == len(original)
    assert_same_gaussians(stored.select(KDTree(stored.means).query(original.means)[1]), original, 0.02)
