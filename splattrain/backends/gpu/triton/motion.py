"""Smearing a render and fitting a camera's motion, in one Triton launch each."""

import math

import numpy as np
from torch import Tensor

from splattrain.backends.gpu.triton import motion_kernels as kernels
from splattrain.backends.motion import COLUMNS, SMEAR_TILE, Comparison, MotionKernels
from splattrain.geometry.camera import Camera

_MOTION_NAMES = ("pitch", "yaw", "roll", "move_x", "move_y", "move_z")


def _arguments(image: Tensor, camera: Camera, motion: np.ndarray) -> dict[str, Tensor | float]:
    """`motion` may be a turn alone."""
    channel_stride, row_stride, pixel_stride = image.stride()
    return {
        "image": image,
        "channel_stride": channel_stride,
        "row_stride": row_stride,
        "pixel_stride": pixel_stride,
        "width": camera.width,
        "height": camera.height,
        "fx": float(camera.fx),
        "fy": float(camera.fy),
        "cx": float(camera.cx),
        "cy": float(camera.cy),
        **dict(zip(_MOTION_NAMES, motion.tolist(), strict=False)),
    }


class TritonMotion(MotionKernels):
    def smear(self, image: Tensor, camera: Camera, blur: np.ndarray, is_light: bool) -> Tensor:
        smeared = image.new_empty(image.shape)
        programs = (math.ceil(camera.width / SMEAR_TILE), math.ceil(camera.height / SMEAR_TILE), len(image))
        kernels.smear[programs](smeared=smeared, is_light=int(is_light), **_arguments(image, camera, blur))
        return smeared

    def equations(self, comparison: Comparison) -> Tensor:
        image, alpha, depth, photo, camera, travel, grid = comparison
        count = len(comparison.rows) * len(comparison.columns)
        equations = image.new_empty(count, COLUMNS)
        pixels = photo.pixels.contiguous()
        kernels.motion_equations[(math.ceil(count / kernels.FITTED_PIXELS.value),)](
            frame_alpha=alpha.contiguous(),
            frame_depth=depth.contiguous(),
            pixels=pixels,
            alpha=pixels if photo.alpha is None else photo.alpha.contiguous(),
            keep=pixels if photo.keep is None else photo.keep.contiguous(),
            has_alpha=int(photo.alpha is not None),
            has_keep=int(photo.keep is not None),
            equations=equations,
            count=count,
            columns=len(comparison.columns),
            **grid._asdict(),
            **_arguments(image, camera, travel),
        )
        return equations
