"""Drawing a finished splat, and comparing it with a scene's held-out photos."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from splattrain.backends.select import open_rasterizer
from splattrain.geometry.camera import Camera
from splattrain.geometry.gaussians import Gaussians
from splattrain.photo import Colour
from splattrain.rendering.drawable import drawable_of
from splattrain.rendering.lpips.metric import Lpips
from splattrain.rendering.scores import Comparison, compare_views, needs_aligning, to_bytes
from splattrain.rendering.surface_depth import MEDIAN, SurfaceDepth
from splattrain.scene.scene import Scene
from splattrain.support import limits
from splattrain.support.errors import SplatTrainError
from splattrain.support.system import thread_count
from splattrain.support.threads import one_torch_thread

_BLACK = (0.0, 0.0, 0.0)


class Layers(NamedTuple):
    colour: np.ndarray  # uint8 [height, width, 3]
    alpha: np.ndarray  # uint8 [height, width]


def cut_out(layers: Layers, background: Colour) -> np.ndarray:
    """RGBA, with the background taken out of the colours again."""
    alpha = layers.alpha[..., None] / np.float32(255)
    own_colour = (layers.colour - (1 - alpha) * 255 * np.array(background, np.float32)) / np.maximum(alpha, 1 / 255)
    return np.dstack([own_colour.clip(0, 255).round().astype(np.uint8), layers.alpha])


def _check_size(camera: Camera) -> None:
    sides = (camera.width, camera.height)
    if min(sides) < 1 or max(sides) > limits.IMAGE_SIDE or camera.width * camera.height > limits.IMAGE_PIXELS:
        raise SplatTrainError(
            f"Cannot render {camera.width}x{camera.height} pixels. "
            f"Choose sides from 1 to {limits.IMAGE_SIDE}, and at most {limits.IMAGE_PIXELS} pixels."
        )


class Renderer:
    def __init__(self, gaussians: Gaussians, device: str, warn: Callable[[str], None], blend: str = "auto") -> None:
        """`blend` is the value of `--rasterizer`."""
        self._warn = warn
        self._gaussians = gaussians
        self._drawable = drawable_of(gaussians, open_rasterizer(device, warn, blend))

    def draw(self, camera: Camera, background: Colour) -> np.ndarray:
        """A uint8 image, `[height, width, 3]`."""
        _check_size(camera)
        with one_torch_thread():
            return to_bytes(self._drawable.draw(camera, background))

    def layers(self, camera: Camera, background: Colour) -> Layers:
        _check_size(camera)
        with one_torch_thread():
            frame = self._drawable.frame(camera, background)
            return Layers(to_bytes(frame.colour), to_bytes(frame.alpha[None])[..., 0])

    def alpha(self, camera: Camera) -> np.ndarray:
        """float32 `[height, width]`."""
        _check_size(camera)
        with one_torch_thread():
            return self._drawable.frame(camera, _BLACK).alpha.cpu().numpy().copy()

    def mean_depth(self, camera: Camera) -> np.ndarray:
        """By blend weight, along the camera's axis: float32 `[height, width]`, and NaN where nothing is drawn."""
        _check_size(camera)
        with one_torch_thread():
            frame = self._drawable.frame(camera, _BLACK, with_depth=True)
            assert frame.depth is not None
            return (frame.depth / frame.alpha).cpu().numpy()

    @cached_property
    def _surface(self) -> SurfaceDepth:
        return SurfaceDepth(self._gaussians)

    def depth(self, camera: Camera, threshold: float = MEDIAN) -> np.ndarray:
        """The surface's, along the camera's axis: float32 `[height, width]`, and NaN where more light passes."""
        _check_size(camera)
        return self._surface.draw(camera, threshold).astype(np.float32)

    def compare(self, scene: Scene, align: bool = False, lpips: Lpips | None = None) -> Iterator[Comparison]:
        """`align` asks for the aligned score even if the scene's poses are neither rough nor to be refined."""
        if not scene.held_out_views:
            raise SplatTrainError(f"No photo of {scene.label} is held out. Load the scene with Config(eval=True).")
        with one_torch_thread():
            align = align or needs_aligning(scene, scene.config)
            yield from compare_views(
                self._drawable,
                scene.held_out_views,
                scene.config.background,
                self._warn,
                align=align,
                lpips=lpips,
                threads=thread_count(),
            )
