"""Moving a held-out camera so that its render lines up with its photo. The splat stays as it is.

This is direct image alignment: Gauss-Newton steps on the camera's turn and shift, from the render's own depth and
gradients. It starts on reduced pictures, which reach further.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor
from torch.nn.functional import avg_pool2d

from splattrain.backends.rasterizer import Frame
from splattrain.geometry.camera import Camera

_REDUCTIONS = (8, 4, 2, 1)
_SMALLEST_SIDE = 24  # pixels of a reduced picture
_MOST_PIXELS = 500_000  # a finer picture adds time, and no accuracy
_MOST_STEPS = 6  # at each size
_SETTLED = 0.02  # pixels: the RMS motion of a step that ends the search at one size
_TYPICAL_ERROR = 0.1  # a pixel that is off by more counts for less
_LEAST_ALPHA = 0.5
_DAMPING = 1e-4  # of the normal equations' diagonal


def _pixel_motions(camera: Camera, inverse_depths: Tensor, reduction: int) -> Tensor:
    """`[2, 6, H, W]`: how a reduced pixel's content moves in x and y with the camera's turn and shift, in its axes."""
    height, width = inverse_depths.shape
    rows = torch.arange(height, device=inverse_depths.device)[:, None].expand(height, width)
    columns = torch.arange(width, device=inverse_depths.device).expand(height, width)
    x = (reduction * (columns + 0.5) - camera.cx) / camera.fx
    y = (reduction * (rows + 0.5) - camera.cy) / camera.fy
    zero = torch.zeros_like(x)
    across = torch.stack([x * y, -1 - x * x, y, -inverse_depths, zero, x * inverse_depths])
    down = torch.stack([1 + y * y, -x * y, -x, zero, -inverse_depths, y * inverse_depths])
    return torch.stack([camera.fx * across, camera.fy * down]) / reduction


def _step(camera: Camera, frame: Frame, photo: Tensor, keep: Tensor, reduction: int) -> tuple[np.ndarray, float]:
    """The turn and shift, and by how many reduced pixels they move the picture."""
    assert frame.depth is not None
    inverse_depths = torch.where(frame.alpha > _LEAST_ALPHA, frame.alpha / frame.depth, 0)
    planes = torch.cat([frame.colour.clamp(0, 1), photo, inverse_depths[None], keep.expand_as(frame.alpha)[None]])
    render, photo, (inverse_depths,), (keep,) = avg_pool2d(planes, reduction).split([3, 3, 1, 1])
    keep = keep == 1
    gains = (photo * render * keep).sum((1, 2)) / (render.square() * keep).sum((1, 2))
    render = render * gains.nan_to_num(1, 1, 1)[:, None, None]

    motions = _pixel_motions(camera, inverse_depths, reduction)
    down, across = torch.gradient(render, dim=(1, 2))
    jacobian = -(across * motions[0][:, None] + down * motions[1][:, None]).flatten(1).double()
    errors = photo - render
    weighted = jacobian * (keep / (1 + (errors / _TYPICAL_ERROR).square())).flatten()
    hessian = (weighted @ jacobian.T).nan_to_num(0, 0, 0).cpu().numpy()
    pull = (weighted @ errors.flatten().double()).nan_to_num(0, 0, 0).cpu().numpy()
    step = np.linalg.lstsq(hessian + _DAMPING * np.diag(hessian.diagonal()), pull, rcond=None)[0]
    moved_by = (motions * motions.new_tensor(step)[:, None, None]).sum(1).square().sum(0).mean().sqrt()
    return step, float(moved_by)


def _moved(camera: Camera, step: np.ndarray) -> Camera:
    turn, shift = np.split(step, 2)
    rotation = Rotation.from_rotvec(turn).as_matrix().T @ camera.rotation
    return replace(camera, rotation=rotation, position=camera.position + shift @ camera.rotation)


def aligned(camera: Camera, draw: Callable[[Camera], Frame], photo: Tensor, keep: Tensor) -> Camera:
    """`draw` gives a frame with depth. `photo` is `[3, H, W]` from 0 to 1, and `keep` is 1 where a pixel counts."""
    for reduction in _REDUCTIONS:
        if min(camera.width, camera.height) < reduction * _SMALLEST_SIDE:
            continue
        for _ in range(_MOST_STEPS):
            step, moved_by = _step(camera, draw(camera), photo, keep, reduction)
            camera = _moved(camera, step)
            if moved_by < _SETTLED:
                break
        if 4 * camera.width * camera.height > _MOST_PIXELS * reduction**2:
            break
    return camera
