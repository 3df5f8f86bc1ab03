"""CPU stand-ins for gsplat's compiled kernels and for Apex, so that the GPU back end runs without a GPU.

All of gsplat's Python is the real one, with its checks of shapes and its autograd functions. Projection and spherical
harmonics are gsplat's own torch twins. Like the kernels, the stand-ins leave junk in the rows that they skip.
"""

import contextlib
import functools
import importlib
import sys
import types
from unittest import mock

import torch

from splattrain.backends.gpu import devices
from splattrain.backends.gpu.paths import GpuPath
from tests.support import gpu_paths


def twins():
    """Imported late, so that the tests for a real GPU can be collected without gsplat."""
    return importlib.import_module("gsplat.cuda._torch_impl")


def kernel(function):
    @functools.wraps(function)
    def run(*args, **kwargs):
        for tensor in args:
            if isinstance(tensor, torch.Tensor):
                assert tensor.is_contiguous() and tensor.dtype != torch.float64
        return function(*args, **kwargs)

    return run


def leaves(*tensors):
    return [tensor.detach().requires_grad_() for tensor in tensors]


def spread(values, rows, like):
    """A tensor shaped as `like`, with `values` in those rows and zeros in the others."""
    return torch.zeros_like(like).index_copy(0, rows, values)


def project(means, quats, scales, viewmats, Ks, width, height, eps2d, near, far, compensate):
    covars = twins()._quat_scale_to_covar_preci(quats, scales, compute_preci=False)[0]
    return twins()._fully_fused_projection(means, covars, viewmats, Ks, width, height, eps2d, near, far, compensate)


@kernel
def projection_forward(
    means, covars, quats, scales, opacities, viewmats, Ks, width, height, eps2d, near, far, clip, compensate, model
):
    assert len(means), "the kernel divides by the count"
    radii, means2d, depths, conics, compensations = project(
        means, quats, scales, viewmats, Ks, width, height, eps2d, near, far, compensate
    )
    if compensate:
        opacities = opacities * compensations
    shown = (radii > 0).all(-1) & (opacities >= 1 / 255)
    return (
        torch.where(shown[..., None], radii, 0),
        torch.where(shown[..., None], means2d, torch.nan).contiguous(),
        torch.where(shown, depths, torch.nan).contiguous(),
        torch.where(shown[..., None], conics, torch.nan).contiguous(),
        torch.where(shown, compensations, 0) if compensate else None,
    )


@kernel
@torch.enable_grad()
def projection_backward(means, covars, quats, scales, viewmats, Ks, width, height, eps2d, model, radii, *rest):
    _conics, compensations, *given, with_viewmats = rest
    assert not with_viewmats
    rows = (radii[0] > 0).all(-1).nonzero()[:, 0]
    inputs = leaves(means[rows], quats[rows], scales[rows])
    _, *outputs = project(*inputs, viewmats, Ks, width, height, eps2d, 0, torch.inf, compensations is not None)
    outputs = [output for output in outputs if output is not None]
    d_means, d_quats, d_scales = torch.autograd.grad(outputs, inputs, [each[:, rows] for each in given[: len(outputs)]])
    return spread(d_means, rows, means), None, spread(d_quats, rows, quats), spread(d_scales, rows, scales), None


@kernel
def harmonics_forward(degree, dirs, coeffs, masks):
    return torch.where(masks[..., None], twins()._spherical_harmonics(degree, dirs, coeffs), torch.nan)


@kernel
@torch.enable_grad()
def harmonics_backward(bases, degree, dirs, coeffs, masks, d_colors, with_dirs):
    dirs, coeffs = leaves(dirs, coeffs)
    colors = twins()._spherical_harmonics(degree, dirs, coeffs)
    d_coeffs, d_dirs = torch.autograd.grad(colors, [coeffs, dirs], d_colors, materialize_grads=True)
    return torch.where(masks[..., None, None], d_coeffs, 0), torch.where(masks[..., None], d_dirs, 0)


@kernel
def intersect_tile(means2d, radii, depths, *_):
    """One list for the whole image, nearest first."""
    assert means2d.dim() == 3 and radii.dtype == torch.int32
    shown = (radii[0] > 0).all(-1).nonzero()[:, 0]
    order = shown[depths[0, shown].argsort(stable=True)]
    return None, order, order


@kernel
def intersect_offset(isect_ids, n_images, tile_width, tile_height):
    return torch.zeros(n_images, tile_height, tile_width, dtype=torch.int32)


def pixel_offsets(means2d, width, height):
    rows, columns = torch.meshgrid(torch.arange(height) + 0.5, torch.arange(width) + 0.5, indexing="ij")
    return means2d[:, None] - torch.stack([columns, rows], -1).view(-1, 2)


def blend(offsets, conics, colors, opacities, backgrounds):
    """`[pixels, channels]` and `[pixels, 1]`, from Gaussians that are sorted nearest first."""
    xx, xy, yy = conics.T[..., None]
    dx, dy = offsets.unbind(-1)
    alpha = opacities[:, None] * torch.exp(-(xx * dx * dx + yy * dy * dy) / 2 - xy * dx * dy)
    alpha = torch.where(alpha >= 1 / 255, alpha.clamp(max=0.999), 0)
    transmittance_after = torch.log1p(-alpha).cumsum(0).exp()
    weights = torch.where(transmittance_after > 1e-4, alpha * transmittance_after / (1 - alpha), 0)
    image = weights.T @ colors
    coverage = weights.sum(0)[:, None]
    if backgrounds is not None:
        image = image + (1 - coverage) * backgrounds
    return image, coverage


@kernel
def blend_forward(means2d, conics, colors, opacities, backgrounds, masks, width, height, tile, starts, order):
    offsets = pixel_offsets(means2d[0, order], width, height)
    image, alpha = blend(offsets, conics[0, order], colors[0, order], opacities[0, order], backgrounds)
    return image.view(1, height, width, -1).clone(), alpha.view(1, height, width, 1).clone(), None


@kernel
@torch.enable_grad()
def blend_backward(means2d, conics, colors, opacities, backgrounds, masks, width, height, tile, starts, *rest, lanes):
    """With `lanes=2` this loses every other pixel, as a reduction of the wrong width does."""
    order, _alphas, _last_ids, d_image, d_alpha, absgrad = rest
    offsets = pixel_offsets(means2d[0, order], width, height)
    inputs = leaves(offsets, conics[0, order], colors[0, order], opacities[0, order])
    counted = (torch.arange(width * height) % lanes == 0)[:, None]
    given = [torch.where(counted, gradient.flatten(0, 2), 0) for gradient in (d_image, d_alpha)]
    d_offsets, d_conics, d_colors, d_opacities = torch.autograd.grad(blend(*inputs, backgrounds), inputs, given)
    return (
        spread(d_offsets.abs().sum(1), order, means2d[0])[None] if absgrad else None,
        spread(d_offsets.sum(1), order, means2d[0])[None],
        spread(d_conics, order, conics[0])[None],
        spread(d_colors, order, colors[0])[None],
        spread(d_opacities, order, opacities[0])[None],
    )


@contextlib.contextmanager
def installed(lanes=1):
    kernels = {
        "projection_ewa_3dgs_fused_fwd": projection_forward,
        "projection_ewa_3dgs_fused_bwd": projection_backward,
        "spherical_harmonics_fwd": harmonics_forward,
        "spherical_harmonics_bwd": harmonics_backward,
        "intersect_tile": intersect_tile,
        "intersect_offset": intersect_offset,
        "rasterize_to_pixels_3dgs_fwd": blend_forward,
        "rasterize_to_pixels_3dgs_bwd": functools.partial(blend_backward, lanes=lanes),
    }
    with (
        mock.patch.multiple("gsplat.cuda._wrapper", _make_lazy_cuda_func=kernels.__getitem__, _make_lazy_cuda_obj=str),
        mock.patch.object(devices, "gsplat_fault", lambda: None),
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
    """The path of gsplat alone, on CPU tensors. Use it inside `installed()`."""
    with apex() if optimizer == "apex" else contextlib.nullcontext():
        return gpu_paths.backend(GpuPath.PLAIN_GSPLAT, optimizer)
