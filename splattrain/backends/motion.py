"""What a moving camera does to a picture: its definition in plain torch, to which a device's kernels are held.

A *motion* has six numbers, in the camera's axes: a small turn, as a rotation vector, and a move.

A rolling shutter reads a picture row by row. A *readout* is `[2, 6]`: the motion while the picture is read from left
to right, and while it is read from top to bottom. The pose holds for the middle of the picture. A projector shifts
each Gaussian by the motion that the camera has made at its place, and its gradients take that shift as a constant.

A *blur* is the camera's turn during the exposure. It smears the finished render along a line, which is the same for all
the pixels of a tile.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import grid_sample

from splattrain.backends.exposure import TYPICAL_ERROR, PixelGrid
from splattrain.backends.flag import upload
from splattrain.backends.rasterizer import JACOBIAN_MARGIN
from splattrain.geometry.camera import Camera
from splattrain.photo import Photo

SMEAR_TILE = 16  # pixels along a side
LONGEST_SMEAR = 64.0  # pixels, along the picture's nearer axis
SHORTEST_SMEAR = 1e-3  # keeps a line's direction defined
FIT_MARGIN = 2  # pixels. Nearer to the edge, a smear lacks what lies outside the picture
NEAREST_DEPTH = 1e-20  # keeps an empty pixel's inverse depth finite

# The columns of a fit's equations. Each way of reading has four: the camera's turn, and how far it travels. The blur's
# six are the entries BLUR_PAIRS of the outer product of the turn with itself, in which a slight blur is linear.
READOUT_COLUMNS = 4
ACROSS, DOWN, BLUR, GAIN, RESIDUAL, COLUMNS = 0, 4, 8, 14, 15, 16
BLUR_PAIRS = ((0, 0), (0, 1), (0, 2), (1, 1), (1, 2), (2, 2))
BLUR_FACTOR = 1 / 24  # a line of length 1 has a variance of 1/12, and adds half of that times the second derivative


class Comparison(NamedTuple):
    """What a fit works from."""

    image: Tensor  # [3, H, W], with any strides: the render as the photo should show it
    alpha: Tensor  # [H, W], the frame's
    depth: Tensor  # [H, W], the frame's
    photo: Photo
    camera: Camera
    travel: np.ndarray  # the motion of one unit of travel
    grid: PixelGrid  # it starts at least FIT_MARGIN from the edges

    @property
    def rows(self) -> range:
        return range(self.grid.first_row, self.camera.height - FIT_MARGIN, self.grid.spacing)

    @property
    def columns(self) -> range:
        return range(self.grid.first_column, self.camera.width - FIT_MARGIN, self.grid.spacing)


def flow_by_motion(camera: Camera, pixels: Tensor, inverse_depths: Tensor) -> Tensor:
    """`[..., 2, 6]`: how many pixels each number of a motion moves what is seen at `pixels`, which is `[..., 2]`."""
    x = (pixels[..., 0] - camera.cx) / camera.fx
    y = (pixels[..., 1] - camera.cy) / camera.fy
    zero = torch.zeros_like(x)
    along_x = torch.stack([x * y, -1 - x * x, y, -inverse_depths, zero, x * inverse_depths], -1)
    along_y = torch.stack([1 + y * y, -x * y, -x, zero, -inverse_depths, y * inverse_depths], -1)
    return torch.stack([camera.fx * along_x, camera.fy * along_y], -2)


def readout_shifts(camera: Camera, readout: Tensor, centres: Tensor, depths: Tensor) -> Tensor:
    """`[N, 2]`, in pixels. Far outside the picture it stops changing, as the projection's Jacobian does."""
    across = (centres[:, 0] / camera.width).clamp(-JACOBIAN_MARGIN, 1 + JACOBIAN_MARGIN)
    down = (centres[:, 1] / camera.height).clamp(-JACOBIAN_MARGIN, 1 + JACOBIAN_MARGIN)
    motions = (across[:, None] - 0.5) * readout[0] + (down[:, None] - 0.5) * readout[1]
    pixels = torch.stack([across * camera.width, down * camera.height], -1)
    return (flow_by_motion(camera, pixels, 1 / depths) * motions[:, None]).sum(-1)


def _pixel_centres(rows: range, columns: range, like: Tensor) -> Tensor:
    """`[rows, columns, 2]`."""
    x, y = (torch.arange(len(each), device=like.device) * each.step + each.start for each in (columns, rows))
    return torch.stack(torch.meshgrid(x, y, indexing="xy"), -1).to(like.dtype) + 0.5


def smear_reach(camera: Camera, blur: np.ndarray) -> int:
    """No tile's smear takes more steps than this to each side."""
    x = (max(camera.cx, camera.width - camera.cx) + SMEAR_TILE) / camera.fx
    y = (max(camera.cy, camera.height - camera.cy) + SMEAR_TILE) / camera.fy
    pitch, yaw, roll = np.abs(blur).tolist()
    along_x = camera.fx * (x * y * pitch + (1 + x * x) * yaw + y * roll)
    along_y = camera.fy * ((1 + y * y) * pitch + x * y * yaw + x * roll)
    return math.floor(min(max(along_x, along_y), LONGEST_SMEAR) / 2) + 1


class MotionKernels:
    """For any device and any precision. A back end may supply a faster subclass."""

    def smear(self, image: Tensor, camera: Camera, blur: np.ndarray, is_light: bool) -> Tensor:
        """The mean of `image`, `[3, H, W]`, along each pixel's line. It lasts until the next call of the same kind.

        Light is squared before, and rooted after, so that it is averaged in nearly linear units.
        The line is walked in steps of one row or column. The steps at its two ends count for just so much that its
        variance is the true line's. With samples that are spread evenly, a short line would blur far too much.
        """
        pixels = _pixel_centres(range(camera.height), range(camera.width), image)
        tile_centres = ((pixels / SMEAR_TILE).floor() + 0.5) * SMEAR_TILE
        by_turn = flow_by_motion(camera, tile_centres, torch.zeros_like(pixels[..., 0]))[..., :3]
        lines = (by_turn * upload(blur, image.device)).sum(-1)
        lengths = lines.abs().amax(-1).clamp(min=SHORTEST_SMEAR)
        steps = lines / lengths[..., None]
        variances = lengths.clamp(max=LONGEST_SMEAR).square() / 12
        whole = ((1 + 12 * variances).sqrt() / 2 - 0.5).floor()  # steps to each side that count in full
        end_weights = (whole + 0.5) * (variances - whole * (whole + 1) / 3) / ((whole + 1).square() - variances)
        values = image.square() if is_light else image

        def sampled(places: Tensor) -> Tensor:
            grid = torch.stack([places[..., 0] / camera.width, places[..., 1] / camera.height], -1) * 2 - 1
            return grid_sample(values[None], grid[None], padding_mode="border", align_corners=False)[0]

        total = values
        for step in range(1, smear_reach(camera, blur) + 1):
            weights = torch.where(whole >= step, 1, torch.where(whole == step - 1, end_weights, 0))
            total = total + weights * (sampled(pixels + step * steps) + sampled(pixels - step * steps))
        mean = total / (1 + 2 * (whole + end_weights))
        return mean.sqrt() if is_light else mean

    def equations(self, comparison: Comparison) -> Tensor:
        """`[pixels, COLUMNS]`: how the brightness of each of the grid's pixels changes, and how far it is off.

        Each row is scaled by the root of its weight, which is less for a pixel that is far off.
        """
        image, alpha, depth, photo, camera, travel, _ = comparison
        rows = comparison.rows
        columns = comparison.columns

        def picked(planes: Tensor, down: int = 0, right: int = 0) -> Tensor:
            shifted = planes[..., rows.start + down :: rows.step, columns.start + right :: columns.step]
            return shifted[..., : len(rows), : len(columns)].to(image.dtype)

        def brightness(down: int, right: int) -> Tensor:
            return picked(image, down, right).mean(0)

        here = brightness(0, 0)
        slope = torch.stack([brightness(0, 1) - brightness(0, -1), brightness(1, 0) - brightness(-1, 0)], -1) / 2
        xx = brightness(0, 1) + brightness(0, -1) - 2 * here
        yy = brightness(1, 0) + brightness(-1, 0) - 2 * here
        xy = (brightness(1, 1) + brightness(-1, -1) - brightness(1, -1) - brightness(-1, 1)) / 4
        curvature = torch.stack([xx, xy, xy, yy], -1).unflatten(-1, (2, 2))

        pixels = _pixel_centres(rows, columns, image)
        flows = flow_by_motion(camera, pixels, picked(alpha) / picked(depth).clamp(min=NEAREST_DEPTH))
        by_motion = -(slope[..., None] * flows).sum(-2)
        by_travel = (by_motion * upload(travel, image.device)).sum(-1, keepdim=True)
        by_readout = torch.cat([by_motion[..., :3], by_travel], -1)
        by_blur = BLUR_FACTOR * flows.mT @ curvature @ flows
        residuals = picked(photo.pixels).mean(0) / 255 - here
        parts = [
            by_readout * (pixels[..., :1] / camera.width - 0.5),
            by_readout * (pixels[..., 1:] / camera.height - 0.5),
            torch.stack([*(by_blur[..., first, second] for first, second in BLUR_PAIRS), here, residuals], -1),
        ]
        weights = 1 / (1 + (residuals / TYPICAL_ERROR).square())
        if photo.keep is not None:
            weights = weights * picked(photo.keep)
        if photo.alpha is not None:
            weights = weights * (picked(photo.alpha) == 255)
        return (torch.cat(parts, -1) * weights.sqrt()[..., None]).flatten(0, 1)
