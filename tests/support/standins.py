"""CPU stand-ins for gsplat's five kernels and for Apex, so that the GPU back end runs without a GPU.

Projection and harmonics are gsplat's own torch twins. `gsplat.rasterization` itself is the real one.
"""

import contextlib
import sys
import types
from unittest import mock

import gsplat
import torch
from gsplat.cuda import _torch_impl as twins

from splattrain.backends.gpu import fused
from splattrain.backends.gpu.backend import GsplatBackend
from splattrain.backends.gpu.optimizers import VisibleAdam, choose_optimizer

depth = [0]  # above zero while a stand-in runs: what happens there is not the product's doing


def kernel(function):
    def run(*args, **kwargs):
        depth[0] += 1
        try:
            return function(*args, **kwargs)
        finally:
            depth[0] -= 1

    return run


@kernel
def fully_fused_projection(means, covars, quats, scales, viewmats, Ks, width, height, **options):
    assert not options["packed"]
    assert all(each.dtype == torch.float32 for each in (means, quats, scales, viewmats, Ks))
    covars = twins._quat_scale_to_covar_preci(quats, scales, compute_preci=False)[0]
    radii, means2d, depths, conics, _ = twins._fully_fused_projection(
        means, covars, viewmats, Ks, width, height, options["eps2d"], options["near_plane"], options["far_plane"]
    )
    # The real kernel leaves the rows that it culls uninitialised.
    junk = torch.where((radii > 0).all(-1), 0.0, torch.nan)
    return radii, means2d + junk[..., None], depths + junk, conics + junk[..., None], None


@kernel
def spherical_harmonics(degree, dirs, coeffs, masks=None):
    assert dirs.shape[:-1] == coeffs.shape[:-2]
    return twins._spherical_harmonics(degree, dirs, coeffs)


@kernel
def isect_tiles(means2d, radii, depths, *sizes, **options):
    """One list for the whole image, nearest first."""
    shown = (radii[0] > 0).all(-1).nonzero()[:, 0]
    return None, None, shown[depths[0, shown].argsort(stable=True)]


def isect_offset_encode(isect_ids, n_images, tile_width, tile_height):
    return torch.zeros(n_images, tile_height, tile_width, dtype=torch.int32)


@kernel
def rasterize_to_pixels(means2d, conics, colors, opacities, width, height, tile, offsets, order, lanes=1, **options):
    """With `lanes=2`, the backward pass loses every other pixel, as a reduction of the wrong width does."""
    assert options["backgrounds"] is None
    rows, columns = torch.meshgrid(torch.arange(height) + 0.5, torch.arange(width) + 0.5, indexing="ij")
    offset = means2d[0].index_select(0, order)[:, None] - torch.stack([columns, rows], -1).view(-1, 2)
    a, b, c = conics[0].index_select(0, order).T[..., None]
    dx, dy = offset.unbind(-1)
    alpha = opacities[0].index_select(0, order)[:, None] * torch.exp(-(a * dx * dx + c * dy * dy) / 2 - b * dx * dy)
    alpha = torch.where(alpha >= 1 / 255, alpha.clamp(max=0.999), 0)
    after = torch.log1p(-alpha).cumsum(0).exp()
    weights = torch.where(after > 1e-4, alpha * after / (1 - alpha), 0)
    image = weights.T @ colors[0].index_select(0, order)
    if options["absgrad"] and offset.requires_grad:

        def record(gradient):
            means2d.absgrad = torch.zeros_like(means2d[0]).index_copy(0, order, gradient.abs().sum(1))[None].detach()

        offset.register_hook(record)
        image.register_hook(lambda gradient: gradient * (torch.arange(len(gradient)) % lanes == 0)[:, None])
    return image.view(1, height, width, -1), weights.sum(0).view(1, height, width, 1)


@contextlib.contextmanager
def installed(lanes=1):
    kernels = {
        "fully_fused_projection": fully_fused_projection,
        "spherical_harmonics": spherical_harmonics,
        "isect_tiles": isect_tiles,
        "isect_offset_encode": isect_offset_encode,
        "rasterize_to_pixels": lambda *args, **options: rasterize_to_pixels(*args, lanes=lanes, **options),
    }
    with (
        mock.patch.multiple(gsplat.rendering, **kernels),
        mock.patch.object(gsplat, "spherical_harmonics", spherical_harmonics),
    ):
        yield


class FusedAdam(torch.optim.Optimizer):
    """Apex's state layout and quirks: a step count in each group, and only the groups that it began with."""

    def __init__(self, params, lr=1e-3, betas=(0.9, 0.999), eps=1e-8, weight_decay=0.0):
        super().__init__(params, {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay})
        self.param_groups_master = [None for _ in self.param_groups]

    def zero_grad(self):
        super().zero_grad()

    @torch.no_grad()
    def step(self):
        for group, _ in zip(self.param_groups, self.param_groups_master, strict=False):
            step = group["step"] = group.get("step", 0) + 1
            (beta1, beta2), (values,) = group["betas"], group["params"]
            assert set(self.state[values]) == {"exp_avg", "exp_avg_sq"}
            first, second = self.state[values]["exp_avg"], self.state[values]["exp_avg_sq"]
            assert all(t.is_contiguous() and t.shape == values.shape for t in (values, values.grad, first, second))
            first.mul_(beta1).add_(values.grad, alpha=1 - beta1)
            second.mul_(beta2).addcmul_(values.grad, values.grad, value=1 - beta2)
            values -= group["lr"] * first / (1 - beta1**step) / ((second / (1 - beta2**step)).sqrt() + group["eps"])


@contextlib.contextmanager
def apex(optimizer=FusedAdam):
    sys.modules["apex"] = types.ModuleType("apex")
    sys.modules["apex.optimizers"] = types.SimpleNamespace(FusedAdam=optimizer)
    try:
        yield
    finally:
        del sys.modules["apex"], sys.modules["apex.optimizers"]


def backend(optimizer="dense"):
    """The GPU back end on CPU tensors. Use it inside `installed()`."""
    host = torch.device("cpu")
    with apex() if optimizer == "apex" else contextlib.nullcontext():
        adam = VisibleAdam(fused.torch_row_adam) if optimizer == "visible" else choose_optimizer(optimizer, host, print)
        return GsplatBackend(host, adam, fused.torch_loss, "CPU stand-ins")
