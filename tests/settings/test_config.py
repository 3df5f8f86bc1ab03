import dataclasses
import json
import runpy
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from splattrain import Config, SplatTrainError
from splattrain.cli.flags import Given
from splattrain.settings.config import Recipe, settings_to_share, to_table
from splattrain.settings.config_file import PRESETS, tomllib

ROOT = Path(__file__).parents[2]


def test_the_default_preset_spells_out_the_defaults():
    assert Config.load("default") == Config()
    assert set(tomllib.loads((ROOT / "configs/default.toml").read_text())["recipe"]) == {
        each.name for each in dataclasses.fields(Recipe)
    }
    assert {path.stem for path in (ROOT / "configs").iterdir()} == set(PRESETS)


def test_the_settings_page_is_up_to_date():
    script = runpy.run_path(ROOT / "scripts/write_settings_page.py")
    page = (ROOT / "docs/settings.md").read_text()
    assert "`rms_weight` |" in page and script["filled"](page) == page, "run scripts/write_settings_page.py"


def test_numbers_of_other_types_are_taken_as_they_always_were():
    config = Config(num_iters=3e4, seed=np.int64(3), ssim_weight=np.float32(0.5), downscale_factor=2, max_gaussians=0)
    assert (
        json.dumps([config.num_iters, config.seed, config.ssim_weight, config.downscale_factor])
        == "[30000, 3, 0.5, 2.0]"
    )
    assert config.max_gaussians is None and Config().downscale_factor == 1
    assert Config(val_image="\udcff.png", masks="a").masks == Path("a")


def test_flags_win_over_the_file_and_the_file_over_the_base(tmp_path):
    (path := tmp_path / "a.toml").write_text(
        'num-iters = 5\nseed = 6\neval = true\nbackground = "#ff0000"\n[recipe]\nsh_rate = 0.5'
    )
    config = Given(str(path), flags={"seed": 0, "eval": False, "device": "cpu"}).over(Config.load("classic"))
    assert (config.num_iters, config.seed, config.eval, config.device, config.background) == (
        5,
        0,
        False,
        "cpu",
        (1, 0, 0),
    )
    assert (config.recipe.sh_rate, config.recipe.strategy) == (0.5, "classic")


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("num_iter = 5", "Did you mean num_iters"),
        ("num_iters = 0", "whole number from 1"),
        ("num_iters = 1.5", "whole number"),
        ("num_iters = true", "whole number"),
        ("ssim_weight = nan", "from 0 to 1"),
        ('optimizer = "sgd"', "one of apex, auto"),
        ("background = [1, 1]", "list of 3"),
        ("recipe = 3", "table"),
        ("[recipe]\ncoarse_to_fine = [[0.5, 0.2]]", "factor below 1"),
        ("version = 2", "Upgrade"),
        ('version = "1"', "Write version = 1"),
        ("num_iters = ", "TOML"),
    ],
)
def test_bad_files(tmp_path, text, says):
    (path := tmp_path / "a.toml").write_text(text)
    with pytest.raises(SplatTrainError, match=f"a.toml.*{says}"):
        Config.load(path)


@given(
    st.builds(
        Config,
        num_iters=st.integers(1, 10**9),
        ssim_weight=st.floats(0, 1),
        background=st.tuples(*[st.floats(0, 1)] * 3),
        val_image=st.none() | st.text(),
        masks=st.none() | st.just(Path("a b/c")),
        recipe=st.sampled_from(PRESETS).map(lambda name: Config.load(name).recipe),
    )
)
def test_round_trip_through_json(config):
    assert Config().replace(**json.loads(json.dumps(to_table(config)))) == config


def test_processes_must_share_all_settings_but_their_paths_and_machines():
    own = {
        "init": "a.ply",
        "images": "b",
        "model": "c",
        "masks": "d",
        "depths": "e",
        "lpips_weights": "vgg",
        "device": "cuda:1",
    }
    own |= {"data_device": "cpu", "rasterizer": "triton", "image_memory": 1, "rank_timeout": 5}
    assert settings_to_share(Config(**own)) == settings_to_share(Config())
    assert to_table(Config()).keys() - settings_to_share(Config()).keys() == own.keys()
