"""What a release promises: the wheel works anywhere, stored files open, and the docs are true to the code."""

import ast
import inspect
import re
import sys
import zipfile
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version
from PIL import Image
from plyfile import PlyData
from scipy.ndimage import gaussian_filter

import splattrain
from splattrain import Config
from splattrain.scene.synthetic import write_demo_scene
from splattrain.storage.open import open_splat
from splattrain.storage.record import read_record
from splattrain.training.output import checkpoint
from tests.support.runs import succeed, train
from tests.support.scenes import CAMERAS, NAMES

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

ROOT = Path(__file__).parents[1]
FIXTURES = ROOT / "tests/fixtures"
PAGES = [*ROOT.glob("README.md"), *ROOT.glob("CONTRIBUTING.md"), *sorted(ROOT.glob("docs/*.md"))]
LONG_FLAG = re.compile(r"(?<![\w-])--[a-z][a-z0-9-]*(?![\w-])")
CODE_BLOCK = re.compile(r"^```.*?^```", re.DOTALL | re.MULTILINE)


@pytest.mark.slow
def test_the_wheel_runs_outside_the_checkout(tiny, tmp_path):
    succeed("-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, program=[sys.executable], cwd=ROOT)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
        assert {"splattrain/py.typed", "splattrain/configs/fast.toml"} <= set(wheel.namelist())
    outside = {"cwd": tmp_path, "env": {"PYTHONPATH": str(tmp_path / "site")}}
    code = "import splattrain as s; print(s.__file__, s.Config.load('classic').recipe.strategy)"
    assert (
        succeed("-c", code, program=[sys.executable], **outside) == f"{tmp_path}/site/splattrain/__init__.py classic\n"
    )
    assert "Wrote splat.ply" in succeed("train", tiny, "-n", 10, "--config", "fast", **outside)


def test_a_version_1_splat_opens_whole():
    splat, vertex = splattrain.load_splat(FIXTURES / "splat-v1.ply"), PlyData.read(FIXTURES / "splat-v1.ply")["vertex"]
    assert (len(splat), splat.sh_degree, splat.offset.tolist()) == (16, 1, [500000.0, 4000000.5, -12.25])
    np.testing.assert_array_equal(splat.sh[:, 3, 2], vertex["f_rest_8"])


def test_a_version_2_checkpoint_resumes(tiny):
    recipe = splattrain.checkpoint_config(path := FIXTURES / "checkpoint-v2.ckpt").recipe
    assert (recipe.view_order, recipe.rms_weight, recipe.mean_rate_by_size) == ("spread", 0.5, 0.25)
    assert (recipe.opacity_noise, recipe.opacity_noise_views) == (0.75, 3)
    np.testing.assert_array_equal(train(tiny, resume=path, num_iters=20)[0].gaussians.table, np.load(path)["values"])
    assert train(tiny, resume=path)[0].step == 40


def test_a_version_1_checkpoint_resumes(tiny):
    config = splattrain.checkpoint_config(FIXTURES / "checkpoint-v1.ckpt")
    assert (config.recipe.view_order, config.recipe.rms_weight, config.recipe.mean_rate_by_size) == ("shuffled", 0, 0)
    assert config.recipe.opacity_noise == 0
    assert (config.num_iters, config.max_gaussians, config.sh_degree, config.seed, config.eval) == (40, 16, 1, 7, True)
    stored = train(tiny, resume=FIXTURES / "checkpoint-v1.ckpt", num_iters=20)[0].gaussians
    np.testing.assert_array_equal(stored.table, splattrain.load_splat(FIXTURES / "splat-v1.ply").table)
    assert train(tiny, resume=FIXTURES / "checkpoint-v1.ckpt")[0].step == 40


def test_a_version_3_checkpoint_resumes_with_its_curves(tiny, tmp_path):
    stored = checkpoint.read_header(FIXTURES / "checkpoint-v3.ckpt")
    assert (stored.step, stored.config.max_size, stored.config.eval_every) == (20, 40, 10)
    train(tiny, tmp_path / "a.ply", resume=FIXTURES / "checkpoint-v3.ckpt")
    run = read_record(tmp_path / "a.ply.json").run
    assert (run.id, run.sizes.width) == (stored.run_id, 40)
    assert [step for step, _ in run.loss] == [point.step for point in run.held_out] == [10, 20, 30, 40]


def test_a_version_1_record_opens_whole():
    opened = open_splat(FIXTURES / "record-v1/splat.ply", pytest.fail)
    assert [name for name, _ in opened.splat.cameras] == NAMES
    np.testing.assert_allclose(opened.splat.cameras[3].camera.position, CAMERAS[3].position, atol=1e-7)
    assert (opened.training.config.max_size, opened.run.step, len(opened.run.trained_on)) == (40, 20, 8)


def test_a_version_1_config_opens_whole():
    config = Config.load(FIXTURES / "config-v1.toml")
    assert (config.num_iters, config.background, config.masks, config.optimizer) == (
        1234,
        (1, 1, 1),
        Path("my masks"),
        "dense",
    )
    assert (config.recipe.coarse_to_fine, config.recipe.betas) == (((0.5, 2),), (0.9, 0.999))


def test_the_public_api_is_documented():
    page = (ROOT / "docs/api.md").read_text()
    assert [name for name in splattrain.__all__ if f"`{name}" not in page] == []
    assert all(
        inspect.getmodule(getattr(splattrain, name)).__name__.startswith("splattrain") for name in splattrain.__all__
    )


def test_every_command_and_flag_is_documented():
    manual = "\n".join(page.read_text() for page in PAGES)
    documented = {"--help", *LONG_FLAG.findall(manual)}
    overview = succeed("--help")
    commands = re.findall(r"^  (\w+)  ", overview.partition("Commands:")[2], re.MULTILINE)
    assert {"demo", "train", "doctor"} <= set(commands)
    assert [command for command in commands if not re.search(rf"splattrain {command}\b", manual)] == []

    helps = {command: succeed(command, "--help") for command in commands}
    helps["splattrain"] = overview
    missing = {f"{command} {flag}" for command in helps for flag in set(LONG_FLAG.findall(helps[command])) - documented}
    assert sorted(missing) == []


def anchors_of(page):
    """As GitHub makes them from the headings. A repeated one gets -1, -2 and so on."""
    anchors = set()
    seen = Counter()
    for heading in re.findall(r"^#+ +(.+)", CODE_BLOCK.sub("", page.read_text()), re.MULTILINE):
        anchor = re.sub(r"[^\w -]", "", heading.strip().lower()).replace(" ", "-")
        anchors.add(f"{anchor}-{seen[anchor]}" if seen[anchor] else anchor)
        seen[anchor] += 1
    return anchors


def leads_somewhere(page, link):
    name, _, anchor = link.partition("#")
    target = page.parent / name if name else page
    if not target.exists():
        return False
    return not anchor or target.suffix != ".md" or anchor in anchors_of(target)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_a_file_and_a_heading(page):
    links = re.findall(r"\]\((?!https?:)([^)\s]+)", CODE_BLOCK.sub("", page.read_text()))
    assert [link for link in links if not leads_somewhere(page, link)] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_docs_rely_on_nothing_that_a_reader_lacks(page):
    assert re.findall(r".*(?:\.\./shared|sketch|judge).*", page.read_text(), re.IGNORECASE) == []


@pytest.mark.slow
def test_the_python_examples_run(tmp_path):
    write_demo_scene(tmp_path / "demo/scene", 10, 48, 36)
    examples = [code for page in PAGES for code in re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)]
    assert len(examples) >= 3
    assert "dB" in succeed("-c", "\n".join(examples), program=[sys.executable], cwd=tmp_path)
    assert (tmp_path / "view.png").exists()


def test_the_toml_examples_load(tmp_path):
    examples = [text for page in PAGES for text in re.findall(r"```toml\n(.*?)```", page.read_text(), re.DOTALL)]
    assert examples
    for text in examples:
        (tmp_path / "a.toml").write_text(text)
        assert Config.load(tmp_path / "a.toml") != Config()


@pytest.mark.slow
def test_the_gpu_benchmark_runs_over_the_stand_ins():
    log = succeed(ROOT / "scripts/benchmark_gpu.py", "--stand-ins", program=[sys.executable])
    assert len(re.findall(r" ms \(.* loss .*Adam", log)) == 4 and log.count("over the example's") == 3


def textbook_ssim(first, second):
    """Wang et al. (2004) on `[H, W, 3]` images, with an 11x11 Gaussian window and zeros beyond the edge."""

    def blur(image):
        return gaussian_filter(image, sigma=1.5, radius=5, mode="constant", axes=(0, 1))

    mean_first = blur(first)
    mean_second = blur(second)
    variances = blur(first**2) - mean_first**2 + blur(second**2) - mean_second**2
    covariance = blur(first * second) - mean_first * mean_second
    luminance = (2 * mean_first * mean_second + 0.01**2) / (mean_first**2 + mean_second**2 + 0.01**2)
    structure = (2 * covariance + 0.03**2) / (variances + 0.03**2)
    return np.mean(luminance * structure)


def test_the_reported_scores_are_the_textbook_psnr_and_ssim(tiny):
    scene = splattrain.load_scene(tiny, Config(eval=True))
    splat = splattrain.load_splat(FIXTURES / "0.1.0/run/splat.ply")
    renderer = splattrain.Renderer(splat, device="cpu")
    scores = splattrain.evaluate(scene, splat, device="cpu")
    assert [score.name for score in scores] == NAMES[::8]
    for view, score in zip(scene.held_out_views, scores, strict=True):
        with Image.open(tiny / "images" / view.name) as image:
            photo = np.asarray(image) / 255
        render = renderer.render(view.camera) / 255
        assert score.psnr == pytest.approx(-10 * np.log10(np.mean((photo - render) ** 2)), abs=0.01)
        assert score.ssim == pytest.approx(textbook_ssim(photo, render), abs=0.003)


def is_private(name):
    return name.startswith("_") and not name.endswith("__") and name != "_"


def names_defined_by(tree):
    for node in ast.walk(tree):
        match node:
            case ast.FunctionDef(name=name) | ast.ClassDef(name=name) | ast.Name(id=name, ctx=ast.Store()):
                yield name
            case ast.Attribute(value=ast.Name(id="self" | "cls"), attr=name, ctx=ast.Store()):
                yield name


def private_names_from_other_packages(top):
    """An attribute's owner cannot be told from the syntax, so it is taken to be the packages that define its name."""
    trees = {path: ast.parse(path.read_text()) for path in sorted(top.rglob("*.py"))}
    homes = defaultdict(set)
    for path, tree in trees.items():
        for name in names_defined_by(tree):
            homes[name].add(path.parent)

    for path, tree in trees.items():
        for node in ast.walk(tree):
            match node:
                case ast.ImportFrom(module=str(module), level=0) if module.split(".")[0] == top.name:
                    source = top.parent.joinpath(*module.split("."))
                    owners = {source if source.is_dir() else source.parent}
                    names = [alias.name for alias in node.names]
                case ast.Attribute(attr=name):
                    owners = homes[name]
                    names = [name]
                case _:
                    continue
            if owners and path.parent not in owners:
                yield from (f"{path.relative_to(top)}:{node.lineno} {name}" for name in names if is_private(name))


def test_no_package_reads_anothers_private_names():
    assert list(private_names_from_other_packages(ROOT / "splattrain")) == []


def test_the_search_for_private_names_finds_imports_and_attributes(tmp_path):
    sources = {
        "top/a/own.py": "_LIMIT = 1\nclass Thing:\n    def __init__(self):\n        self._state = 0\n",
        "top/a/sibling.py": "from top.a.own import _LIMIT\nthing._state\n",
        "top/b/other.py": "from top.a.own import _LIMIT\nthing._state\ntorch._foreach_add_\n",
    }
    for name, text in sources.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert list(private_names_from_other_packages(tmp_path / "top")) == ["b/other.py:1 _LIMIT", "b/other.py:2 _state"]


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
    for requirement in declared_requirements("cuda", "sfm", "video", "view", "export", "dev", "ci"):
        versions = locked[canonicalize_name(requirement.name)]
        assert versions, f"run scripts/lock.sh for {requirement}"
        assert all(version in requirement.specifier for version in versions), f"run scripts/lock.sh for {requirement}"


def test_the_oldest_lock_holds_the_declared_lower_bounds():
    locked = locked_versions("oldest.txt")
    for requirement in declared_requirements("sfm", "video", "view", "export"):
        bounds = [Version(clause.version) for clause in requirement.specifier if clause.operator in (">=", "==")]
        assert locked[canonicalize_name(requirement.name)] == bounds, f"run scripts/lock.sh, or raise {requirement}"


@pytest.mark.parametrize("dockerfile", ["Dockerfile.cuda", "Dockerfile.rocm"])
def test_the_package_accepts_the_torch_of_each_image(dockerfile):
    (torch,) = [requirement for requirement in declared_requirements() if requirement.name == "torch"]
    versions = re.findall(r"(?:pytorch/pytorch:|pytorch_release_)([\d.]+)", (ROOT / dockerfile).read_text())
    assert versions and all(version in torch.specifier for version in versions)
