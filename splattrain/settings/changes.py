"""How the settings have changed since the first stored file. A key of the recipe is written `recipe.KEY`.

To add a setting, add a row to ADDED. To rename one, raise SETTINGS_VERSION and add a row to RENAMED.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

SETTINGS_VERSION = 1
RECIPE_PREFIX = "recipe."


class Renamed(NamedTuple):
    old: str
    new: str
    version: int  # the first settings version that has the new name


RENAMED: tuple[Renamed, ...] = ()  # oldest first

# For each setting that a stored run may lack, the value that behaves as splattrain did before it existed.
ADDED: dict[str, Any] = {
    "max_size": 0,
    "eval_every": 0,
    "lpips": None,
    "lpips_weights": None,
    "blocks": 1,
    "sky": False,
    "exposure": False,
    "vignetting": True,  # no effect without exposure
    "refine_poses": False,
    "camera_motion": False,
    "ignore_passers_by": False,
    "smooth_surfaces": False,
    "antialias": False,
    "depths": None,
    "no_depths": True,
    "rasterizer": "auto",
    "recipe.view_order": "shuffled",
    "recipe.rms_weight": 0.0,
    "recipe.random_background_until": 1.0,
    "recipe.opacity_noise": 0.0,
    "recipe.opacity_noise_views": 20,  # no effect without opacity_noise
    "recipe.long_run_noise_views": 0,
    "recipe.long_run_dropout": 0.0,
    "recipe.long_run_aspect": 0.0,
    "recipe.start_opacity": 0.1,
    "recipe.start_scale": 1.0,
    "recipe.seed_share": 0.0,
    "recipe.stereo_share": 0.0,
    "recipe.mean_rate_delay": 1.0,
    "recipe.mean_rate_by_size": 0.0,
    "recipe.mean_rate_by_axis": 0.0,  # so the stored moments of the positions stay along the world's axes
    "recipe.sh_views": 1,
    "recipe.sh_decay": 0.0,
    "recipe.hidden_transmittance": 0.0,
    "recipe.long_run_coarse_power": 0.0,
    "recipe.strided_until": 0.0,
    "recipe.reduced_blur_power": 0.0,
    "recipe.clearance": 0.0,
    "recipe.floater_views": 0,
    "recipe.smallest_width": 0.0,
    "recipe.largest_size": 0.0,
    "recipe.largest_size_from": 5000,
    "recipe.largest_survey_size": 0.0,
    "recipe.free_space_weight": 0.0,
    "recipe.normal_weight": 0.05,  # no effect without smooth_surfaces
    "recipe.correct_drift": True,
    "recipe.depth_weight": 0.3,  # no effect with no_depths
}


def flattened(table: Mapping[str, Any]) -> dict[str, Any]:
    """The table with the keys of its recipe among the others."""
    recipe = table.get("recipe")
    if not isinstance(recipe, Mapping):
        return dict(table)
    others = {key: value for key, value in table.items() if key != "recipe"}
    return others | {RECIPE_PREFIX + key: value for key, value in recipe.items()}


def nested(values: Mapping[str, Any]) -> dict[str, Any]:
    """The inverse of `flattened`."""
    table = {key: value for key, value in values.items() if not key.startswith(RECIPE_PREFIX)}
    recipe = {key.removeprefix(RECIPE_PREFIX): value for key, value in values.items() if key not in table}
    if recipe:
        table.setdefault("recipe", recipe)
    return table


def with_current_names(table: Mapping[str, Any], version: int) -> dict[str, Any]:
    """A table of settings of that version, with each renamed key under the name that it has now."""
    values = flattened(table)
    for row in RENAMED:
        if version < row.version:
            values = {row.new if key.replace("-", "_") == row.old else key: value for key, value in values.items()}
    return nested(values)
