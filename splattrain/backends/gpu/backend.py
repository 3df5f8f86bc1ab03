"""The gsplat back end. Apart from gsplat's one read-back, a step never drains the device's queue."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from splattrain.backends import base
from splattrain.backends.base import Backend, Edit, Frame, Gradients, Losses, Rates, Table
from splattrain.backends.gpu.devices import platform_name, tile_size
from splattrain.backends.gpu.flag import DeviceFlag
from splattrain.backends.gpu.fused import Loss
from splattrain.backends.gpu.optimizers import Optimizer, Slot, Step
from splattrain.backends.photometric import SMALLEST_RMS
from splattrain.camera import Camera
from splattrain.gaussians import MEAN, OPACITY, ROTATION, SCALE, SH, SH_FACTORS, column_count
from splattrain.photo import Colour, Photo

# The table's columns in each parameter. The last parameter holds every spherical harmonic, as
# gsplat wants them, but its first stays zero: the base colour has another learning rate, and this
# way the two are never concatenated.
_COLUMNS = (
    slice(MEAN, SCALE), slice(SCALE, ROTATION), slice(ROTATION, OPACITY), slice(OPACITY, SH),
    slice(SH, SH + 3), slice(SH + 3, None),
)  # fmt: skip
_GEOMETRY = 4  # how many of the parameters are geometry


class _Drawn(NamedTuple):
    camera: Camera
    background: Colour
    colour: Tensor  # [3, H, W]
    gauge: Tensor  # [1, H, W]: a channel of zeros, whose gradient is the error under each Gaussian
    shaded: Tensor  # [N, 3]: the colours, which end the graph of the spherical harmonics
    painted: Tensor  # [N, 4]: the colours and the gauge, which start the graph of the rasterizer
    centres: Tensor  # [1, N, 2]


def _stored(parts: list[Tensor]) -> list[Tensor]:
    """Views of the parameters, or of tensors shaped like them, that match `_COLUMNS`."""
    return [*(part.detach() for part in parts[:-1]), parts[-1].detach().flatten(1)[:, 3:]]


class GsplatBackend(Backend):
    def __init__(self, device: torch.device, optimizer: Optimizer, loss: Loss, description: str) -> None:
        self.device, self.description, self._loss = device, description, loss
        self.optimizer, self.rule, self.optimizer_name = optimizer, optimizer.rule, optimizer.name
        self.name, self.report_every = platform_name(), 100
        self.tile_size = tile_size()
        self._loss_is_finite = DeviceFlag(device)
        self.allocate(0, 0)

    @property
    def dense_steps(self) -> int:
        self._settle_step_count()
        return self._dense_steps

    @dense_steps.setter
    def dense_steps(self, count: int) -> None:
        self._dense_steps = count
        self._last_step_in_doubt = False

    def _settle_step_count(self) -> None:
        """Take back the last step's count if the device skipped it."""
        if self._last_step_in_doubt and not self._loss_is_finite.read():
            self._dense_steps -= 1
        self._last_step_in_doubt = False

    def _zeros(self, *shape: int) -> Tensor:
        return torch.zeros(shape, device=self.device)

    def allocate(self, count: int, sh_degree: int, capacity: int = 0) -> None:
        shapes = ((3,), (3,), (4,), (1,), (3,), ((sh_degree + 1) ** 2, 3))
        self.columns, self.dense_steps, self._losses = column_count(sh_degree), 0, self._zeros(3)
        slots = [Slot(*(self._zeros(count, *shape) for _ in range(3))) for shape in shapes]
        self._adopt(slots, self._zeros(count), self._zeros(count, base.STATISTICS))

    def _adopt(self, slots: list[Slot], steps: Tensor, statistics: Tensor) -> None:
        for slot in slots:
            slot.values.requires_grad_()
        self.slots, self._steps, self._statistics, self.count = slots, steps, statistics, len(steps)
        self._drawn: _Drawn | None = None
        self._error: Tensor | None = None
        self.optimizer.bind(slots)

    def _parts(self, name: Table) -> list[tuple[Tensor, slice]]:
        if name in ("steps", "statistics"):
            return [(self._steps[:, None] if name == "steps" else self._statistics, slice(None))]
        return list(zip(_stored([getattr(slot, name) for slot in self.slots]), _COLUMNS, strict=True))

    def write(self, name: Table, start: int, rows: Tensor) -> None:
        rows = rows.detach().to(self.device)
        for part, columns in self._parts(name):
            part[start : start + len(rows)] = rows[:, columns]

    def read(self, name: Table, start: int, stop: int) -> Tensor:
        return torch.cat([part[start:stop] for part, _ in self._parts(name)], 1)

    def geometry(self) -> Tensor:
        return torch.cat([part for part, _ in self._parts("values")[:_GEOMETRY]], 1)

    def edit(self, change: Edit) -> None:
        self._drawn = None

        def remembered(state: Tensor) -> Tensor:
            return state[change.source].masked_fill_(change.forget.view(-1, *[1] * (state.dim() - 1)), 0)

        values = [
            change.geometry[:, columns].clone(memory_format=torch.contiguous_format) for columns in _COLUMNS[:_GEOMETRY]
        ]
        values += [slot.values.detach()[change.source] for slot in self.slots[_GEOMETRY:]]
        slots = [
            Slot(new, remembered(old.first), remembered(old.second))
            for new, old in zip(values, self.slots, strict=True)
        ]
        self._adopt(slots, remembered(self._steps), self._zeros(len(change.source), base.STATISTICS))

    def release(self) -> None:
        self._drawn = self._error = None
        if self.device.type == "cuda":
            torch.cuda.empty_cache()

    def _upload(self, camera: Camera, background: Colour) -> list[Tensor]:
        """View matrix, intrinsics, position and background, in one copy that does not block."""
        view = np.eye(4)
        view[:3, :3], view[:3, 3] = camera.rotation, -camera.rotation @ camera.position
        numbers = [
            *view.ravel(),
            camera.fx,
            0,
            camera.cx,
            0,
            camera.fy,
            camera.cy,
            0,
            0,
            1,
            *camera.position,
            *background,
        ]
        packed = torch.from_numpy(np.array(numbers, np.float32))
        packed = packed.pin_memory() if self.device.type == "cuda" else packed
        return list(packed.to(self.device, non_blocking=True).split([16, 9, 3, 3]))

    def render(
        self, camera: Camera, sh_degree: int, background: Colour, train: bool = False, noise: Tensor | None = None
    ) -> Frame:
        import gsplat

        self._drawn = self._error = None
        view, intrinsics, position, behind = self._upload(camera, background)
        if self.count == 0:
            blank = self._zeros(camera.height, camera.width)
            return Frame(blank + behind[:, None, None], blank)
        means, log_scales, quaternions, logit_opacities, base_colours, harmonics = (slot.values for slot in self.slots)
        with torch.set_grad_enabled(train):
            # Given `sh_degree`, gsplat would invert the view matrix, which waits for the device.
            shaded = SH_FACTORS[0] * base_colours + 0.5
            if sh_degree:
                shaded = shaded + gsplat.spherical_harmonics(sh_degree, means - position, harmonics)
            shaded = shaded.clamp(min=0)
            painted = torch.nn.functional.pad(shaded.detach(), (0, int(train))).requires_grad_(train)
            opacities = logit_opacities[:, 0].sigmoid()
            if noise is not None:  # sigmoid(x + n) = sigmoid(x) / this
                opacities = opacities / torch.lerp(noise.neg().exp_(), noise.new_ones(()), opacities.detach())
            drawn, alpha, meta = gsplat.rasterization(
                means, quaternions, log_scales.exp(), opacities, painted,
                view.view(1, 4, 4), intrinsics.view(1, 3, 3), camera.width, camera.height,
                near_plane=camera.near, far_plane=1e30, packed=False, absgrad=train,
            )  # fmt: skip
            colour, gauge = drawn[0].permute(2, 0, 1).split([3, int(train)])
            if any(background):
                colour = colour + (1 - alpha[0, ..., 0]) * behind[:, None, None]
        if train:
            self._drawn = _Drawn(camera, background, colour, gauge, shaded, painted, meta["means2d"])
        return Frame(colour.detach(), alpha.detach()[0, ..., 0])

    def _last_render(self) -> _Drawn:
        if self._drawn is None:
            raise RuntimeError("this needs a training render before it")
        return self._drawn

    def compare(self, photo: Photo, ssim_weight: float, rms_weight: float = 0.0) -> Tensor:
        drawn = self._last_render()
        image, target = drawn.colour.detach(), photo.over(drawn.background)
        loss, slope = self._loss(image, target, photo.keep, photo.counted, ssim_weight)
        finite = loss.isfinite()
        self._settle_step_count()  # this does not wait: gsplat's read-back came after the last step's flag
        self._loss_is_finite.set(finite)
        self._losses += torch.stack([torch.where(finite, loss, 0), finite, ~finite])
        error, values = (image - target) if photo.keep is None else (image - target) * photo.keep, 3 * photo.counted
        self._error = error.abs().sum(0)
        if rms_weight:
            rms = (torch.linalg.vector_norm(error) / math.sqrt(values)).clamp(min=SMALLEST_RMS)
            slope = torch.addcdiv(slope, error, rms, value=rms_weight / values)
        return torch.where(finite, slope, 0)

    def _was_compared(self) -> bool:
        return self._error is not None

    def loss_is_finite(self) -> Tensor:
        if self._was_compared():
            return self._loss_is_finite.on_device
        return torch.ones((), dtype=torch.bool, device=self.device)

    def take_losses(self) -> Losses:
        total, finite, broken = self._losses.tolist()
        self._losses.zero_()
        return Losses(total, round(finite), round(broken))

    def gradients(self, slope: Tensor) -> Gradients:
        drawn, self._drawn = self._last_render(), None
        parameters = [slot.values for slot in self.slots]
        error = torch.zeros_like(slope[0]) if self._error is None else self._error.nan_to_num(0, 0, 0)
        *found, d_painted, d_centres = torch.autograd.grad(
            [drawn.colour, drawn.gauge], [*parameters[:_GEOMETRY], drawn.painted, drawn.centres],
            [slope, error[None]],
        )  # fmt: skip
        # Rows are screened before the harmonics' backward pass, so their large gradient needs no second look.
        reached = d_painted[:, :3].abs().sum(1, keepdim=True)
        seen = (reached > 0) & (reached + torch.cat(found, 1).abs().sum(1, keepdim=True) < base.LARGEST_GRADIENT)
        d_means, d_base, d_harmonics = torch.autograd.grad(
            drawn.shaded, [parameters[0], *parameters[_GEOMETRY:]], torch.where(seen, d_painted[:, :3], 0),
            materialize_grads=True,
        )  # fmt: skip
        found[0] = found[0] + d_means
        d_harmonics = d_harmonics.contiguous()
        d_harmonics[:, 0] = 0

        width, height = drawn.camera.width, drawn.camera.height
        lengths = [
            torch.hypot(each[0, :, :1] * (width / 2), each[0, :, 1:] * (height / 2))
            for each in (drawn.centres.absgrad, d_centres)  # type: ignore[attr-defined]
        ]
        self._statistics += torch.where(seen, torch.cat([seen, *lengths, d_painted[:, 3:] / (width * height)], 1), 0)
        screened = [torch.where(seen, gradient, 0).contiguous() for gradient in (*found, d_base)]
        return Gradients([*screened, d_harmonics], seen[:, 0].float())

    def apply(self, gradients: Gradients, rates: Rates) -> None:
        self._adam_step(gradients, rates, only_if=None)

    def update(self, slope: Tensor, rates: Rates) -> None:
        only_if = self._loss_is_finite if self._was_compared() else None
        self._adam_step(self.gradients(slope), rates, only_if)
        self._last_step_in_doubt = only_if is not None

    def _adam_step(self, gradients: Gradients, rates: Rates, only_if: DeviceFlag | None) -> None:
        self.dense_steps += 1
        each = [rates.mean, rates.scale, rates.rotation, rates.opacity, rates.colour, rates.sh]
        step = Step(gradients.values, each, rates.betas, self.dense_steps, gradients.seen, self._steps, only_if)
        if not rates.size_power:
            return self.optimizer.step(step)
        # The fused Adams take one rate for a whole tensor, so each mean's step is stretched afterwards.
        means, log_scales = (slot.values.detach() for slot in self.slots[:2])
        pace = ((log_scales.amax(1, keepdim=True) - math.log(rates.size)) * rates.size_power).exp_()
        before = means.clone()
        self.optimizer.step(step)
        torch.lerp(before, means, pace.clamp_(1 / base.PACE_RANGE, base.PACE_RANGE), out=means)

    def gradient_rows(self, gradients: Gradients) -> Tensor:
        return torch.cat(_stored(gradients.values), 1)
