"""One state of a splat, in the forms that the browser asks for."""

import threading
import time
from collections.abc import Callable
from functools import cached_property

import numpy as np

from splattrain.editing.shrinking import prominence
from splattrain.export.packing import describe_camera, describe_limits, pack
from splattrain.geometry.camera import Camera
from splattrain.geometry.splat import Splat, selected
from splattrain.photo import Colour
from splattrain.rendering.navigation.limits import CameraLimits
from splattrain.rendering.renderer import Renderer
from splattrain.support.text import printable

MOST_SENT = 2_000_000  # Gaussians. With more, the server draws the whole splat whenever the camera rests


class SplatSnapshot:
    def __init__(self, splat: Splat, revision: int, background: Colour, limits: Callable[[], CameraLimits]) -> None:
        self.splat = splat
        self.revision = revision
        self.background = background
        self.packing_seconds = 0.0
        self._limits = limits
        self._drawing = threading.Lock()

    @cached_property
    def packed(self) -> bytes:
        limits = self._limits()
        started = time.thread_time()
        sent = self.splat
        is_partial = len(sent.gaussians) > MOST_SENT
        if is_partial:
            sent = selected(sent, np.sort(np.argpartition(-prominence(sent.gaussians), MOST_SENT)[:MOST_SENT]))
        packed = pack(
            sent.gaussians,
            in_morton_order=False,
            revision=self.revision,
            isPartial=is_partial,
            offset=sent.gaussians.offset.tolist(),
            background=self.background,
            limits=describe_limits(limits),
            cameras=[{"name": printable(name), **describe_camera(camera)} for name, camera in sent.cameras],
        )
        self.packing_seconds = time.thread_time() - started
        return packed

    @cached_property
    def _renderer(self) -> Renderer:
        """On the CPU, so that it takes no memory from a run on a GPU."""
        return Renderer(self.splat.gaussians, "cpu", warn=lambda _text: None)

    def draw(self, camera: Camera, background: Colour) -> np.ndarray:
        with self._drawing:
            return self._renderer.draw(camera, background)
