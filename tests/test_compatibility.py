"""A program that follows a release's manual keeps working, and the files that the release wrote open whole.

A folder in tests/fixtures holds what each release offered and wrote. A failure here means that users' work would break:
restore the name or the behaviour, and leave the fixture as it is. Only the public API and the command line are used.
"""

import dataclasses
import inspect
import json
import operator
import re
import runpy
import shlex
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

import splattrain
from splattrain import Config
from tests.support import gps, in_process
from tests.support.runs import read_until, run, start, succeed
from tests.support.scenes import CAMERAS, NAMES, picture

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

FIXTURES = Path(__file__).parent / "fixtures"
FIRST = FIXTURES / "0.1.0"
SECOND = FIXTURES / "06f25dc"
RELEASES = [FIRST, SECOND]


def short_name(value):
    return str(value.relative_to(FIXTURES)) if isinstance(value, Path) else None


each_release = pytest.mark.parametrize("release", RELEASES, ids=short_name)


def read_json(path):
    return json.loads(path.read_text())


def copy_of_run(release, tmp_path):
    """The files that the release wrote for the `tiny` scene."""
    return shutil.copytree(release / "run", tmp_path / "run")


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


REFERENCE = read_json(SECOND / "api-reference.json")


@pytest.mark.slow
@each_release
def test_the_api_examples_run_unchanged(release, tiny, tmp_path, monkeypatch, capsys):
    shutil.copytree(tiny, tmp_path / "demo/scene")
    monkeypatch.chdir(tmp_path)
    examples = release / "api-examples.txt"
    runpy.run_path(str(examples))
    assert re.search(r"step 200: loss [\d.]+, \d+ gaussians\n0001.png: [\d.]+ dB", capsys.readouterr().out)
    named_files = re.findall(r'"([\w/]+\.\w+)"', examples.read_text())
    assert [name for name in (*named_files, "out/cameras.json") if not Path(name).exists()] == []


@pytest.mark.parametrize("name", REFERENCE["calls"])
def test_a_documented_call_keeps_its_arguments(name):
    signature = inspect.signature(operator.attrgetter(name)(splattrain))
    positional = REFERENCE["calls"][name]["positional"]
    keywords = REFERENCE["calls"][name]["keywords"]
    bound = signature.bind(*positional, **{keyword: keyword for keyword in keywords})
    assert bound.arguments == {argument: argument for argument in positional + keywords}


def test_the_documented_attributes_and_events_remain(tiny):
    scene = splattrain.load_scene(tiny, Config(num_iters=10, max_gaussians=100, eval=True, device="cpu"))
    events = []
    result = splattrain.train(scene, on_event=events.append)
    objects = [scene, scene.views[0], result, result.gaussians, result.scores[0], splattrain.Control(), *events]
    for name, attributes in REFERENCE["attributes"].items():
        example = next(each for each in objects if isinstance(each, getattr(splattrain, name)))
        assert [attribute for attribute in attributes if not hasattr(example, attribute)] == [], name
    for name in REFERENCE["events"]:
        assert issubclass(getattr(splattrain, name), splattrain.Event)


# The command line


def with_value(option):
    """In the spelling that a switch would refuse."""
    return f"{option}=1" if option.startswith("--") else f"{option}1"


def commands_of(release):
    return read_json(release / "commands.json")


@pytest.mark.parametrize("command", [command for command in commands_of(SECOND) if command])
def test_a_command_keeps_its_flags_and_arguments(command):
    """The whole line is parsed before --help ends the program, so a flag that is gone is an error."""
    frozen = [commands[command] for commands in map(commands_of, RELEASES) if command in commands]
    switches = [switch for each in frozen for switch in each["switches"]]
    options = [with_value(option) for each in frozen for option in each["options"]]
    log = succeed(command, *switches, *options, "-h", "--help")
    usage = re.match(rf"Usage: splattrain {command} \[OPTIONS\](.*)", log)[1]
    required = [word for word in usage.split() if not word.startswith("[")]
    for each in frozen:
        assert len(required) <= len(each["arguments"]) <= len(usage.split())


def test_help_does_not_hide_an_unknown_flag():
    assert run("train", "--no-such-flag=1", "--help").returncode == 2


def test_the_version_flag():
    assert succeed("--version") == f"splattrain {splattrain.__version__}\n"


def commands_in(path):
    """The arguments of each line, without repeats."""
    lines = (shlex.split(line, comments=True) for line in path.read_text().splitlines())
    return list(dict.fromkeys(tuple(words[1:]) for words in lines if words))


def shortening_flags(arguments):
    if arguments[0] == "train":
        return ["-n", 60]
    if any(argument.endswith(".mp4") for argument in arguments):
        return ["--seconds", 0.1]
    if "--map" in arguments:
        return ["--width", 64]
    return []


def start_and_stop_viewer(arguments, folder):
    with start(*arguments, cwd=folder) as viewer:
        try:
            read_until(viewer, "Viewer at")
        finally:
            viewer.kill()


@pytest.mark.slow
@pytest.mark.parametrize("examples", [FIRST / "readme-examples.txt", SECOND / "shell-examples.txt"], ids=short_name)
def test_the_shell_examples_run(examples, scene, tmp_path):
    """In order, with short runs and videos, and small maps. A COLMAP scene needs no `prepare`: tests/sfm runs that."""
    gps.tag_photos(scene / "images", [10 * camera.position for camera in CAMERAS])
    shutil.copy(FIXTURES / "keyframes-v1.json", tmp_path / "splat-path-1.json")
    for arguments in commands_in(examples):
        if arguments[0] == "view":
            start_and_stop_viewer(arguments, tmp_path)
        elif arguments[0] != "prepare":
            log = succeed(*arguments, *shortening_flags(arguments), cwd=tmp_path)
            assert ("Viewer at" in log) == ("--view" in arguments)
            assert [name for name in arguments if Path(name).suffix and not (tmp_path / name).exists()] == []


# Settings


@each_release
def test_every_setting_takes_its_old_default(release):
    defaults = read_json(release / "settings.json")["defaults"]
    assert_has_settings(Config(**defaults), defaults)
    assert_has_settings(Config().replace(**defaults), defaults)
    assert dataclasses.replace(Config(), num_iters=7).num_iters == 7


@each_release
def test_every_setting_keeps_its_choices(release):
    settings = read_json(release / "settings.json")
    for name, values in settings["choices"].items():
        assert [getattr(Config(**{name: value}), name) for value in values] == values
    for name, values in settings["recipe_choices"].items():
        assert [getattr(Config().replace(recipe={name: value}).recipe, name) for value in values] == values


@pytest.mark.parametrize("path", sorted(FIXTURES.glob("*/configs/*.toml")), ids=short_name)
def test_a_preset_keeps_its_name_and_a_copy_of_it_loads(path):
    Config.load(path.stem)
    table = tomllib.loads(path.read_text())
    del table["version"]
    assert_has_settings(Config.load(path), table)


def test_the_manuals_config_file_loads():
    config = Config.load(SECOND / "settings-example.toml")
    assert_has_settings(config, {"num_iters": 10000, "background": [1, 1, 1], "recipe": {"coarse_to_fine": [[0.3, 2]]}})


# Stored files


@each_release
@pytest.mark.parametrize(("ending", "sh_degree"), [("compressed.ply", 1), ("spz", 1), ("sog", 1), ("splat", 0)])
def test_an_export_opens_as_the_splat_that_it_was_made_from(release, ending, sh_degree):
    original = splattrain.load_splat(release / "run/splat.ply")
    exported = splattrain.load_splat(release / f"run/splat.{ending}")
    assert (len(exported), exported.sh_degree) == (len(original), sh_degree)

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
@pytest.mark.parametrize(
    ("release", "name", "scores"),
    [
        (FIRST, "splat.ply", "run/scores.json"),
        (SECOND, "splat.ply", "run/scores.json"),
        (SECOND, "site.ply", "run/scores.json"),
        (SECOND, "up.spz", "scores/up-spz.json"),
        (SECOND, "splat.splat", "scores/splat-splat.json"),
    ],
    ids=short_name,
)
def test_an_old_splat_gets_the_same_scores_json(release, name, scores, tiny, tmp_path):
    """Where there is a record, this needs its size, its background, its frame and its antialiasing."""
    folder = copy_of_run(release, tmp_path)
    in_process.succeed("eval", tiny, name, cwd=folder)
    assert_holds(read_json(folder / "eval/scores.json"), read_json(release / scores))


def camera_of(entry):
    lens = [entry[key] for key in ("width", "height", "fx", "fy", "cx", "cy")]
    return splattrain.Camera(*lens, np.transpose(entry["rotation"]), np.array(entry["position"]))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("release", "kept"),
    [
        (FIRST, ["splat.ply", "cameras.json"]),
        (SECOND, ["splat.ply", "splat.ply.json"]),
        (SECOND, ["site.ply", "site.ply.json"]),
    ],
    ids=short_name,
)
def test_the_old_cameras_give_the_stills(release, kept, tmp_path):
    for name in kept:
        shutil.copy(release / "run" / name, tmp_path)
    in_process.succeed("render", kept[0], "-o", "stills", "--background", "black", cwd=tmp_path)
    renderer = splattrain.Renderer(splattrain.load_splat(release / "run/splat.ply"), device="cpu")
    stills = sorted((tmp_path / "stills").iterdir())
    for entry, path in zip(read_json(release / "run/cameras.json"), stills, strict=True):
        np.testing.assert_allclose(picture(path).astype(int), renderer.render(camera_of(entry)), atol=1)


@pytest.mark.slow
def test_an_old_record_gives_the_place_and_the_run():
    log = in_process.succeed("inspect", SECOND / "run/site.ply")
    for fact in ("-33.8701040, -70.6500000", "542.2 m", "Cameras: 10", "200 steps"):
        assert fact in log


@pytest.mark.slow
def test_an_old_record_knows_which_photos_were_trained_on(scene, tmp_path):
    """Without the first photo, every 8th is one that the run trained on."""
    model = scene / "sparse/0/images.txt"
    model.write_text("".join(f"{line}\n\n" for line in model.read_text().splitlines() if line and NAMES[0] not in line))
    log = in_process.succeed("eval", scene, SECOND / "run/splat.ply", cwd=tmp_path)
    assert "was trained on 2 of the 2 photos" in log


def test_an_old_checkpoint_keeps_every_setting():
    trained = read_json(SECOND / "run/splat.ply.json")["run"]["settings"]
    del trained["device"]  # a run may go on with another machine
    assert_has_settings(splattrain.checkpoint_config(SECOND / "run/splat.ckpt"), trained)


@pytest.mark.parametrize(("release", "step"), [(FIRST, 150), (SECOND, 200)], ids=short_name)
def test_an_old_checkpoint_holds_the_splat_beside_it(release, step, tiny):
    checkpoint = release / "run/splat.ckpt"
    config = splattrain.checkpoint_config(checkpoint).replace(num_iters=step)
    result = splattrain.train(splattrain.load_scene(tiny, config), config, resume=checkpoint)
    np.testing.assert_array_equal(result.gaussians.table, splattrain.load_splat(release / "run/splat.ply").table)


@pytest.mark.slow
@each_release
def test_an_old_run_goes_on_in_its_folder_and_writes_the_same_cameras_json(release, tiny, tmp_path):
    """One more step hardly moves the cameras that the run has refined, so they must come from its checkpoint."""
    folder = copy_of_run(release, tmp_path)
    (folder / "cameras.json").unlink()
    log = succeed("train", tiny, "--resume", "splat.ckpt", "-n", 201, cwd=folder)
    assert float(re.search(r"Held out: PSNR (\S+)", log)[1]) > read_json(release / "run/scores.json")["psnr"] - 0.5
    assert_holds(read_json(folder / "cameras.json"), read_json(release / "run/cameras.json"))


@pytest.mark.slow
def test_a_stopped_run_goes_on_to_its_end(tiny, tmp_path):
    folder = copy_of_run(SECOND, tmp_path)
    log = succeed("train", tiny, "--resume", "splat.ckpt", cwd=folder)
    losses = dict(re.findall(r"^Step (\d+): (\S+)", log, re.MULTILINE))
    assert list(losses) == [str(step) for step in range(210, 301, 10)]
    _, loss_when_stopped = read_json(SECOND / "run/splat.ply.json")["run"]["loss"][-1]
    assert float(losses["300"]) < loss_when_stopped
