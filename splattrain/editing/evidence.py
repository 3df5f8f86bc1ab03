"""What a removal is checked against: small copies of the training photos, or else the splat's own renders."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from splattrain.backends.rasterizer import BLUR, RasterSettings
from splattrain.editing.aligning import with_cameras_of
from splattrain.geometry.camera import Camera, NamedCamera, shrunk
from splattrain.geometry.splat import Splat
from splattrain.photo import Colour, Photo
from splattrain.rendering.orbit import orbit
from splattrain.scene.model import View
from splattrain.scene.photos.decode import Decoder
from splattrain.scene.photos.photo_files import UnreadablePhotoError
from splattrain.scene.scene import Scene
from splattrain.settings.config import Config, values_of
from splattrain.storage.open import recorded_scene
from splattrain.storage.run import Run, name_digests
from splattrain.storage.splat_file import SplatFile
from splattrain.support.errors import SplatTrainError

_LONGEST_SIDE = 256  # pixels
_ORBIT_VIEWS = 16
_HALF_TURN = np.diag([-1.0, 1, -1])  # about a camera's own vertical
_BLACK = (0.0, 0.0, 0.0)
_WHITE = (1.0, 1.0, 1.0)
_AS_TRAINED = ("no_masks", "mask_mode", "alpha_mode", "invert_masks", "eval", "val", "val_image", "seed", "background")


class TrainingPhotos(NamedTuple):
    scene: Scene
    views: list[View]  # those of the scene that the splat was trained on


def _as_trained(scene: Scene, run: Run, config: Config) -> Scene:
    """With the run's size, masks and held-out photos."""
    settings = values_of(config, _AS_TRAINED) | run.sizes.as_settings()
    if config.masks is not None and os.path.exists((scene.root or Path()) / config.masks):
        settings["masks"] = config.masks
    return scene.reload(scene.config.replace(**settings))


def training_photos(opened: SplatFile, given: Scene | None) -> TrainingPhotos | None:
    """From the given scene, or else from the one that the record names, if it can still be read."""
    run = opened.run
    if given is None:
        try:
            scene = recorded_scene(opened)
        except SplatTrainError:
            return None
    elif run is None or opened.config is None or given.path is None:
        scene = given
    else:
        scene = _as_trained(given, run, opened.config)
    if run is None or not run.trained_on:
        return TrainingPhotos(scene, scene.training_views)
    digests = set(run.trained_on)
    return TrainingPhotos(
        scene, [view for view in scene.training_views if digests.issuperset(name_digests([view.name]))]
    )


def with_photo_cameras(splat: Splat, scene: Scene) -> Splat:
    """With cameras named after the scene's photos. Its own come first, since training may have refined them."""
    names = [view.name for view in scene.views]
    if not {name for name, _ in splat.cameras}.isdisjoint(names):
        return splat
    if len(splat.cameras) == len(names):  # an export's and the API's have no names
        return replace(splat, cameras=[NamedCamera(*pair) for pair in zip(names, splat.plain_cameras, strict=True)])
    return with_cameras_of(splat, scene, "The splat")


@dataclass(frozen=True, eq=False)
class Witness:
    """One view of the splat."""

    settings: RasterSettings
    background: Colour
    photo: Callable[[], Photo | None]  # None if it cannot be read, or if there is none


def _settings(splat: Splat, camera: Camera) -> RasterSettings:
    """With less blur, the small render is a sample of the pixels of the full one."""
    factor = max(1, max(camera.width, camera.height) / _LONGEST_SIDE)
    small = camera.resized(*shrunk(camera.width, camera.height, factor))
    return RasterSettings(small, splat.gaussians.sh_degree, splat.mode, blur=BLUR / factor**2)


def _sampled(planes: Tensor, camera: Camera) -> Tensor:
    """Not averaged, since against a smoothed photo the removal of fine detail would seem a gain."""
    size = (camera.height, camera.width)
    return torch.nn.functional.interpolate(planes[None], size, mode="bilinear")[0]


class _SmallPhoto:
    """Reads a view's photo when it is first asked for, and keeps it."""

    def __init__(self, decoder: Decoder, view: View, camera: Camera) -> None:
        self._decoder = decoder
        self._view = view
        self._camera = camera
        self._photo: Photo | None = None

    def __call__(self) -> Photo | None:
        if self._photo is None:
            try:
                (photo,) = self._decoder.read([self._view])
            except (UnreadablePhotoError, SplatTrainError):
                return None
            alpha = None if photo.alpha is None else _sampled(photo.alpha[None], self._camera)[0]
            keep = None if photo.keep is None else _sampled(255 * photo.keep[None], self._camera)[0] // 255
            kept = None if keep is None else int(keep.count_nonzero())
            self._photo = Photo(_sampled(photo.pixels, self._camera), alpha, keep, kept)
        return self._photo


def cameras_of_views(splat: Splat, views: list[View]) -> dict[View, int]:
    """The index of the splat's camera that has each view's name, for the views that have one."""
    indices: dict[str, list[int]] = {}
    for index, (name, _) in enumerate(splat.cameras):
        indices.setdefault(name, []).append(index)
    # The views of a 360° photo share its name, and come in the same order.
    return {view: indices[view.name].pop(0) for view in views if indices.get(view.name)}


def photo_witnesses(splat: Splat, photos: TrainingPhotos) -> list[Witness]:
    background = photos.scene.config.background
    decoder = Decoder()
    witnesses = []
    for view, index in cameras_of_views(splat, photos.views).items():
        settings = _settings(splat, splat.cameras[index].camera)
        witnesses.append(Witness(settings, background, _SmallPhoto(decoder, view, settings.camera)))
    return witnesses


def _made_up_cameras(splat: Splat) -> list[Camera]:
    """On a ring around the subject, facing in and out."""
    ring = orbit(splat, _ORBIT_VIEWS)
    return ring + [replace(camera, rotation=_HALF_TURN @ camera.rotation) for camera in ring]


def render_witnesses(splat: Splat) -> list[Witness]:
    """Their backgrounds take turns, so that a hole shows in a surface of any colour."""
    cameras = splat.plain_cameras or _made_up_cameras(splat)
    return [
        Witness(_settings(splat, camera), _WHITE if index % 2 else _BLACK, lambda: None)
        for index, camera in enumerate(cameras)
    ]
