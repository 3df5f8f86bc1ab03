"""Fitting and applying exposure in three Triton launches, where torch takes about a hundred."""

import math

from torch import Tensor

from splattrain.backends.exposure import ExposureFit, ExposureModel, PixelGrid, Shot
from splattrain.backends.gpu.triton import exposure_kernels as kernels
from splattrain.geometry.camera import Camera


def _lens_arguments(camera: Camera) -> dict[str, float]:
    def mean_square(size: int, centre: float) -> float:
        return (size**2 - 1) / 12 + (size / 2 - centre) ** 2

    return {
        "width": camera.width,
        "height": camera.height,
        "centre_x": float(camera.cx),
        "centre_y": float(camera.cy),
        "mean_square_radius": float(mean_square(camera.width, camera.cx) + mean_square(camera.height, camera.cy)),
    }


def _image_arguments(image: Tensor, shot: Shot) -> dict[str, Tensor | float]:
    photo = shot.photo
    channel_stride, row_stride, pixel_stride = image.stride()
    return {
        "image": image,
        "channel_stride": channel_stride,
        "row_stride": row_stride,
        "pixel_stride": pixel_stride,
        "alpha": photo.pixels if photo.alpha is None else photo.alpha.contiguous(),
        "has_alpha": int(photo.alpha is not None),
        **_lens_arguments(shot.camera),
    }


class TritonExposure(ExposureModel):
    def _row_arguments(self, shot: Shot) -> dict[str, Tensor | int]:
        return {
            "log_gains": self.log_gains,
            "falloffs": self.falloffs,
            "photo_id": shot.photo_id,
            "lens_id": shot.lens_id,
            "has_vignetting": int(shot.has_vignetting),
        }

    def _fit_arguments(self, fit: ExposureFit) -> dict[str, Tensor | float]:
        return {
            "fitted_log_gains": fit.log_gains,
            "fitted_falloff": fit.falloff,
            "change": fit.change,
            "bias": self.bias,
        }

    def fit(self, image: Tensor, shot: Shot, grid: PixelGrid) -> ExposureFit:
        photo = shot.photo
        pixels = photo.pixels.contiguous()
        fit = ExposureFit(log_gains=image.new_empty(3), falloff=image.new_empty(()), change=image.new_empty(3))
        kernels.fit_exposure[(1,)](
            pixels=pixels,
            keep=pixels if photo.keep is None else photo.keep.contiguous(),
            has_keep=int(photo.keep is not None),
            photo_pulls=self.pulls,
            first_row=grid.first_row,
            first_column=grid.first_column,
            spacing=grid.spacing,
            gain_rate=self._settings.gain_rate,
            num_warps=kernels.FIT_WARPS,
            **_image_arguments(image, shot),
            **self._row_arguments(shot),
            **self._fit_arguments(fit),
        )
        return fit

    def correct(self, image: Tensor, shot: Shot, fit: ExposureFit | None) -> Tensor:
        corrected = image.new_empty(image.shape)
        programs = math.ceil(image[0].numel() / kernels.PIXELS.value)
        kernels.expose[(programs,)](
            corrected=corrected,
            change=self.bias if fit is None else fit.change,
            strengths=self.strengths,
            has_change=int(fit is not None),
            **_image_arguments(image, shot),
            **self._row_arguments(shot),
        )
        return corrected

    def step(self, shot: Shot, fit: ExposureFit) -> None:
        kernels.update_exposure[(1,)](
            bias_rate=self._settings.bias_rate,
            falloff_rate=self._settings.falloff_rate,
            num_warps=1,
            **self._row_arguments(shot),
            **self._fit_arguments(fit),
        )
