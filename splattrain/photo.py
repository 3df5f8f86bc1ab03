"""A decoded photo, as the loss takes it."""

from dataclasses import dataclass

import torch
from torch import Tensor

Colour = tuple[float, float, float]


@dataclass(frozen=True, eq=False)
class Photo:
    pixels: Tensor  # uint8 [3, H, W], already multiplied by alpha
    alpha: Tensor | None = None  # uint8 [H, W]: below 255 the scene is partly empty
    keep: Tensor | None = None  # uint8 [H, W]: 1 where the pixel counts, 0 where it is ignored
    kept: int | None = None  # how many count; given with `keep`

    @property
    def counted(self) -> int:
        """The number of pixels that the loss is averaged over. Never zero."""
        return max(1, self.pixels[0].numel() if self.kept is None else self.kept)

    def over(self, background: Colour, dtype: torch.dtype = torch.float32) -> Tensor:
        """Floats in [0, 1], `[3, H, W]`."""
        colour = self.pixels.to(dtype).div_(255)
        if self.alpha is not None:
            clear = 1 - self.alpha.to(dtype) / 255
            for plane, level in zip(colour, background, strict=True):
                plane.add_(clear, alpha=level)
        return colour
