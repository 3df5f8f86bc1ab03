import dataclasses
import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from splattrain import Config, SplatTrainError
from splattrain.cli.options import settle
from splattrain.config import PRESETS, Recipe, to_table, tomllib

ROOT = Path(__file__).parents[1]


def test_the_default_preset_spells_out_the_defaults():
    assert Config.load("default") == Config()
    assert set(tomllib.loads((ROOT / "configs/default.toml").read_text())["recipe"]) == {
        each.name for each in dataclasses.fields(Recipe)
    }
    assert {path.stem for path in (ROOT / "configs").iterdir()} == set(PRESETS)


def test_flags_win_over_the_file_and_the_file_over_the_base(tmp_path):
    (path := tmp_path / "a.toml").write_text(
        'num-iters = 5\nseed = 6\neval = true\nbackground = "#ff0000"\n[recipe]\nsh_rate = 0.5'
    )
    config = settle(
        {"config_file": str(path), "seed": 0, "eval": False, "num_iters": None, "cpu": True}, Config.load("classic")
    )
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
        ('optimizer = "sgd"', "one of auto"),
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
