"""Numba's cache on disk follows every source of a kernel, and no other file.

A toy package stands in for the real kernels, which take a minute to compile.
"""

import shutil
import sys
from pathlib import Path

import pytest

from tests.support.runs import succeed

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
TOY_PACKAGE = {
    "__init__.py": "",
    "unrelated.py": "",
    "constants.py": "FACTOR = 2\n",
    "helper.py": """
from splattrain.backends.cpu.jit import inlined
from . import constants

@inlined
def scaled(value):
    return value * constants.FACTOR
""",
    "entry.py": """
from splattrain.backends.cpu.jit import kernel
from toy.helper import scaled

@kernel
def run(value):
    return scaled(value)
""",
}
CALL = (
    "import toy.unrelated; from toy.entry import run; print(run(10), 'cached' if run.stats.cache_hits else 'compiled')"
)


@pytest.mark.parametrize("cache_folder", ["", "numba-cache"], ids=["beside the sources", "NUMBA_CACHE_DIR"])
def test_a_kernel_is_compiled_again_only_when_one_of_its_sources_changes(tmp_path, cache_folder):
    package = tmp_path / "toy"
    package.mkdir()
    for name, text in TOY_PACKAGE.items():
        (package / name).write_text(text)
    variables = {"PYTHONPATH": str(ROOT), "NUMBA_CACHE_DIR": cache_folder}

    def call():
        return succeed("-B", "-c", CALL, program=[sys.executable], cwd=tmp_path, env=variables).strip()

    assert call() == "20 compiled"
    assert list((tmp_path / (cache_folder or "toy")).rglob("*.nbi"))
    (package / "unrelated.py").write_text("EDITED = True\n")
    assert call() == "20 cached"
    (package / "constants.py").write_text("FACTOR = 3\n")
    assert call() == "30 compiled"


@pytest.mark.parametrize(
    ("edited", "kernels"),
    [
        ("backends/rasterizer.py", ["projection", "blend", "blend_backward", "projection_backward"]),
        ("backends/photometric.py", ["loss_kernels"]),
        ("backends/model.py", ["adam", "projection_backward"]),
        ("gaussians.py", ["projection", "adam", "projection_backward"]),
        ("backends/cpu/layout.py", ["projection", "binning", "blend", "blend_backward", "loss_kernels"]),
        ("backends/cpu/lanes.py", ["reorder", "binning", "adam"]),
    ],
)
def test_the_real_kernels_follow_the_files_that_hold_their_constants(tmp_path, edited, kernels):
    package = shutil.copytree(
        ROOT / "splattrain", tmp_path / "splattrain", ignore=shutil.ignore_patterns("__pycache__")
    )
    program = (
        "import sys; from splattrain.backends.cpu.sources import source_digest; "
        "print(*(source_digest('splattrain.backends.cpu.' + name) for name in sys.argv[1:]))"
    )

    def digests():
        return succeed("-B", "-c", program, *kernels, program=[sys.executable], cwd=tmp_path).split()

    before = digests()
    with (package / "backends" / "cpu" / "blender.py").open("a") as file:
        file.write("EDITED = True\n")
    assert digests() == before
    with (package / edited).open("a") as file:
        file.write("EDITED = True\n")
    assert len(before) == len(kernels) and not set(digests()) & set(before)
