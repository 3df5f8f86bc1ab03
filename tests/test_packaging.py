"""The wheel works anywhere, and the locks and the images agree with pyproject.toml."""

import re
import sys
import zipfile
from collections import defaultdict
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from tests.support.runs import succeed

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

ROOT = Path(__file__).parents[1]


@pytest.mark.slow
def test_the_wheel_holds_every_file_and_finds_its_presets(tmp_path):
    """`.ci/run oldest` trains with an installed wheel, for which it must compile every kernel."""
    succeed("-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, program=[sys.executable], cwd=ROOT)
    sources = [path for path in (ROOT / "splattrain").rglob("[!.]*.*") if "__pycache__" not in path.parts]
    names = {path.relative_to(ROOT).as_posix() for path in sources}
    names |= {f"splattrain/configs/{path.name}" for path in (ROOT / "configs").iterdir()}
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
        assert names - set(wheel.namelist()) == set()

    code = "import splattrain as s; print(s.__file__, s.Config.load('classic').recipe.strategy)"
    printed = succeed("-c", code, program=[sys.executable], cwd=tmp_path, env={"PYTHONPATH": str(tmp_path / "site")})
    assert printed == f"{tmp_path}/site/splattrain/__init__.py classic\n"


def declared_requirements(*extras):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    lines = project["dependencies"] + [line for extra in extras for line in project["optional-dependencies"][extra]]
    return [requirement for requirement in map(Requirement, lines) if requirement.name != "splattrain"]


def locked_versions(name):
    """A package may have a version for each Python."""
    versions = defaultdict(list)
    for package, version in re.findall(r"^([\w.-]+)==(\S+)", (ROOT / ".ci/locks" / name).read_text(), re.MULTILINE):
        versions[package].append(Version(version))
    return versions


def test_the_lock_covers_what_ci_installs():
    locked = locked_versions("tested.txt")
    for requirement in declared_requirements("cuda", "lpips", "mesh", "sfm", "video", "dev", "ci"):
        versions = locked[canonicalize_name(requirement.name)]
        assert versions, f"run scripts/lock.sh for {requirement}"
        assert all(version in requirement.specifier for version in versions), f"run scripts/lock.sh for {requirement}"


def test_the_oldest_lock_holds_the_declared_lower_bounds():
    locked = locked_versions("oldest.txt")
    for requirement in declared_requirements("sfm", "video"):
        bounds = [Version(clause.version) for clause in requirement.specifier if clause.operator in (">=", "==")]
        assert locked[canonicalize_name(requirement.name)] == bounds, f"run scripts/lock.sh, or raise {requirement}"


@pytest.mark.parametrize("dockerfile", ["Dockerfile.cuda", "Dockerfile.rocm"])
def test_the_package_accepts_the_torch_of_each_image(dockerfile):
    (torch,) = [requirement for requirement in declared_requirements() if requirement.name == "torch"]
    versions = re.findall(r"(?:pytorch/pytorch:|pytorch_release_)([\d.]+)", (ROOT / dockerfile).read_text())
    assert versions and all(version in torch.specifier for version in versions)


def test_every_documented_container_keeps_the_images_compiled_kernels():
    pages = "".join(page.read_text("utf-8") for page in ROOT.glob("docs/**/*.md"))
    commands = re.findall(r"^docker run (?:.*\\\n)*.*", pages, re.MULTILINE)
    assert commands and all('-v "splattrain-$(id -u):/cache"' in command for command in commands)
    for dockerfile in ROOT.glob("Dockerfile.*"):
        folders = re.findall(r"(?:HOME|NUMBA_CACHE_DIR|TRITON_CACHE_DIR)=(\S+)", dockerfile.read_text())
        assert len(folders) == 3 and all(folder.startswith("/cache") for folder in folders)
