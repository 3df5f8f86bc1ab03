"""The settings of a run, each with its range, default and meaning. Flags, help and the docs' tables come from these."""

import dataclasses
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

from splattrain.settings.config_file import read_config_file
from splattrain.settings.declarations import SettingError, between, declared, setting, validate, with_known_names
from splattrain.settings.recipe import Fraction, Recipe
from splattrain.support import limits
from splattrain.support.errors import SplatTrainError

AUTOMATIC_MAX_SIZE = 1600
COLOURS = {"black": (0.0, 0.0, 0.0), "white": (1.0, 1.0, 1.0), "grey": (0.5, 0.5, 0.5), "gray": (0.5, 0.5, 0.5)}
MaskMode = Literal["ignore", "empty"]

# The groups of settings, in the order of the help.
TRAINING = "Training"
CAPTURE = "Casual captures"
PHOTO_SIZE = "Photo size"
HELD_OUT = "Held-out photos"
OUTPUT = "Output"
MACHINE = "Device and memory"
SCENE_FILES = "Scene files and masks"
GROUPS = (TRAINING, CAPTURE, PHOTO_SIZE, HELD_OUT, OUTPUT, MACHINE, SCENE_FILES)


@dataclass(frozen=True, kw_only=True)
class Config:
    """The settings of a run. Each has a flag of the same name."""

    num_iters: Annotated[int, between(1, 10**9)] = setting(
        30_000, "Steps, one view each.", group=TRAINING, other_flags=("-n", "--iterations")
    )
    max_gaussians: Annotated[int, between(1, limits.GAUSSIANS)] | None = setting(
        None,
        "The budget of Gaussians. Unset or 0, it grows with the photos' size and number and with the steps.",
        group=TRAINING,
    )
    sh_degree: Annotated[int, between(0, 3)] = setting(
        3, "The degree of the spherical harmonics, 0 to 3.", group=TRAINING, other_flags=("--sh_degree",)
    )
    ssim_weight: Fraction = setting(0.2, "SSIM's share of the loss.", group=TRAINING)
    background: tuple[Fraction, Fraction, Fraction] = setting(
        COLOURS["black"],
        "The colour behind the splat: black, white, #rrggbb, or R,G,B from 0 to 1.",
        group=TRAINING,
        metavar="COLOUR",
        default_text="black",
    )
    seed: Annotated[int, between(0, 2**63 - 1)] = setting(
        0, "On the CPU, the same seed gives the same splat for any number of threads.", group=TRAINING
    )
    init: Path | None = setting(
        None, "Start from any tool's splat, in the scene's coordinates.", group=TRAINING, metavar="FILE"
    )

    sky: bool = setting(
        True, "If the photos show a sky, put it on a far dome of Gaussians.", group=CAPTURE, other_flags=("--no-sky",)
    )
    exposure: bool = setting(
        True,
        "Allow for each photo's exposure and white balance, and for the lens's vignetting.",
        group=CAPTURE,
        other_flags=("--no-exposure",),
    )
    refine_poses: bool | None = setting(
        None,
        "Correct small errors in the cameras' poses.",
        group=CAPTURE,
        other_flags=("--no-refine-poses",),
        default_text="only for poses from a phone's tracking or a network",
    )
    ignore_passers_by: bool = setting(False, "Ignore people and cars that only some photos show.", group=CAPTURE)
    antialias: bool = setting(
        False, "Train a splat that also looks right when drawn smaller. The file records it.", group=CAPTURE
    )
    depths: Path | None = setting(
        None,
        "A folder of depth maps, metric or relative, to guide training.",
        group=CAPTURE,
        metavar="FOLDER",
        default_text="those that the scene has",
    )
    no_depths: bool = setting(False, "Use no depth maps.", group=CAPTURE)

    # Giving a factor, even 1, lifts the automatic cap. So these two start as None, for "not given",
    # and `__post_init__` fills them in.
    downscale_factor: Annotated[float, between(0, 1024)] = setting(
        None, "Divide the photos' size by this. 1 is full size.", group=PHOTO_SIZE, other_flags=("-d",)
    )
    resolution: Annotated[int, between(-1, limits.IMAGE_SIDE)] | None = setting(
        None,
        "1, 2, 4 or 8 divide the size; -1 caps the width at 1600; any other number is the width.",
        group=PHOTO_SIZE,
        other_flags=("-r",),
    )
    max_size: Annotated[int, between(0, limits.IMAGE_SIDE)] | Literal["auto"] = setting(
        None,
        "Cap the longer side at this many pixels. 0 is no cap.",
        group=PHOTO_SIZE,
        default_text=f"without -d or -r, {AUTOMATIC_MAX_SIZE}, or less if memory is short",
    )

    images: Path | None = setting(
        None, "The folder of photos, within the scene or elsewhere.", group=SCENE_FILES, metavar="FOLDER"
    )
    model: Path | None = setting(None, "The COLMAP model or JSON file to use, such as sparse/1.", group=SCENE_FILES)
    exif: Literal["auto", "apply", "ignore"] = setting(
        "auto", "EXIF orientation. auto applies it only where the camera's size requires it.", group=SCENE_FILES
    )
    masks: Path | None = setting(None, "A folder of masks, or one mask for all photos.", group=SCENE_FILES)
    no_masks: bool = setting(False, "Use no mask files.", group=SCENE_FILES)
    mask_mode: MaskMode = setting("ignore", "What black in a mask means.", group=SCENE_FILES)
    alpha_mode: MaskMode = setting("empty", "What transparency in a photo means.", group=SCENE_FILES)
    invert_masks: bool = setting(False, "Keep the black of masks, not the white.", group=SCENE_FILES)

    eval: bool = setting(
        False, "Hold out every 8th photo by name, and report PSNR and SSIM.", group=HELD_OUT, other_flags=("--no-eval",)
    )
    val: bool = setting(False, "Hold out one photo, and report its loss and PSNR.", group=HELD_OUT)
    val_image: str | None = setting(
        None, "The one photo to hold out.", group=HELD_OUT, metavar="NAME", default_text="random"
    )
    eval_every: Annotated[int, between(0, 10**9)] = setting(
        0, "Also score the held-out photos every so many steps.", group=HELD_OUT, metavar="STEPS", default_text="never"
    )

    device: str = setting(
        "auto", "Where to compute. AMD GPUs are cuda too.", group=MACHINE, metavar="auto|cpu|cuda[:N]"
    )
    data_device: str = setting(
        "auto",
        "Where photos are kept. auto keeps them on the GPU if they fit.",
        group=MACHINE,
        other_flags=("--data_device",),
        metavar="auto|cpu|cuda",
    )
    rasterizer: Literal["auto", "gsplat", "triton"] = setting(
        "auto", "What blends on a GPU. auto takes gsplat if its kernels are compiled, else triton.", group=MACHINE
    )
    optimizer: Literal["auto", "apex", "torch", "dense", "visible"] = setting(
        "auto", "visible steps the Gaussians in view, and the others step all. auto is visible.", group=MACHINE
    )
    image_memory: Annotated[float, between(0, 2**20)] | None = setting(
        None, "The memory that photos may take. The rest go to a scratch file.", group=MACHINE, metavar="GIB"
    )
    rank_timeout: Annotated[float, between(1, 10**6)] = setting(
        300.0, "Under torchrun, how long to wait for another process.", group=MACHINE, metavar="SECONDS"
    )

    save_every: Annotated[int, between(-1, 10**9)] = setting(
        -1,
        "Also write splat_STEP.ply every so many steps.",
        group=OUTPUT,
        other_flags=("-s",),
        metavar="STEPS",
        default_text="never",
    )
    checkpoint_every: Annotated[float, between(0, 10**9)] = setting(
        300.0, "The time between checkpoints. 0 writes only the last.", group=OUTPUT, metavar="SECONDS"
    )
    keep_crs: bool = setting(False, "Write even a georeferenced scene in its own coordinates.", group=OUTPUT)

    recipe: Recipe = field(default_factory=Recipe)

    def __post_init__(self) -> None:
        if self.max_size is None:
            size_is_given = self.downscale_factor is not None or self.resolution is not None
            object.__setattr__(self, "max_size", 0 if size_is_given else "auto")
        if self.downscale_factor is None:
            object.__setattr__(self, "downscale_factor", 1.0)
        if isinstance(self.max_gaussians, int) and self.max_gaussians == 0:  # as in OpenSplat's command lines
            object.__setattr__(self, "max_gaussians", None)
        if isinstance(self.background, str):
            object.__setattr__(self, "background", _parse_colour(self.background))
        if isinstance(self.recipe, Mapping):
            object.__setattr__(self, "recipe", Recipe(**with_known_names(Recipe, self.recipe)))
        validate(self)
        if not isinstance(self.recipe, Recipe):
            raise SettingError("recipe", self.recipe, "a table of settings")
        if self.resolution == 0:
            raise SettingError("resolution", 0, "1, 2, 4 or 8 to divide the size, or a width in pixels")

    def replace(self, **changes: Any) -> "Config":
        """A copy with some settings changed. `recipe` may be a dict of the recipe's changes."""
        changes = with_known_names(Config, changes)
        if isinstance(changes.get("recipe"), Mapping):
            changes["recipe"] = dataclasses.replace(self.recipe, **with_known_names(Recipe, changes["recipe"]))
        if changes.get("downscale_factor") is not None or changes.get("resolution") is not None:
            changes.setdefault("max_size", 0)
        return dataclasses.replace(self, **changes)

    @staticmethod
    def load(source: str | os.PathLike[str]) -> "Config":
        """A TOML file, or the name of a preset."""
        return apply_file(Config(), source)


def names_in(*groups: str) -> tuple[str, ...]:
    return tuple(field.name for field, declaration in declared(Config) if declaration.group in groups)


SIZE_SETTINGS = names_in(PHOTO_SIZE)
# The settings that `load_scene` acts on.
SCENE_SETTINGS = (*names_in(PHOTO_SIZE, SCENE_FILES), "eval", "val", "val_image")


def values_of(config: Config, names: tuple[str, ...]) -> dict[str, Any]:
    return {name: getattr(config, name) for name in names}


def size_is_automatic(config: Config) -> bool:
    return config.max_size == "auto" and config.downscale_factor == 1 and config.resolution is None


def size_cap(config: Config) -> int:
    """The longest side that a view may have, or 0 for any."""
    if config.max_size != "auto":
        return config.max_size
    return AUTOMATIC_MAX_SIZE if size_is_automatic(config) else 0


def _parse_colour(text: str) -> tuple[float, ...]:
    try:
        if len(text) == len("#rrggbb") and text.startswith("#"):
            return tuple(level / 255 for level in bytes.fromhex(text[1:]))
        return COLOURS.get(text.lower()) or tuple(float(part) for part in text.split(","))
    except ValueError:
        raise SettingError("background", text, "black, white, #rrggbb or R,G,B from 0 to 1") from None


def apply_file(config: Config, source: str | os.PathLike[str]) -> Config:
    path, table = read_config_file(source)
    try:
        return config.replace(**with_known_names(Config, table))
    except SplatTrainError as error:
        raise SplatTrainError(f"{path}: {error}") from None


def to_table(config: Config) -> dict[str, Any]:
    """The settings as JSON values, which `from_table` takes back."""
    return {key: str(value) if isinstance(value, Path) else value for key, value in dataclasses.asdict(config).items()}


def from_table(table: Mapping[str, Any]) -> Config:
    return Config().replace(**with_known_names(Config, table))
