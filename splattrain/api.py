"""Training, rendering, scoring, editing and meshing, as `splattrain` exports them."""

import os
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np
from torch import Tensor

from splattrain.editing.aligning import in_scene, with_cameras_of
from splattrain.editing.cutout.masks import own_masks
from splattrain.editing.edits import Editor, Edits
from splattrain.editing.evidence import TrainingPhotos
from splattrain.events import Control, Event, Score
from splattrain.export.mesh import Placing, write_mesh
from splattrain.export.page import write_page
from splattrain.export.presenting import presented
from splattrain.export.write import write_output
from splattrain.formats.splat import Encoding, check_format
from splattrain.geometry.camera import Camera, NamedCamera
from splattrain.geometry.gaussians import Gaussians
from splattrain.geometry.mesh import Mesh
from splattrain.geometry.splat import Splat
from splattrain.meshing.build import MeshOptions, build_mesh
from splattrain.photo import Colour
from splattrain.rendering import renderer
from splattrain.rendering.lpips.metric import open_lpips
from splattrain.scene.scene import Scene
from splattrain.settings.config import Config
from splattrain.storage.open import open_gaussians
from splattrain.storage.overwrite import OverwritePolicy
from splattrain.storage.privacy import ANONYMOUS_CAMERA
from splattrain.storage.save import SaveOptions
from splattrain.storage.splat_file import SplatFile
from splattrain.training.custom_loss import loss_of
from splattrain.training.run import Job, run_job, stored_config
from splattrain.training.terms.custom_loss import Step

PathLike = str | os.PathLike[str]


@dataclass
class Result:
    step: int
    finished: bool
    """False if the run was stopped early."""
    scores: list[Score]
    """One for each held-out view of a finished run."""
    _read: Callable[[], Gaussians] = field(repr=False)

    @cached_property
    def gaussians(self) -> Gaussians:
        return self._read()


def _warn(text: str) -> None:
    warnings.warn(text, stacklevel=3)


def checkpoint_config(path: PathLike) -> Config:
    """The settings that a checkpoint was trained with, apart from those that suit only one machine."""
    return stored_config(Path(path))


def train(
    scene: Scene,
    config: Config | None = None,
    *,
    output: PathLike | None = None,
    resume: PathLike | None = None,
    on_event: Callable[[Event], None] | None = None,
    control: Control | None = None,
    overwrite: bool = False,
    loss: Callable[[Step], Tensor | None] | None = None,
) -> Result:
    """Train a splat. Under torchrun every process calls this, and rank 0 alone gets events and writes.

    `config` defaults to the checkpoint's when resuming, and else to the one that loaded the scene.
    With `output`, the splat is written there, and beside it a checkpoint, a record and `cameras.json`.
    An earlier run's files there are moved to `earlier-runs`, or with `overwrite` replaced.
    `loss` is called in each step, and what it returns is added to the photo's loss. Give it again when resuming.
    """
    job = Job(
        scene=scene,
        config=config,
        output=None if output is None else Path(output),
        resume=None if resume is None else Path(resume),
        overwrite=overwrite,
        custom_loss=None if loss is None else loss_of(loss),
    )
    outcome = run_job(job, on_event, control or Control())
    return Result(outcome.step, outcome.finished, outcome.scores, outcome.read_gaussians)


class Renderer:
    """Draws a splat, which it copies to the device once."""

    def __init__(self, gaussians: Gaussians, *, device: str = "auto") -> None:
        self._renderer = renderer.Renderer(gaussians, device, _warn)

    def render(self, camera: Camera, *, background: Colour = (0.0, 0.0, 0.0)) -> np.ndarray:
        """A uint8 image, `[height, width, 3]`."""
        return self._renderer.draw(camera, background)

    def alpha(self, camera: Camera) -> np.ndarray:
        """How much of each pixel the splat covers: float32 `[height, width]`, from 0 to 1."""
        return self._renderer.alpha(camera)

    def depth(self, camera: Camera) -> np.ndarray:
        """The median depth along the camera's axis: float32 `[height, width]`, and NaN where alpha is under 0.5."""
        return self._renderer.depth(camera)

    def mean_depth(self, camera: Camera) -> np.ndarray:
        """The same for the mean by blend weight, which a loss sees. It is NaN where alpha is 0."""
        return self._renderer.mean_depth(camera)


def evaluate(scene: Scene, gaussians: Gaussians, *, device: str = "auto", lpips: bool | None = None) -> list[Score]:
    """PSNR and SSIM on each held-out view. A splat that has been edited is first moved back into the scene.

    `lpips` defaults to the setting that the scene was loaded with, and so does the place of its weights.
    """
    config = scene.config if lpips is None else scene.config.replace(lpips=lpips)
    metric = open_lpips(scene, config, lambda _text: None) if scene.held_out_views else None
    placed = in_scene(Splat(gaussians), scene, "The splat").gaussians
    return [comparison.score for comparison in renderer.Renderer(placed, device, _warn).compare(scene, lpips=metric)]


def _with_cameras(gaussians: Gaussians, cameras: Sequence[Camera]) -> Splat:
    return Splat(gaussians, [NamedCamera(ANONYMOUS_CAMERA, camera) for camera in cameras])


def edit(
    gaussians: Gaussians,
    cameras: Sequence[Camera] = (),
    *,
    scene: Scene | None = None,
    up: str | Sequence[float] | None = None,
    gps: PathLike | None = None,
    gcp: PathLike | None = None,
    level: bool = False,
    clean: bool = False,
    no_sky: bool = False,
    crop: Literal["subject", "object"] | Sequence[float] | None = None,
    between: Sequence[float] | None = None,
    length: float | None = None,
    scale: float = 1.0,
    rotate: Sequence[float] = (0, 0, 0),
    move: Sequence[float] = (0, 0, 0),
    max_gaussians: int | None = None,
    sh_degree: int | None = None,
    device: str = "auto",
) -> tuple[Gaussians, list[Camera]]:
    """The edits of `splattrain edit`, in this order. Gives the splat and the cameras, moved together.

    `up` is an axis such as "-y" or "z", or a vector.
    `gcp` is OpenDroneMap's list of ground control points, which marks the photos of `scene`.
    `crop` is "object", "subject", a box's two corners as six numbers, or a sphere's centre and radius as four.
    "object" uses the masks of `scene`, if they outline an object.
    `between` is two points as six numbers, and `length` is their true distance in metres.
    `clean` checks each removal against the training photos of `scene`. Without one it removes only what hardly shows.
    """
    edits = Edits(
        up=up,
        gps=None if gps is None else Path(gps),
        gcp=None if gcp is None else Path(gcp),
        level=level,
        clean=clean,
        no_sky=no_sky,
        crop=crop,
        between=between,
        length=length,
        scale=scale,
        rotate=rotate,
        move=move,
        max_gaussians=max_gaussians,
        sh_degree=sh_degree,
    )
    splat = _with_cameras(gaussians, cameras)
    photos = None
    if scene is not None:
        with_scenes_cameras = with_cameras_of(splat, scene, "The splat")  # which refuses another scene
        splat = splat if splat.cameras else with_scenes_cameras
        photos = TrainingPhotos(scene, scene.training_views)
    masks = own_masks(photos) if isinstance(crop, str) and crop == "object" else None
    edited = Editor(device, warn=_warn).apply(splat, edits, photos=photos, masks=masks)
    return edited.gaussians, edited.plain_cameras


def load_splat(path: PathLike) -> Gaussians:
    """Read a splat that any tool wrote: a format of `save_splat`, a `.ksplat`, a `.gltf`, a SOG's folder or a site.

    Its frame comes from the record beside it, if there is one.
    """
    return open_gaussians(Path(path), _warn)


def save_splat(
    gaussians: Gaussians,
    path: PathLike,
    *,
    cameras: Sequence[Camera] = (),
    y_up: bool | None = None,
    overwrite: bool = False,
) -> list[Path]:
    """Write `.ply`, `.compressed.ply`, `.spz`, `.sog`, `.splat`, `.glb` or USD, and its record. Gives both paths.

    Rows that are not finite are left out. The record holds the frame, and the `cameras` that the splat was trained
    from, which `view` and `render` use. With them a large `.sog` also keeps its colours better.
    By default `.spz`, `.glb` and USD have y up, and the others have y down. `y_up` chooses, where the format allows.
    A file in the way that is not an earlier result of this function moves to `earlier-runs`, unless `overwrite`.
    """
    check_format(Path(path))
    policy = OverwritePolicy(Path(path), _warn, overwrite=overwrite)
    options = SaveOptions(kind="edit", encoding=Encoding(y_up=y_up))
    return write_output(SplatFile(_with_cameras(gaussians, cameras)), policy, options)


def save_page(
    gaussians: Gaussians,
    path: PathLike,
    *,
    cameras: Sequence[Camera] = (),
    title: str | None = None,
    background: Colour = (0.0, 0.0, 0.0),
    free_camera: bool = False,
    overwrite: bool = False,
) -> list[Path]:
    """Write one HTML file that shows the splat. The `cameras` tell which way is up, and where a visitor may go."""
    splat = presented(_with_cameras(gaussians, cameras), title, None, free_camera)
    colour = Config().replace(background=background).background
    with OverwritePolicy(Path(path), _warn, overwrite=overwrite).writing() as files:
        write_page(files, Path(path), splat, colour)
    return files.written


def make_mesh(
    gaussians: Gaussians,
    cameras: Sequence[Camera] = (),
    *,
    whole: bool = False,
    closed: bool | None = None,
    max_faces: int | None = None,
    texture_size: int | None = None,
    device: str = "auto",
) -> Mesh:
    """The textured mesh of `splattrain mesh`, in the splat's coordinates. It needs the `mesh` extra.

    It is of the subject, or with `whole` of the room or site. By default the first is `closed`, and the second is not.
    """
    options = MeshOptions(whole, max_faces, texture_size, closed=not whole if closed is None else closed)
    return build_mesh(_with_cameras(gaussians, cameras), options, device, _warn, lambda *_: None, "The splat")


def save_mesh(
    mesh: Mesh, path: PathLike, *, keep_frame: bool = False, size: float | None = None, overwrite: bool = False
) -> list[Path]:
    """Write `.glb`, `.usdz`, `.obj`, `.ply` or `.stl`. Gives the paths that it wrote.

    The mesh stands upright on the origin, in the format's axes and units, unless `keep_frame`.
    `size` sets its longest side, in metres.
    """
    return write_mesh(mesh, OverwritePolicy(Path(path), _warn, overwrite=overwrite), Placing(keep_frame, size))
