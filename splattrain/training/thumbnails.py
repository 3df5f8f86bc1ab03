"""Small copies of the training photos, for what is worked out before the first step."""

from typing import NamedTuple

import numpy as np

from splattrain.geometry.camera import Camera, shrunk
from splattrain.scene.photos.reduction import reduced
from splattrain.scene.photos.store import ImageStore

_HALF_OPAQUE = 128


class Thumbnail(NamedTuple):
    camera: Camera
    pixels: np.ndarray  # float32 [H, W, 3], from 0 to 255
    solid: np.ndarray  # [H, W]: neither masked nor empty
    empty: np.ndarray  # [H, W]: not masked, and wholly transparent


def thumbnail(store: ImageStore, index: int, shorter_side: int) -> Thumbnail:
    camera = store.views[index].camera
    width, height = shrunk(camera.width, camera.height, max(1, min(camera.width, camera.height) / shorter_side))
    photo = reduced(store.photo(index), width, height)
    alpha = np.full((height, width), 255) if photo.alpha is None else photo.alpha.numpy()
    counts = np.ones((height, width), bool) if photo.keep is None else photo.keep.numpy() > 0
    return Thumbnail(
        camera=camera.resized(width, height),
        pixels=photo.pixels.permute(1, 2, 0).numpy().astype(np.float32, order="C"),
        solid=counts & (alpha >= _HALF_OPAQUE),
        empty=counts & (alpha == 0),
    )
