"""A program, a script or a file from splattrain 0.1.0 keeps working.

tests/fixtures/0.1.0 holds what that release offered and wrote. A failure here means that users' code would break:
restore the name or the behaviour, and leave the fixture as it is. test_stored_files.py opens the other versions.
"""

import ast
import dataclasses
import inspect
import json
import re
import shlex
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import splattrain
from splattrain import Config
from tests.support.runs import read_until, run, start, succeed

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

RELEASE = Path(__file__).parent / "fixtures/0.1.0"
API = json.loads((RELEASE / "api.json").read_text())
COMMANDS = json.loads((RELEASE / "commands.json").read_text())
SETTINGS = json.loads((RELEASE / "settings.json").read_text())
SCORES = json.loads((RELEASE / "run/scores.json").read_text())
SIGNATURES = {name: text for entry in API.values() for name, text in entry.get("signatures", {}).items()}


@pytest.fixture
def old_run(tmp_path):
    """A copy of the files that 0.1.0 wrote for the `tiny` scene."""
    return shutil.copytree(RELEASE / "run", tmp_path / "run")


def as_json(value):
    """Tuples become lists, as in the fixtures."""
    return json.loads(json.dumps(value))


def assert_has_settings(settings, table):
    for name, value in table.items():
        if isinstance(value, dict):
            assert_has_settings(getattr(settings, name), value)
        else:
            assert as_json(getattr(settings, name)) == value, name


# The Python API


def members_of(kind):
    """Fields and attributes that only an instance has are counted too."""
    if kind is splattrain.Control:
        return set(dir(kind()))
    declared = {name for base in kind.__mro__ for name in inspect.get_annotations(base)}
    return declared | set(dir(kind))


@pytest.mark.parametrize("name", API)
def test_a_public_name_keeps_its_members_and_bases(name):
    assert name in splattrain.__all__
    found = getattr(splattrain, name)
    if inspect.isclass(found):
        assert set(API[name].get("members", [])) <= members_of(found)
        assert set(API[name].get("bases", [])) <= {base.__name__ for base in found.__mro__}


def parse_signature(text):
    """The positional parameters, the keyword-only ones, the defaults, and whether other keywords are taken."""
    arguments = ast.parse(f"def function{text}: pass").body[0].args
    positional = [argument.arg for argument in arguments.args]
    keyword_only = [argument.arg for argument in arguments.kwonlyargs]
    defaults = dict(zip(reversed(positional), reversed(arguments.defaults), strict=False))
    defaults |= dict(zip(keyword_only, arguments.kw_defaults, strict=True))
    values = {name: ast.literal_eval(node) for name, node in defaults.items() if node is not None}
    return positional, keyword_only, values, arguments.kwarg is not None


@pytest.mark.parametrize("name", SIGNATURES)
def test_every_call_that_was_valid_still_is(name):
    function = splattrain
    for part in name.split("."):
        function = getattr(function, part)
    signature = inspect.signature(function)
    positional, keyword_only, defaults, takes_any_keyword = parse_signature(SIGNATURES[name])

    by_position = signature.bind(*positional, **{each: each for each in keyword_only})
    assert by_position.arguments == {each: each for each in positional + keyword_only}
    signature.bind(**dict.fromkeys(positional + keyword_only))
    signature.bind(**{each: None for each in positional + keyword_only if each not in defaults})
    if takes_any_keyword:
        signature.bind(*positional, any_keyword=None)
    for parameter, value in defaults.items():
        if value is not ...:
            assert signature.parameters[parameter].default == value


@pytest.mark.slow
def test_the_api_examples_run_unchanged(tiny, tmp_path):
    shutil.copytree(tiny, tmp_path / "demo/scene")
    log = succeed(RELEASE / "api-examples.txt", program=[sys.executable], cwd=tmp_path)
    assert re.search(r"step 200: loss [\d.]+, \d+ gaussians\n0001.png: [\d.]+ dB", log)
    for name in ("view.png", "out/splat.ply", "out/solid.ply", "out/splat.ckpt", "out/cameras.json"):
        assert (tmp_path / name).exists()


# The command line


def with_value(option):
    """In the spelling that a switch would refuse."""
    return f"{option}=1" if option.startswith("--") else f"{option}1"


@pytest.mark.parametrize("command", [command for command in COMMANDS if command])
def test_a_command_keeps_its_flags_and_arguments(command):
    """The whole line is parsed before --help ends the program, so a flag that is gone is an error."""
    frozen = COMMANDS[command]
    log = succeed(command, *frozen["switches"], *map(with_value, frozen["options"]), "-h", "--help")
    usage = re.match(rf"Usage: splattrain {command} \[OPTIONS\](.*)", log)[1]
    required = [word for word in usage.split() if not word.startswith("[")]
    assert len(required) <= len(frozen["arguments"]) <= len(usage.split())


def test_help_does_not_hide_an_unknown_flag():
    assert run("train", "--no-such-flag=1", "--help").returncode == 2


def test_the_version_flag():
    assert succeed("--version") == f"splattrain {splattrain.__version__}\n"


@pytest.mark.slow
def test_the_readme_examples_run_unchanged(tiny, tmp_path):
    """The README skips `prepare` for a COLMAP scene, which this is. tests/sfm runs that line."""
    lines = (RELEASE / "readme-examples.txt").read_text().splitlines()
    _prepare, train, export, view = (shlex.split(line, comments=True)[1:] for line in lines)
    shutil.copytree(tiny, tmp_path / "scene")
    assert "Viewer at" in succeed(*train, cwd=tmp_path)
    succeed(*export, cwd=tmp_path)
    assert len(splattrain.load_splat(tmp_path / "splat.spz")) == len(splattrain.load_splat(tmp_path / "splat.ply"))
    with start(*view, cwd=tmp_path) as viewer:
        try:
            read_until(viewer, "Viewer at")
        finally:
            viewer.kill()


# Settings


def test_every_setting_takes_its_old_default():
    defaults = SETTINGS["defaults"]
    assert_has_settings(Config(**defaults), defaults)
    assert_has_settings(Config().replace(**defaults), defaults)
    assert dataclasses.replace(Config(), num_iters=7).num_iters == 7


def test_every_setting_keeps_its_choices():
    for name, values in SETTINGS["choices"].items():
        assert [getattr(Config(**{name: value}), name) for value in values] == values
    for name, values in SETTINGS["recipe_choices"].items():
        assert [getattr(Config().replace(recipe={name: value}).recipe, name) for value in values] == values


@pytest.mark.parametrize("path", sorted((RELEASE / "configs").iterdir()), ids=lambda path: path.stem)
def test_a_preset_keeps_its_name_and_a_copy_of_it_loads(path):
    Config.load(path.stem)
    table = tomllib.loads(path.read_text())
    del table["version"]
    assert_has_settings(Config.load(path), table)


# Stored files


@pytest.mark.parametrize(("ending", "sh_degree"), [("compressed.ply", 1), ("spz", 1), ("sog", 1), ("splat", 0)])
def test_an_export_opens_as_the_splat_that_it_was_made_from(ending, sh_degree):
    original = splattrain.load_splat(RELEASE / "run/splat.ply")
    exported = splattrain.load_splat(RELEASE / f"run/splat.{ending}")
    assert (len(exported), exported.sh_degree) == (SCORES["gaussians"], sh_degree)

    # The formats reorder the rows.
    distances = np.linalg.norm(original.means[:, None] - exported.means, axis=2)
    exported = splattrain.Gaussians(exported.table[distances.argmin(axis=1)])
    np.testing.assert_allclose(exported.means, original.means, atol=0.01)
    np.testing.assert_allclose(exported.log_scales, original.log_scales, atol=0.05)
    np.testing.assert_allclose(opacities(exported), opacities(original), atol=0.01)
    np.testing.assert_allclose(base_colours(exported), base_colours(original), atol=0.02)
    cosines = (unit_quaternions(exported) * unit_quaternions(original)).sum(axis=1)
    np.testing.assert_allclose(np.abs(cosines), 1, atol=0.001)
    if sh_degree > 0:
        np.testing.assert_allclose(exported.sh[:, 1:], original.sh[:, 1:], atol=0.05)


def opacities(splat):
    return 1 / (1 + np.exp(-splat.logit_opacities))


def base_colours(splat):
    return np.clip(0.5 + 0.2820948 * splat.sh[:, 0], 0, 1)


def unit_quaternions(splat):
    return splat.quaternions / np.linalg.norm(splat.quaternions, axis=1, keepdims=True)


def assert_holds(found, frozen):
    """Everything in the frozen JSON is in the new, which may have further keys."""
    if isinstance(frozen, dict):
        for key, value in frozen.items():
            assert_holds(found[key], value)
    elif isinstance(frozen, list):
        for found_item, frozen_item in zip(found, frozen, strict=True):
            assert_holds(found_item, frozen_item)
    else:
        assert found == pytest.approx(frozen, abs=0.002)


@pytest.mark.slow
def test_an_old_splat_gets_the_same_scores_json(tiny, old_run):
    succeed("eval", tiny, "splat.ply", cwd=old_run)
    assert_holds(json.loads((old_run / "eval/scores.json").read_text()), SCORES)


@pytest.mark.slow
def test_an_old_cameras_json_gives_the_stills(tiny, old_run):
    succeed("render", "splat.ply", "-o", "stills", cwd=old_run)
    renderer = splattrain.Renderer(splattrain.load_splat(old_run / "splat.ply"), device="cpu")
    stills = sorted((old_run / "stills").iterdir())
    for view, path in zip(splattrain.load_scene(tiny).views, stills, strict=True):
        with Image.open(path) as still:
            np.testing.assert_allclose(np.asarray(still, int), renderer.render(view.camera), atol=1)


@pytest.mark.slow
def test_an_old_run_goes_on_in_its_folder_and_writes_the_same_cameras_json(tiny, old_run):
    (old_run / "cameras.json").unlink()
    log = succeed("train", tiny, "--resume", "splat.ckpt", "-n", 200, cwd=old_run)
    assert float(re.search(r"Held out: PSNR (\S+)", log)[1]) > SCORES["psnr"] - 0.5
    frozen = json.loads((RELEASE / "run/cameras.json").read_text())
    assert_holds(json.loads((old_run / "cameras.json").read_text()), frozen)
