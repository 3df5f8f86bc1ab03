"""Stored settings keep their meaning: in config files, in checkpoints and in records."""

import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest

import splattrain
from splattrain import Config, SplatTrainError
from splattrain.settings import changes
from splattrain.settings.changes import Renamed, flattened
from splattrain.settings.config import to_table
from splattrain.settings.migrate import SETTINGS_VERSION, migrated
from tests.support.runs import succeed_with_warnings, train, warnings_in

FIXTURES = Path(__file__).parents[1] / "fixtures"

# The keys that every stored run has. Never add to these: a new setting gets a row in changes.ADDED.
FIRST_SETTINGS = """
    num_iters max_gaussians sh_degree ssim_weight background seed init downscale_factor resolution images model exif
    masks no_masks mask_mode alpha_mode invert_masks eval val val_image device data_device optimizer image_memory
    rank_timeout save_every checkpoint_every keep_crs
"""
FIRST_RECIPE = """
    strategy mean_rate mean_rate_end scale_rate rotation_rate opacity_rate colour_rate sh_rate long_run_damping cooldown
    betas coarse_to_fine sh_interval refine_spacing budget_scale grow_until refine_until cull_opacity
"""
FIRST_TABLE = dict.fromkeys(FIRST_SETTINGS.split()) | {"recipe": dict.fromkeys(FIRST_RECIPE.split())}
UNUSUAL = Config.load("classic").replace(num_iters=77, background="white", max_size=500, eval=True, masks="m")


def stored(config, recipe=None, **settings):
    table = json.loads(json.dumps(to_table(config))) | settings
    table["recipe"] |= recipe or {}
    return table


def migrated_with_warnings(table, version=SETTINGS_VERSION):
    warnings = []
    return migrated(table, version, "a.ckpt", warnings.append), warnings


def run_json(checkpoint):
    with zipfile.ZipFile(checkpoint) as archive:
        return json.loads(archive.read("run.json"))


def rewrite_run_json(checkpoint, run):
    with zipfile.ZipFile(checkpoint) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(checkpoint, "w") as archive:
        for name, data in (members | {"run.json": json.dumps(run)}).items():
            archive.writestr(name, data)


def test_every_setting_says_what_its_absence_from_a_stored_run_means():
    first = flattened(changes.with_current_names(FIRST_TABLE, 1))
    assert sorted([*first, *changes.ADDED]) == sorted(flattened(to_table(Config()))), (
        "give each new setting a row in ADDED, in splattrain/settings/changes.py"
    )


def test_todays_settings_come_back_as_they_were():
    assert migrated_with_warnings(stored(UNUSUAL)) == (UNUSUAL, [])


@pytest.mark.parametrize("name", ["checkpoint-v1", "checkpoint-v2", "checkpoint-v3", "0.1.0/run/splat"])
def test_an_old_run_keeps_its_settings_and_gains_nothing_that_came_later(name):
    table = run_json(FIXTURES / f"{name}.ckpt")["config"]
    config, warnings = migrated_with_warnings(table)
    assert warnings == []
    assert flattened(stored(config)).items() >= flattened(table).items()
    assert (config.sky, config.exposure, config.refine_poses, config.no_depths) == (False, False, False, True)

    # The original recipe has none of the later methods either. In these keys, only it turns them off another way.
    turned_off_otherwise = {"long_run_noise_views", "strided_until", "reduced_blur_power"}
    classic = Config.load("classic").recipe
    for key in vars(classic).keys() - table["recipe"].keys():
        assert getattr(config.recipe, key) == (0 if key in turned_off_otherwise else getattr(classic, key)), key


def test_a_config_file_that_lacks_a_key_takes_todays_default(tmp_path):
    (tmp_path / "a.toml").write_text("version = 1\nnum_iters = 5\n[recipe]\nsh_rate = 0.5")
    assert Config.load(tmp_path / "a.toml") == Config(num_iters=5, recipe={"sh_rate": 0.5})


def test_an_unknown_key_is_named_and_the_others_still_count():
    config, warnings = migrated_with_warnings(stored(UNUSUAL, recipe={"wobble": 1}, mesh=True))
    assert config == UNUSUAL
    assert len(warnings) == 2
    assert "a.ckpt has the setting 'mesh'" in warnings[0]
    assert "'recipe.wobble'" in warnings[1]


def test_a_value_that_cannot_be_taken_is_named_and_the_others_still_count():
    config, warnings = migrated_with_warnings(
        stored(UNUSUAL, recipe={"strategy": "mcmc", "coarse_to_fine": [[2, 2]]}, background="plaid")
    )
    defaults = {"strategy": "budget", "coarse_to_fine": Config().recipe.coarse_to_fine}
    assert config == UNUSUAL.replace(background="black", recipe=defaults)
    assert len(warnings) == 3
    for warning, named in zip(warnings, ("background = 'plaid'", "strategy = 'mcmc'", "coarse_to_fine"), strict=True):
        assert named in warning


def test_a_later_version_is_a_warning():
    config, (warning,) = migrated_with_warnings(stored(UNUSUAL), SETTINGS_VERSION + 1)
    assert config == UNUSUAL
    assert "later splattrain" in warning


def test_a_key_that_was_lost_is_named():
    table = stored(UNUSUAL)
    del table["num_iters"]
    config, (warning,) = migrated_with_warnings(table)
    assert config == UNUSUAL.replace(num_iters=Config().num_iters)
    assert "does not state num_iters" in warning


@pytest.fixture
def with_renamed_keys(monkeypatch):
    """As if version 2 had renamed a setting and a key of the recipe, and version 3 that setting again."""
    rows = (
        Renamed("steps", "iterations", version=2),
        Renamed("recipe.sh_speed", "recipe.sh_rate", version=2),
        Renamed("iterations", "num_iters", version=3),
    )
    monkeypatch.setattr(changes, "RENAMED", rows)
    monkeypatch.setattr(changes, "SETTINGS_VERSION", 3)


def test_a_renamed_key_is_read_from_a_stored_run(with_renamed_keys):
    table = stored(UNUSUAL)
    table["steps"] = table.pop("num_iters")
    table["recipe"]["sh_speed"] = table["recipe"].pop("sh_rate")
    assert migrated_with_warnings(table, version=1) == (UNUSUAL, [])


@pytest.mark.parametrize(
    "text",
    [
        "steps = 5\n[recipe]\nsh-speed = 0.5",
        "version = 1\nsteps = 5\n[recipe]\nsh_speed = 0.5",
        "version = 2\niterations = 5\n[recipe]\nsh_rate = 0.5",
        "num_iters = 5\n[recipe]\nsh_rate = 0.5",
    ],
)
def test_a_renamed_key_is_read_from_a_config_file(with_renamed_keys, tmp_path, text):
    (tmp_path / "a.toml").write_text(text)
    assert Config.load(tmp_path / "a.toml") == Config(num_iters=5, recipe={"sh_rate": 0.5})


def test_an_old_name_in_a_file_of_a_later_version_is_unknown(with_renamed_keys, tmp_path):
    (tmp_path / "a.toml").write_text("version = 2\n[recipe]\nsh_speed = 0.5")
    with pytest.raises(SplatTrainError, match="no setting 'sh_speed'"):
        Config.load(tmp_path / "a.toml")


@pytest.fixture
def from_a_later_release(tmp_path):
    path = Path(shutil.copy(FIXTURES / "checkpoint-v4.ckpt", tmp_path / "splat.ckpt"))
    run = run_json(path)
    run["config"]["recipe"]["wobble"] = 1
    rewrite_run_json(path, run)
    return path


def test_a_checkpoint_with_an_unknown_setting_resumes_as_without_it(tiny, from_a_later_release):
    result, events = train(tiny, resume=from_a_later_release)
    plain, plain_events = train(tiny, resume=FIXTURES / "checkpoint-v4.ckpt")
    np.testing.assert_array_equal(result.gaussians.table, plain.gaussians.table)
    assert warnings_in(events).count("recipe.wobble") == 1
    assert "setting" not in warnings_in(plain_events)


@pytest.mark.slow
def test_the_command_warns_of_an_unknown_setting_once(tiny, from_a_later_release):
    log = succeed_with_warnings("train", tiny, "--resume", "splat.ckpt", cwd=from_a_later_release.parent)
    assert log.count("splat.ckpt has the setting 'recipe.wobble'") == 1


def test_a_checkpoint_stores_the_version_of_its_settings(tiny, tmp_path):
    train(tiny, tmp_path / "splat.ply", num_iters=2)
    run = run_json(tmp_path / "splat.ckpt")
    assert run["settings_version"] == SETTINGS_VERSION
    rewrite_run_json(tmp_path / "splat.ckpt", run | {"settings_version": SETTINGS_VERSION + 1})
    assert "later splattrain" in warnings_in(train(tiny, resume=tmp_path / "splat.ckpt")[1])


def test_a_resumed_run_leaves_the_machines_settings_behind(from_a_later_release):
    run = run_json(from_a_later_release)
    machine = {"device": "cuda:3", "data_device": "cuda", "rasterizer": "gsplat", "image_memory": 2, "rank_timeout": 9}
    run["config"] |= machine | {"optimizer": "apex"}
    rewrite_run_json(from_a_later_release, run)
    expected = splattrain.checkpoint_config(FIXTURES / "checkpoint-v4.ckpt").replace(optimizer="dense")
    assert splattrain.checkpoint_config(from_a_later_release) == expected
