"""The exposure term in three Triton launches, where torch takes about a hundred."""

import dataclasses
import math

import numpy as np
import torch
from torch import Tensor

from splattrain.backends.gpu.triton.kernel_check import triton_if_right
from splattrain.backends.rasterizer import CameraGradient
from splattrain.geometry.camera import Camera
from splattrain.photo import Photo
from splattrain.training.parallel.process_group import ProcessGroup
from splattrain.training.terms import exposure_kernels as kernels
from splattrain.training.terms.exposure import WARM_UP, Exposure, Fit, sampled_grid
from splattrain.training.terms.term import Context, Sample

_TRIAL_SIZE = (45, 31)
_TRIAL_STEPS = 3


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


class FusedExposure(Exposure):
    _findings: Tensor | None = None  # of this step's fit

    def _ids(self, sample: Sample) -> dict[str, Tensor | int]:
        return {
            "log_gains": self.log_gains,
            "falloffs": self.falloffs,
            "photo_id": sample.view.photo_id,
            "lens_id": sample.view.lens_id,
            "is_whole_photo": int(sample.view.is_whole_photo),
        }

    def correct(self, image: Tensor, sample: Sample) -> Tensor:
        photo = sample.photo
        pixels = photo.pixels.contiguous()
        findings = image.new_empty(kernels.FINDINGS.value)
        channel_stride, row_stride, pixel_stride = image.stride()
        shared = {
            "image": image,
            "channel_stride": channel_stride,
            "row_stride": row_stride,
            "pixel_stride": pixel_stride,
            "alpha": pixels if photo.alpha is None else photo.alpha.contiguous(),
            "has_alpha": int(photo.alpha is not None),
            "findings": findings,
            **self._ids(sample),
            **_lens_arguments(sample.camera),
        }
        self._findings = None
        if sample.progress >= WARM_UP:
            rows, columns = sampled_grid(sample)
            kernels.fit_exposure[(1,)](
                pixels=pixels,
                keep=pixels if photo.keep is None else photo.keep.contiguous(),
                has_keep=int(photo.keep is not None),
                start=self._start,
                bias=self._bias,
                photo_count=len(self.log_gains),
                trained_count=self._trained_count,
                first_row=rows.start,
                first_column=columns.start,
                spacing=rows.step,
                num_warps=kernels.FIT_WARPS,
                **shared,
            )
            self._findings = findings
        corrected = image.new_empty(image.shape)
        programs = math.ceil(image[0].numel() / kernels.PIXELS.value)
        kernels.expose[(programs,)](corrected=corrected, has_findings=int(self._findings is not None), **shared)
        return corrected

    def step(self, sample: Sample, camera_gradient: CameraGradient | None) -> None:
        findings = self._findings
        if findings is None:
            return
        if self._group.world_size > 1:  # the changes are summed over the processes
            log_gains, change = findings.view(2, -1)[:, :3]
            self._pending = (Fit(log_gains, findings[kernels.FALLOFF.value]), change)
            super().step(sample, camera_gradient)
            return
        kernels.update_exposure[(1,)](
            findings=findings,
            bias=self._bias,
            is_trained=self._is_trained,
            photo_count=len(self.log_gains),
            trained_count=self._trained_count,
            num_warps=1,
            **self._ids(sample),
        )


def checked_kind(context: Context) -> type[Exposure]:
    """`FusedExposure`, if a few steps of it on this device match those of `Exposure`."""
    view = context.scene.training_views[0]
    camera = view.camera.resized(*_TRIAL_SIZE)

    def trial(kind: type[Exposure], device: torch.device) -> list[Tensor]:
        alone = dataclasses.replace(context, device=device, group=ProcessGroup())
        term = kind(alone, np.linspace(-0.1, 0.1, context.scene.photo_count))
        planes = torch.rand(5, camera.height, camera.width, generator=torch.Generator().manual_seed(0)).to(device)
        image = planes[:3]
        pixels = (255 * image * torch.linspace(0.5, 1, camera.width, device=device)).byte()
        photo = Photo(pixels, alpha=(500 * planes[3]).clamp(max=255).byte(), keep=(planes[4] > 0.2).byte())
        changes = []
        for step in range(_TRIAL_STEPS):
            sample = Sample(step, 1.0, view, camera, photo, (0, 0, 0))
            changes.append(term.correct(image, sample) - image)
            term.step(sample, None)
        return [*changes, term.falloffs]

    return triton_if_right("exposure", FusedExposure, Exposure, trial, context.device, context.warn)
