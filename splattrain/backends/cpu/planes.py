"""Images as the kernels take them: `[channel, PAD + y, PAD + x]`, rounded up to whole tiles, with zeros all around.

Tensors that leave the back end are views of the image within such planes. When one comes back, it is known by its
address, and is used with no copy. A view cannot reach the margin, so that still holds zeros.
"""

from weakref import WeakValueDictionary

import numpy as np
import torch
from torch import Tensor

from splattrain.backends.cpu.layout import PAD, TILE, tile_count
from splattrain.backends.cpu.workspace import aligned

Size = tuple[int, int]  # height and width

NO_PLANES = aligned(0, 0, 0)


class Planes:
    def __init__(self, channels: int, size: Size) -> None:
        height, width = size
        self.padded = aligned(channels, tile_count(height) * TILE + 2 * PAD, tile_count(width) * TILE + 2 * PAD)
        with torch.inference_mode(False):  # or the tensor would not count its changes
            inside = torch.from_numpy(self.padded)[:, PAD : PAD + height, PAD : PAD + width]
            self._image = inside[0] if channels == 1 else inside
        _BY_ADDRESS[self._image.data_ptr()] = self

    def image(self) -> Tensor:
        """A view: `[H, W]` for one channel, else `[C, H, W]`."""
        return self._image.detach()

    @property
    def version(self) -> int:
        """It grows whenever torch changes a view in place."""
        return int(self._image._version)

    def is_behind(self, image: Tensor) -> bool:
        own = self._image
        return (
            image.data_ptr() == own.data_ptr()
            and image.dtype == own.dtype
            and image.shape == own.shape
            and image.stride() == own.stride()
        )


_BY_ADDRESS: WeakValueDictionary[int, Planes] = WeakValueDictionary()


class PlaneStore:
    """Planes by name, all of one size. Each is allocated when it is first asked for."""

    def __init__(self) -> None:
        self._size: Size = (0, 0)
        self._planes: dict[str, Planes] = {}

    def resize(self, size: Size) -> None:
        if size != self._size:
            self._size = size
            self._planes = {}

    def release(self) -> None:
        self.resize((0, 0))

    def get(self, name: str, channels: int = 1) -> Planes:
        if name not in self._planes:
            self._planes[name] = Planes(channels, self._size)
        return self._planes[name]

    def padded(self, name: str, image: Tensor | None, channels: int = 1) -> np.ndarray:
        """The planes that `image` is a view of, from any store; or else a copy of it in the planes `name`."""
        if image is None:
            return NO_PLANES
        shape = self._size if channels == 1 else (channels, *self._size)
        if image.shape != shape:
            raise ValueError(f"the {name} has shape {tuple(image.shape)}, which does not fit {shape}")
        planes = _BY_ADDRESS.get(image.data_ptr())
        if planes is None or not planes.is_behind(image):
            planes = self.get(name, channels)
            planes.image().copy_(image.detach())
        return planes.padded
