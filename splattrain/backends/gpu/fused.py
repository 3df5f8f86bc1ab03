"""The loss and visible-only Adam, each as a Triton kernel and in torch, and the check that picks one."""

from collections.abc import Callable
from typing import TypeVar

import torch
from torch import Tensor

from splattrain.backends.base import ADAM_EPSILON
from splattrain.backends.photometric import photometric_loss
from splattrain.errors import reason

# (image, target, keep, pixels counted, SSIM weight) -> (loss, its slope by the image)
Loss = Callable[[Tensor, Tensor, Tensor | None, int, float], tuple[Tensor, Tensor]]
# (values, gradient, first, second, each row's two bias corrections or zeros, rate, betas)
RowAdam = Callable[[Tensor, Tensor, Tensor, Tensor, Tensor, float, tuple[float, float]], None]
F = TypeVar("F")


def torch_loss(
    image: Tensor, target: Tensor, keep: Tensor | None, counted: int, ssim_weight: float
) -> tuple[Tensor, Tensor]:
    image = image.detach().requires_grad_()
    with torch.enable_grad(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        loss = photometric_loss(image, target, keep, counted, ssim_weight)
        return loss.detach(), torch.autograd.grad(loss, image)[0]


def triton_loss(
    image: Tensor, target: Tensor, keep: Tensor | None, counted: int, ssim_weight: float
) -> tuple[Tensor, Tensor]:
    from splattrain.backends.gpu import triton_kernels as kernels

    image, target, (_, height, width) = image.detach().contiguous(), target.contiguous(), image.shape
    grid = (-(-width // kernels.TILE), -(-height // kernels.TILE), 3)
    terms, partial, slope = image.new_empty(9, height, width), image.new_empty(grid), torch.empty_like(image)
    inputs = (image, target, image if keep is None else keep.contiguous(), terms)
    settings = (height, width, (1 - ssim_weight) / (3 * counted), ssim_weight / (3 * counted), keep is not None)
    kernels.loss_forward[grid](*inputs, partial, *settings)
    kernels.loss_backward[grid](*inputs, slope, *settings)
    return partial.sum(), slope


def torch_row_adam(
    values: Tensor,
    gradient: Tensor,
    first: Tensor,
    second: Tensor,
    fixes: Tensor,
    rate: float,
    betas: tuple[float, float],
) -> None:
    fix1, fix2 = (fix.reshape(-1, *[1] * (values.dim() - 1)) for fix in fixes.unbind(1))
    moves = (fix1 > 0).to(values.dtype)
    first.lerp_(gradient, moves * (1 - betas[0]))
    second.lerp_(gradient * gradient, moves * (1 - betas[1]))
    values.addcdiv_(first * fix1, (second * fix2).sqrt_().add_(ADAM_EPSILON), value=-rate)


def triton_row_adam(
    values: Tensor,
    gradient: Tensor,
    first: Tensor,
    second: Tensor,
    fixes: Tensor,
    rate: float,
    betas: tuple[float, float],
) -> None:
    from splattrain.backends.gpu import triton_kernels as kernels

    kernels.visible_adam[(-(-values.numel() // kernels.ADAM_BLOCK),)](
        values, gradient, first, second, fixes, len(values), float(rate), 1 - betas[0], 1 - betas[1], ADAM_EPSILON,
        values.numel() // len(values), kernels.ADAM_BLOCK,
    )  # fmt: skip


def _try_loss(loss: Loss, device: torch.device) -> list[Tensor]:
    random = torch.Generator().manual_seed(0)
    image, noise = torch.rand(2, 3, 21, 37, generator=random).to(device)
    target, keep = 0.7 * image + 0.3 * noise, (noise[0] > 0.2).byte()
    return [*loss(image, target, None, 777, 0.2), *loss(image, target, keep, 600, 0.6)]


def _try_adam(adam: RowAdam, device: torch.device) -> list[Tensor]:
    random, results = torch.Generator().manual_seed(0), []
    for width in (1, 3, 48):
        tensors = [torch.rand(70, width, generator=random).to(device) for _ in range(4)]
        fixes = (1 + torch.rand(70, 2, generator=random)) * (torch.rand(70, 1, generator=random) > 0.4)
        adam(tensors[0], tensors[1], tensors[2], tensors[3], fixes.to(device), 0.5, (0.9, 0.8))
        results += tensors
    return results


def _checked(
    what: str,
    fast: F,
    plain: F,
    attempt: Callable[[F, torch.device], list[Tensor]],
    device: torch.device,
    warn: Callable[[str], None],
) -> F:
    try:
        pairs = zip(attempt(fast, device), attempt(plain, torch.device("cpu")), strict=True)
        if all((found.cpu() - right).norm() <= 1e-3 * right.norm() for found, right in pairs):
            return fast
        cause = "its results differ from torch's"
    except Exception as error:  # no Triton, no C compiler for its launcher, an unsupported GPU, ...
        cause = reason(error)
    warn(f"The Triton kernel for {what} failed its check ({cause}); using torch, which is slower")
    return plain


def choose_loss(device: torch.device, warn: Callable[[str], None]) -> Loss:
    return _checked("L1 + SSIM", triton_loss, torch_loss, _try_loss, device, warn)


def choose_row_adam(device: torch.device, warn: Callable[[str], None]) -> RowAdam:
    return _checked("visible-only Adam", triton_row_adam, torch_row_adam, _try_adam, device, warn)
