"""The gate of the long checks, on a small project of its own."""

import sys
from pathlib import Path

import pytest

from tests.support.runs import run

pytestmark = pytest.mark.slow

GATE = (Path(__file__).parent / "support/on_change.py").read_text()
TESTS = """
import pathlib, pytest

@pytest.mark.long
def test_long():
    wish = pathlib.Path("source.txt").read_text()
    if wish == "skip":
        pytest.skip()
    assert wish != "fail"

def test_short():
    pass
"""


@pytest.fixture
def project(tmp_path):
    (tmp_path / ".ci").mkdir()
    (tmp_path / "pytest.ini").touch()
    (tmp_path / "conftest.py").write_text(GATE + 'PATTERNS_BY_MARKER = {"long": ["source.txt", "test_a.py"]}\n')
    (tmp_path / "source.txt").write_text("pass")
    (tmp_path / "test_a.py").write_text(TESTS)
    return tmp_path


def run_pytest(project, *flags):
    variables = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_ADDOPTS": ""}
    return run("-m", "pytest", "-q", *flags, program=[sys.executable], cwd=project, env=variables)


def test_a_group_is_skipped_only_while_its_files_are_as_recorded(project):
    assert "2 passed" in run_pytest(project).stdout
    assert "1 passed in" in run_pytest(project, "--record-passed", "-p", "xdist", "-n", "1").stdout
    assert "1 passed, 1 skipped" in run_pytest(project).stdout
    (project / "source.txt").write_text("fail")
    assert "1 failed, 1 passed" in run_pytest(project).stdout


@pytest.mark.parametrize(("source", "flags"), [("fail", []), ("skip", []), ("pass", ["-k", "long"])])
def test_nothing_is_recorded_unless_the_whole_group_passed(project, source, flags):
    (project / "source.txt").write_text(source)
    assert run_pytest(project, "--record-passed", *flags).returncode != 0
    assert not (project / ".ci/passed.json").exists()


def test_a_group_that_misses_a_file_is_an_error(project):
    (project / ".ci/passed.json").write_text("{}")
    (project / "test_b.py").write_text(TESTS)
    assert "test_b.py uses the marker long" in run_pytest(project).stderr
    (project / "source.txt").unlink()
    assert "No file matches source.txt" in run_pytest(project).stderr
