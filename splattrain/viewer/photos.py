"""The photos that the viewer shows beside a splat."""

import dataclasses
from collections.abc import Callable
from functools import cached_property

import cv2
import numpy as np

from splattrain.geometry.camera import NamedCamera, shrunk
from splattrain.photo import Colour
from splattrain.rendering.scores import to_bytes
from splattrain.scene.photos.decode import Decoder
from splattrain.scene.photos.photo_files import UnreadablePhotoError
from splattrain.scene.scene import Scene
from splattrain.support.errors import SplatTrainError

_LONGEST_SIDE = 2048


@dataclasses.dataclass
class Photos:
    """The scene is read when the first photo is asked for."""

    read_scene: Callable[[], Scene]

    @cached_property
    def _scene(self) -> Scene:
        return self.read_scene()

    def read(self, cameras: list[NamedCamera], index: int, background: Colour) -> tuple[np.ndarray, np.ndarray]:
        """The uint8 picture, and which of its pixels count."""
        name = cameras[index].name
        face = sum(each.name == name for each in cameras[:index])  # the views of a 360° photo share its name
        try:
            views = [view for view in self._scene.views if view.name == name]
        except SplatTrainError as error:
            raise SplatTrainError(f"Cannot show the photo {name}. {error}") from error
        if face >= len(views):
            raise SplatTrainError(
                f"{self._scene.label} has no photo {name}. Put it back, or give the splat's scene with --scene."
            )
        try:
            (photo,) = Decoder().read([views[face]])
        except UnreadablePhotoError as error:
            raise SplatTrainError(f"Cannot read {name}: {error}. Choose another camera.") from error
        pixels = to_bytes(photo.over(background))
        height, width, _ = pixels.shape
        keep = np.ones((height, width), np.uint8) if photo.keep is None else photo.keep.numpy()
        size = shrunk(width, height, max(1, width / _LONGEST_SIDE, height / _LONGEST_SIDE))
        return cv2.resize(pixels, size, interpolation=cv2.INTER_AREA), cv2.resize(keep, size).astype(bool)
