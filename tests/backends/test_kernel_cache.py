"""Numba's cache on disk follows every file whose code or constants a kernel compiles in."""

import ast
import shutil
import sys
from pathlib import Path

import pytest

from splattrain.backends.cpu.jit import CONSTANT_FILES
from tests.support.runs import succeed

PACKAGE = Path(__file__).parents[2] / "splattrain"
CPU_FOLDER = PACKAGE / "backends/cpu"
# It stands in for the real kernels, which take a minute to compile.
TOY_KERNEL = """
from splattrain.backends.cpu.jit import kernel
from splattrain.backends.cpu.layout import TILE
from splattrain.backends.rasterizer import BLUR

@kernel
def run():
    return TILE + BLUR

print(run(), "cached" if run.stats.cache_hits else "compiled")
"""


@pytest.mark.slow
@pytest.mark.cpu_targets
def test_a_kernel_is_compiled_again_when_a_constant_in_another_file_changes(tmp_path):
    package = shutil.copytree(PACKAGE, tmp_path / "splattrain", ignore=shutil.ignore_patterns("__pycache__"))
    (tmp_path / "toy.py").write_text(TOY_KERNEL)

    def output_after(file, line):
        with (package / file).open("a") as source:
            print(line, file=source)
        variables = {"PYTHONPATH": str(tmp_path), "NUMBA_CACHE_DIR": ""}
        return succeed("-B", "-c", "import toy", program=[sys.executable], cwd=tmp_path, env=variables).strip()

    assert output_after("backends/rasterizer.py", "BLUR = 0.5") == "32.5 compiled"
    assert output_after("training/step.py", "UNRELATED = 1") == "32.5 cached"
    assert output_after("backends/rasterizer.py", "BLUR = 0.25") == "32.25 compiled"
    assert output_after("backends/cpu/layout.py", "TILE = 16") == "16.25 compiled"


def file_of(module):
    return PACKAGE.parent / (module.replace(".", "/") + ".py")


def imports_of(file):
    """The package's files that this one imports from, each with the name that it takes."""
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            yield from ((file_of(each.name), each.name) for each in node.names if each.name.startswith("splattrain"))
        elif isinstance(node, ast.ImportFrom) and node.module.startswith("splattrain"):
            for each in node.names:
                submodule = file_of(f"{node.module}.{each.name}")
                yield submodule if submodule.exists() else file_of(node.module), each.name


def test_the_digest_covers_all_that_the_kernels_import():
    listed = {PACKAGE / name for name in CONSTANT_FILES}
    pending = [file for file in CPU_FOLDER.glob("*.py") if "splattrain.backends.cpu.jit" in file.read_text()]
    reached = set()
    while pending:
        file = pending.pop()
        if file not in reached and file.parent == CPU_FOLDER:
            pending.extend(source for source, _ in imports_of(file))
        reached.add(file)
    assert {file for file in reached if file.parent != CPU_FOLDER} == listed

    sources_of_constants = {source for file in listed for source, name in imports_of(file) if name.isupper()}
    assert sources_of_constants <= listed
