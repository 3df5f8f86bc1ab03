"""Holds the kernels of other libraries to the device's rules: Triton's, gsplat's, the fused Adams, and NCCL."""

from unittest import mock

import torch
import torch.distributed as dist
from gsplat.cuda import _wrapper as gsplat_wrapper

from splattrain.backends.gpu.triton.jit import Kernel
from tests.support import standins
from tests.support.strict_device.placement import is_on_device, tensors_in


def _triton(device):
    plain_launcher = Kernel.__getitem__

    def launcher(function, grid):
        return device.as_kernel(function.name, plain_launcher(function, grid))

    return mock.patch.object(Kernel, "__getitem__", launcher)


def _gsplat(device):
    plain_kernel = gsplat_wrapper._make_lazy_cuda_func

    def kernel(name):
        if name == "intersect_tile":
            device.wait_for_queue("gsplat reads its count of overlaps")
        return device.as_kernel(f"gsplat.{name}", plain_kernel(name))

    return mock.patch.object(gsplat_wrapper, "_make_lazy_cuda_func", kernel)


def _fused_adam(device, optimizer_type):
    plain_step = optimizer_type.step

    def step(optimizer):
        values = [each for group in optimizer.param_groups for each in group["params"]]
        gradients = [each.grad for each in values]
        tensors = tensors_in(values, gradients, list(optimizer.state.values()), getattr(optimizer, "found_inf", None))
        if optimizer_type is torch.optim.Adam and not any(map(is_on_device, tensors)):
            return plain_step(optimizer)  # torch's also runs on the host
        return device.launch("fused Adam", tensors, lambda: plain_step(optimizer))

    return mock.patch.object(optimizer_type, "step", step)


def _nccl(device):
    nccl_groups = []
    plain_new_group = dist.new_group

    def new_group(backend, timeout):
        group = plain_new_group(backend="gloo", timeout=timeout)
        if backend == "nccl":
            nccl_groups.append(group)
        return group

    def collective(plain):
        def call(tensor, *args, group=None):
            if group not in nccl_groups:
                return plain(tensor, *args, group=group)
            if not tensor.is_contiguous():
                device.ledger.break_rule("Tensors must be contiguous", ValueError)
            return device.as_kernel(f"NCCL {plain.__name__}", plain)(tensor, *args, group=group)

        return call

    return mock.patch.multiple(
        dist,
        is_nccl_available=lambda: True,
        new_group=new_group,
        all_reduce=collective(dist.all_reduce),
        broadcast=collective(dist.broadcast),
    )


def patches(device):
    """They wrap what is installed now, so the stand-ins must be in place already."""
    return [
        _triton(device),
        _gsplat(device),
        _fused_adam(device, torch.optim.Adam),
        _fused_adam(device, standins.FusedAdam),
        _nccl(device),
    ]
