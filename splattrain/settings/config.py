"""The settings of a run, each with its range, default and meaning. Flags, help and the docs' tables come from these."""

import dataclasses
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from splattrain.settings.config_file import read_config_file
from splattrain.settings.declarations import Scope, SettingError, between, declared, setting, validate, with_known_names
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
        30_000,
        "The number of training steps. Each step trains on one photo.",
        group=TRAINING,
        other_flags=("-n", "--iterations"),
    )
    max_gaussians: Annotated[int, between(1, limits.GAUSSIANS)] | None = setting(
        None,
        "The budget: the most Gaussians that the splat may have. "
        "If it is unset or 0, it is chosen from the photos' size and number, the site's area and the number of steps.",
        group=TRAINING,
    )
    blocks: Annotated[int, between(1, limits.BLOCKS)] | Literal["auto"] = setting(
        "auto",
        "Cut the scene into this many blocks, which share the budget and each train for num_iters steps, and merge "
        "them into one splat. auto uses blocks only if the budget does not fit in memory.",
        group=TRAINING,
        metavar="N|auto",
    )
    sh_degree: Annotated[int, between(0, 3)] = setting(
        3,
        "How much colour may change with the viewing direction: the degree of the spherical harmonics, from 0 (not "
        "at all) to 3.",
        group=TRAINING,
        other_flags=("--sh_degree",),
    )
    ssim_weight: Fraction = setting(0.2, "The weight of SSIM in the loss. L1 has the rest.", group=TRAINING)
    background: tuple[Fraction, Fraction, Fraction] = setting(
        COLOURS["black"],
        "The colour behind the splat: black, white, #rrggbb, or R,G,B from 0 to 1.",
        group=TRAINING,
        metavar="COLOUR",
        default_text="black",
    )
    seed: Annotated[int, between(0, 2**63 - 1)] = setting(
        0, "The random seed. On the CPU, the same seed gives the same splat for any number of threads.", group=TRAINING
    )
    init: Path | None = setting(
        None,
        "Initialise the Gaussians from this splat, which any tool may have trained on the same scene.",
        group=TRAINING,
        metavar="FILE",
    )

    sky: bool = setting(
        True,
        "Keep the sky from becoming floaters. If the photos show a sky, it is put on a distant dome of Gaussians.",
        group=CAPTURE,
        other_flags=("--no-sky",),
    )
    exposure: bool = setting(
        True,
        "Compensate for each photo's exposure and white balance.",
        group=CAPTURE,
        other_flags=("--no-exposure",),
    )
    vignetting: bool = setting(
        False,
        "Keep the dark corners of each lens out of the splat's colours. It is then evenly lit, as a map should be, "
        "and less like its photos. It has no effect with --no-exposure.",
        group=CAPTURE,
        other_flags=("--no-vignetting",),
    )
    refine_poses: bool | None = setting(
        None,
        "Optimise the camera poses too, to correct small errors in them.",
        group=CAPTURE,
        other_flags=("--no-refine-poses",),
        default_text="on only for poses from a phone's tracking or a neural network",
    )
    camera_motion: bool | None = setting(
        None,
        "Undo the motion blur and the rolling shutter of a moving camera.",
        group=CAPTURE,
        other_flags=("--no-camera-motion",),
        default_text="on only for the frames of a video",
    )
    ignore_passers_by: bool = setting(
        False, "Leave out things that only some photos show, such as people and cars.", group=CAPTURE
    )
    smooth_surfaces: bool = setting(
        False,
        "Train for a smoother mesh of plain or glossy surfaces. It is slower, and rounds off the finest detail.",
        group=CAPTURE,
    )
    antialias: bool = setting(
        False,
        "Train an antialiased splat, which also looks right from far away or at a lower resolution. "
        "The file is marked as antialiased.",
        group=CAPTURE,
    )
    depths: Path | None = setting(
        None,
        "A folder of depth maps, metric or relative. They initialise Gaussians and add a depth loss.",
        group=CAPTURE,
        metavar="FOLDER",
        default_text="the scene's own",
    )
    no_depths: bool = setting(False, "Do not use depth maps, even if the scene has them.", group=CAPTURE)

    # Giving a factor, even 1, lifts the automatic cap. So these two start as None, for "not given",
    # and `__post_init__` fills them in.
    downscale_factor: Annotated[float, between(0, 1024)] = setting(
        None,
        "Divide the photos' width and height by this. 1 trains at full size.",
        scope=Scope.SCENE,
        group=PHOTO_SIZE,
        other_flags=("-d",),
    )
    resolution: Annotated[int, between(-1, limits.IMAGE_SIDE)] | None = setting(
        None,
        "The photo size, as in Inria's trainer: 1, 2, 4 or 8 divides it, -1 limits the width to 1600, and any other "
        "number is the width in pixels.",
        scope=Scope.SCENE,
        group=PHOTO_SIZE,
        other_flags=("-r",),
    )
    max_size: Annotated[int, between(0, limits.IMAGE_SIDE)] | Literal["auto"] = setting(
        None,
        "Shrink photos whose longer side is over this many pixels. 0 is no limit.",
        scope=Scope.SCENE,
        group=PHOTO_SIZE,
        default_text=f"without -d or -r, {AUTOMATIC_MAX_SIZE}, or less if memory is short",
    )

    images: Path | None = setting(
        None,
        "The folder of photos, inside the scene or elsewhere.",
        scope=Scope.SCENE,
        group=SCENE_FILES,
        metavar="FOLDER",
    )
    model: Path | None = setting(
        None,
        "The COLMAP model or file of cameras to use if the scene has several, such as sparse/1.",
        scope=Scope.SCENE,
        group=SCENE_FILES,
    )
    exif: Literal["auto", "apply", "ignore"] = setting(
        "auto",
        "Whether to rotate photos by their EXIF orientation. "
        "auto rotates a photo only if it would not fit its camera otherwise.",
        scope=Scope.SCENE,
        group=SCENE_FILES,
    )
    masks: Path | None = setting(
        None, "A folder of masks, or one mask for all photos.", scope=Scope.SCENE, group=SCENE_FILES
    )
    no_masks: bool = setting(
        False, "Do not use mask files, even if the scene has them.", scope=Scope.SCENE, group=SCENE_FILES
    )
    mask_mode: MaskMode = setting(
        "ignore",
        "What the black pixels of a mask mean: ignore leaves them out of the loss, and empty trains them to be "
        "transparent.",
        scope=Scope.SCENE,
        group=SCENE_FILES,
    )
    alpha_mode: MaskMode = setting(
        "empty",
        "What the transparent pixels of a photo mean: empty trains them to be transparent, and ignore leaves them "
        "out of the loss.",
        scope=Scope.SCENE,
        group=SCENE_FILES,
    )
    invert_masks: bool = setting(
        False, "Keep the black pixels of masks instead of the white ones.", scope=Scope.SCENE, group=SCENE_FILES
    )

    eval: bool = setting(
        False,
        "Hold every 8th photo, in order of name, out of training, and report PSNR and SSIM on those.",
        scope=Scope.SCENE,
        group=HELD_OUT,
        other_flags=("--no-eval",),
    )
    val: bool = setting(
        False, "Hold one photo out of training, and report its loss and PSNR.", scope=Scope.SCENE, group=HELD_OUT
    )
    val_image: str | None = setting(
        None,
        "The name of the one photo to hold out.",
        scope=Scope.SCENE,
        group=HELD_OUT,
        metavar="NAME",
        default_text="random",
    )
    lpips: bool | None = setting(
        None,
        "Also report LPIPS, as the 3DGS paper computes it. It needs the lpips extra, and downloads VGG16 once.",
        scope=Scope.OUTPUT,
        group=HELD_OUT,
        other_flags=("--no-lpips",),
        default_text="off, unless --lpips-weights is given",
    )
    lpips_weights: Path | None = setting(
        None,
        "Take VGG16 from this folder, which holds the model.safetensors of timm/vgg16.tv_in1k, and download nothing.",
        scope=Scope.OUTPUT,
        group=HELD_OUT,
        metavar="FOLDER",
    )
    eval_every: Annotated[int, between(0, 10**9)] = setting(
        0,
        "Also score the held-out photos during training, at this interval in steps.",
        scope=Scope.OUTPUT,
        group=HELD_OUT,
        metavar="STEPS",
        default_text="never",
    )

    device: str = setting(
        "auto",
        "The device to train or render on. An AMD GPU is also called cuda.",
        scope=Scope.MACHINE,
        group=MACHINE,
        metavar="auto|cpu|cuda[:N]",
    )
    data_device: str = setting(
        "auto",
        "Where the photos are kept during training. auto keeps them on the GPU if they fit.",
        scope=Scope.MACHINE,
        group=MACHINE,
        other_flags=("--data_device",),
        metavar="auto|cpu|cuda",
    )
    rasterizer: Literal["auto", "gsplat", "triton"] = setting(
        "auto",
        "The GPU rasterizer. auto takes gsplat if its kernels are already compiled, and otherwise triton.",
        scope=Scope.MACHINE,
        group=MACHINE,
    )
    optimizer: Literal["auto", "apex", "torch", "dense", "visible"] = setting(
        "auto",
        "Which Gaussians Adam updates in a step: visible updates those in view, and dense updates all. "
        "apex and torch are dense, with that library's Adam on a GPU. "
        "auto is visible, except on a GPU where only gsplat works.",
        group=MACHINE,
    )
    image_memory: Annotated[float, between(0, 2**20)] | None = setting(
        None,
        "The most memory that the decoded photos may take, in GiB. The rest are kept in a temporary file.",
        scope=Scope.MACHINE,
        group=MACHINE,
        metavar="GIB",
    )
    rank_timeout: Annotated[float, between(1, 10**6)] = setting(
        300.0,
        "Under torchrun, how many seconds to wait for another process before giving up.",
        scope=Scope.MACHINE,
        group=MACHINE,
        metavar="SECONDS",
    )

    save_every: Annotated[int, between(-1, 10**9)] = setting(
        -1,
        "Also save the splat during training, as splat_STEP.ply, at this interval in steps.",
        scope=Scope.OUTPUT,
        group=OUTPUT,
        other_flags=("-s",),
        metavar="STEPS",
        default_text="never",
    )
    checkpoint_every: Annotated[float, between(0, 10**9)] = setting(
        300.0,
        "The seconds between checkpoints. With 0, one is written only when the run ends or is stopped.",
        scope=Scope.OUTPUT,
        group=OUTPUT,
        metavar="SECONDS",
    )
    keep_crs: bool = setting(
        False,
        "Write a georeferenced scene in its original coordinates, not moved to the origin. "
        "Most viewers cannot open such a file.",
        scope=Scope.OUTPUT,
        group=OUTPUT,
    )

    recipe: Recipe = field(default_factory=Recipe)

    def __post_init__(self) -> None:
        if self.max_size is None:
            size_is_given = self.downscale_factor is not None or self.resolution is not None
            object.__setattr__(self, "max_size", 0 if size_is_given else "auto")
        if self.downscale_factor is None:
            object.__setattr__(self, "downscale_factor", 1.0)
        if isinstance(self.max_gaussians, int) and self.max_gaussians == 0:  # as in OpenSplat's command lines
            object.__setattr__(self, "max_gaussians", None)
        if isinstance(self.blocks, str) and self.blocks.isdecimal():  # from the command line
            object.__setattr__(self, "blocks", int(self.blocks))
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


def _names_with(scope: Scope) -> tuple[str, ...]:
    return tuple(field.name for field, declaration in declared(Config) if declaration.scope is scope)


SIZE_SETTINGS = names_in(PHOTO_SIZE)
SCENE_SETTINGS = _names_with(Scope.SCENE)
OUTPUT_SETTINGS = _names_with(Scope.OUTPUT)
MACHINE_SETTINGS = _names_with(Scope.MACHINE)
PATH_SETTINGS = tuple(field.name for field, _ in declared(Config) if Path in get_args(field.type))


def values_of(config: Config, names: tuple[str, ...]) -> dict[str, Any]:
    return {name: getattr(config, name) for name in names}


def size_is_automatic(config: Config) -> bool:
    return config.max_size == "auto" and config.downscale_factor == 1 and config.resolution is None


def size_cap(config: Config) -> int:
    """The longest side that a view may have, or 0 for any."""
    if config.max_size != "auto":
        return config.max_size
    return AUTOMATIC_MAX_SIZE if size_is_automatic(config) else 0


def wants_lpips(config: Config) -> bool:
    return config.lpips_weights is not None if config.lpips is None else config.lpips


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


def settings_to_share(config: Config) -> dict[str, Any]:
    """As JSON values, the settings on which the processes of a run must agree. Each machine has its own paths."""
    return {key: value for key, value in to_table(config).items() if key not in MACHINE_SETTINGS + PATH_SETTINGS}
