"""Every setting, with its default and meaning, and the TOML files that hold them."""

import dataclasses
import difflib
import math
import os
import sys
import types
import typing
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from splattrain import limits
from splattrain.errors import SplatTrainError, reason
from splattrain.text import excerpt, open_text

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

VERSION = 1
PRESETS = ("fast", "default", "quality", "classic")
COLOURS = {"black": (0.0, 0.0, 0.0), "white": (1.0, 1.0, 1.0), "grey": (0.5, 0.5, 0.5), "gray": (0.5, 0.5, 0.5)}
# The settings that `load_scene` acts on.
SCENE_SETTINGS = (
    "downscale_factor", "resolution", "images", "model", "exif", "masks", "no_masks", "mask_mode", "alpha_mode",
    "invert_masks", "eval", "val", "val_image",
)  # fmt: skip
MaskMode = Literal["ignore", "empty"]


def _within(default: Any, low: float, high: float) -> Any:
    return field(default=default, metadata={"range": (low, high)})


def _convert(kind: Any, value: Any, bounds: tuple[float, float]) -> Any:
    """`value` as the annotated type. Raises ValueError with what was expected."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):
        return None if value is None else _convert(arguments[0], value, bounds)
    if origin is Literal:
        if isinstance(value, str) and value in arguments:
            return value
        raise ValueError("one of " + ", ".join(arguments))
    if origin is tuple:
        if isinstance(value, list | tuple) and (arguments[-1] is ... or len(value) == len(arguments)):
            return tuple(_convert(arguments[0], each, bounds) for each in value)
        raise ValueError("a list" if arguments[-1] is ... else f"a list of {len(arguments)} numbers")
    if kind in (int, float):
        number = hasattr(value, "__float__") and not isinstance(value, bool)
        if number and bounds[0] <= value <= bounds[1] and (kind is float or value == int(value)):
            return kind(value)
        raise ValueError(f"a {'whole ' * (kind is int)}number from {bounds[0]} to {bounds[1]}")
    if kind is Path and isinstance(value, str | os.PathLike) and "\0" not in str(value):
        return Path(value)
    if kind is Recipe and isinstance(value, Mapping):
        return Recipe(**_known(Recipe, value))
    if isinstance(value, kind):
        return value
    raise ValueError({bool: "true or false", str: "text", Path: "a path"}.get(kind, "a table of settings"))


def _validate(settings: Any) -> None:
    for each in dataclasses.fields(settings):
        value = getattr(settings, each.name)
        try:
            object.__setattr__(
                settings, each.name, _convert(each.type, value, each.metadata.get("range", (0, math.inf)))
            )
        except ValueError as error:
            raise SplatTrainError(f"{each.name} is {excerpt(value)}. Make it {error}.") from None


def _known(kind: Any, table: Mapping[str, Any]) -> dict[str, Any]:
    names, found = [each.name for each in dataclasses.fields(kind)], {}
    for key, value in table.items():
        if (name := key.replace("-", "_")) not in names:
            close = difflib.get_close_matches(name, names, 1)
            advice = f"Did you mean {close[0]}?" if close else f"The settings are {', '.join(names)}."
            raise SplatTrainError(f"there is no setting {excerpt(key)}. {advice}")
        found[name] = value
    return found


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """What decides quality. configs/default.toml explains each value."""

    strategy: Literal["budget", "classic"] = "budget"
    view_order: Literal["spread", "shuffled"] = "spread"
    rms_weight: float = _within(1.0, 0, 100)
    opacity_noise: float = _within(1.5, 0, 10)
    opacity_noise_views: int = _within(20, 1, 10**6)
    start_opacity: float = _within(0.3, 0.01, 0.99)
    start_scale: float = _within(0.45, 0.001, 100)
    seed_share: float = _within(0.1, 0, 0.9)
    mean_rate: float = _within(8e-4, 0, 1)
    mean_rate_end: float = _within(1.6e-5, 0, 1)
    mean_rate_delay: float = _within(2.0, 0.1, 100)
    mean_rate_by_size: float = _within(0.7, 0, 2)
    scale_rate: float = _within(0.045, 0, 1)
    rotation_rate: float = _within(0.008, 0, 1)
    opacity_rate: float = _within(0.12, 0, 1)
    colour_rate: float = _within(0.008, 0, 1)
    sh_rate: float = _within(0.006, 0, 1)
    sh_views: int = _within(250, 1, 10**6)
    long_run_damping: float = _within(0.15, 0, 1)
    cooldown: float = _within(0.45, 0, 1)
    betas: tuple[float, float] = _within((0.9, 0.95), 0.01, 0.99999)
    coarse_to_fine: tuple[tuple[float, float], ...] = _within(((0.08, 4), (0.3, 2)), 0, 64)
    sh_interval: float = _within(0.03, 0, 1)
    refine_spacing: float = _within(1.0, 0.01, 1000)
    budget_scale: float = _within(1.0, 0.001, 1000)
    grow_until: float = _within(0.7, 0, 1)
    refine_until: float = _within(0.8, 0, 1)
    cull_opacity: float = _within(0.05, 0, 0.5)
    clearance: float = _within(0.6, 0, 1)

    def __post_init__(self) -> None:
        _validate(self)
        if any(factor < 1 or until > 1 for until, factor in self.coarse_to_fine):
            raise SplatTrainError(
                "coarse_to_fine holds a time above 1 or a factor below 1. Give pairs such as [0.25, 4]."
            )


@dataclass(frozen=True, kw_only=True)
class Config:
    """The settings of a run. Each has a flag of the same name; docs/settings.md explains them."""

    num_iters: int = _within(30_000, 1, 10**9)
    max_gaussians: int | None = _within(None, 1, limits.GAUSSIANS)
    sh_degree: int = _within(3, 0, 3)
    ssim_weight: float = _within(0.2, 0, 1)
    background: tuple[float, float, float] = _within(COLOURS["black"], 0, 1)
    seed: int = _within(0, 0, 2**63 - 1)
    init: Path | None = None

    downscale_factor: float = _within(1.0, 0, 1024)
    resolution: int | None = _within(None, -1, limits.IMAGE_SIDE)
    images: Path | None = None
    model: Path | None = None
    exif: Literal["auto", "apply", "ignore"] = "auto"
    masks: Path | None = None
    no_masks: bool = False
    mask_mode: MaskMode = "ignore"
    alpha_mode: MaskMode = "empty"
    invert_masks: bool = False
    eval: bool = False
    val: bool = False
    val_image: str | None = None

    device: str = "auto"
    data_device: str = "auto"
    optimizer: Literal["auto", "apex", "torch", "dense", "visible"] = "auto"
    image_memory: float | None = _within(None, 0, 2**20)  # GiB
    rank_timeout: float = _within(300.0, 1, 10**6)  # seconds

    save_every: int = _within(-1, -1, 10**9)
    checkpoint_every: float = _within(300.0, 0, 10**9)  # seconds
    keep_crs: bool = False

    recipe: Recipe = field(default_factory=Recipe)

    def __post_init__(self) -> None:
        if isinstance(self.background, str):
            object.__setattr__(self, "background", parse_colour(self.background))
        _validate(self)
        if self.resolution == 0:
            raise SplatTrainError("resolution is 0. Make it 1, 2, 4 or 8 to divide the size, or a width in pixels.")

    def replace(self, **changes: Any) -> "Config":
        """A copy with some settings changed. `recipe` may be a dict of the recipe's changes."""
        if isinstance(changes.get("recipe"), Mapping):
            changes["recipe"] = dataclasses.replace(self.recipe, **_known(Recipe, changes["recipe"]))
        return dataclasses.replace(self, **_known(Config, changes))

    @staticmethod
    def load(source: str | os.PathLike[str]) -> "Config":
        """A TOML file, or the name of a preset. Paths in a file are relative to the scene."""
        return apply_file(Config(), source)


def parse_colour(text: str) -> tuple[float, ...]:
    try:
        if len(text) == 7 and text.startswith("#"):
            return tuple(level / 255 for level in bytes.fromhex(text[1:]))
        return COLOURS.get(text.lower()) or tuple(float(part) for part in text.split(","))
    except ValueError:
        raise SplatTrainError(
            f"background is {excerpt(text)}. Make it black, white, #rrggbb or R,G,B from 0 to 1."
        ) from None


def _locate(source: str | os.PathLike[str]) -> Path:
    if isinstance(source, str) and source in PRESETS:
        package = Path(__file__).parent  # a wheel holds the presets; a checkout has them beside the package
        return next(
            path for folder in (package, package.parent) if (path := folder / "configs" / f"{source}.toml").exists()
        )
    if not os.path.exists(source):
        raise SplatTrainError(
            f"There is no config file or preset {source}. Give a TOML file, or one of {', '.join(PRESETS)}."
        )
    return Path(source)


def apply_file(config: Config, source: str | os.PathLike[str]) -> Config:
    path = _locate(source)
    limits.checked_size(path, limits.CONFIG_BYTES, "Give a TOML file of settings.")
    try:
        with open_text(path) as file:
            table = tomllib.loads(file.read())
    except (OSError, ValueError, RecursionError) as error:
        raise SplatTrainError(f"{path} is not readable TOML: {reason(error)}. Correct it.") from error
    if (version := table.pop("version", VERSION)) != VERSION:
        remedy = (
            "Upgrade splattrain." if isinstance(version, int) and version > VERSION else f"Write version = {VERSION}."
        )
        raise SplatTrainError(f"{path} has version {excerpt(version)}, and this splattrain reads {VERSION}. {remedy}")
    try:
        return config.replace(**_known(Config, table))
    except SplatTrainError as error:
        raise SplatTrainError(f"{path}: {error}") from None


def to_table(config: Config) -> dict[str, Any]:
    """The settings as JSON values, which `Config().replace` takes back."""
    return {key: str(value) if isinstance(value, Path) else value for key, value in dataclasses.asdict(config).items()}
