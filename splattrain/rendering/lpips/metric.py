"""The LPIPS distance of two pictures.

The 3DGS paper's code gives VGG16 colours from 0 to 1, where LPIPS was defined for -1 to 1. That lowers the figure, and
most later papers follow it. So does this.
"""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, conv2d, max_pool2d

from splattrain.rendering.lpips.weights import STAGES, Stage, load_stages
from splattrain.scene.scene import Scene
from splattrain.settings.config import Config, wants_lpips
from splattrain.support.errors import SplatTrainError

_SHIFT = (-0.030, -0.088, -0.188)
_SCALE = (0.458, 0.448, 0.450)
_EPSILON = 1e-10
_COARSEST = 2 ** (len(STAGES) - 1)  # pixels along the side of one of the last stage's
_MARGIN = 6 * _COARSEST  # no feature depends on a pixel that is further away
_MOST_PIXELS = 1_700_000  # at once, which no standard scene exceeds. Each takes about 1.3 KB


def _bands(height: int, width: int) -> Iterator[range]:
    """Rows that start where the last stage's do."""
    fitting = _MOST_PIXELS // width
    rows = height if height <= fitting else max(_MARGIN, (fitting - 2 * _MARGIN) // _COARSEST * _COARSEST)
    for top in range(0, height, rows):
        yield range(top, min(top + rows, height))


def _as_input(picture: Tensor) -> Tensor:
    """Rounded to 8 bits, since the paper scores saved pictures."""
    rounded = (picture.clamp(0, 1) * 255).round().permute(1, 2, 0) / 255
    return ((rounded - picture.new_tensor(_SHIFT)) / picture.new_tensor(_SCALE))[None].permute(0, 3, 1, 2)


def _features(inputs: Tensor, stage: Stage) -> Tensor:
    for weight, bias in stage.convolutions:
        inputs = conv2d(inputs, weight.to(inputs.device), bias.to(inputs.device), padding=1).relu_()
    return inputs


def _of_unit_length(features: Tensor) -> Tensor:
    """In place."""
    return features.div_(torch.linalg.vector_norm(features, dim=1, keepdim=True) + _EPSILON)


class Lpips:
    def __init__(self, stages: list[Stage]) -> None:
        self._stages = stages

    def _distance_maps(self, first: Tensor, second: Tensor) -> Iterator[Tensor]:
        """`[H, W]` for the first stage, and half as high and wide for each further one."""
        inputs = [_as_input(first), _as_input(second)]
        for stage in self._stages:
            features = [_features(each, stage) for each in inputs]
            if stage is not self._stages[-1]:
                inputs = [max_pool2d(each, 2) for each in features]
            ours, theirs = map(_of_unit_length, features)
            yield ours.sub_(theirs).square_()[0].permute(1, 2, 0) @ stage.channel_weights.to(ours.device)

    def distance(self, first: Tensor, second: Tensor, keep: Tensor) -> float:
        """The pictures are `[3, H, W]`, from 0 to 1. The means are over the pixels where `keep`, `[H, W]`, is 1."""
        height, width = keep.shape
        weights = [avg_pool2d(keep[None].float(), 2**level)[0] for level in range(len(self._stages))]
        total = 0.0
        with torch.no_grad(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            for band in _bands(height, width):
                seen = slice(max(0, band.start - _MARGIN), band.stop + _MARGIN)
                for level, distances in enumerate(self._distance_maps(first[:, seen], second[:, seen])):
                    own_weights = weights[level][band.start >> level : band.stop >> level]
                    own_distances = distances[(band.start - seen.start) >> level :][: len(own_weights)]
                    total += float((own_distances * own_weights).sum() / weights[level].sum().clamp(min=_EPSILON))
        return total


def open_lpips(scene: Scene, config: Config, say: Callable[[str], None]) -> Lpips | None:
    """None unless the config asks for it. Call this before the work whose result it is to score."""
    if not wants_lpips(config):
        return None
    if not scene.held_out_views:
        raise SplatTrainError(f"--lpips has no photo of {scene.label} to score. Add --eval or --val.")
    for view in scene.held_out_views:
        if min(view.camera.width, view.camera.height) < _COARSEST:
            raise SplatTrainError(
                f"{view.label} is scored at {view.camera.width}x{view.camera.height}, and LPIPS needs "
                f"{_COARSEST} pixels a side. Use a smaller -d, or --no-lpips."
            )
    return Lpips(load_stages(config.lpips_weights, say))
