"""Three Adams behind one interface. The back end owns the moments; an optimizer only borrows them."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from splattrain.backends.base import ADAM_EPSILON, AdamRule
from splattrain.backends.gpu import fused
from splattrain.backends.gpu.flag import DeviceFlag
from splattrain.errors import SplatTrainError, reason


class Slot(NamedTuple):
    """One contiguous parameter and its moments."""

    values: Tensor
    first: Tensor
    second: Tensor


class Step(NamedTuple):
    gradients: list[Tensor]  # one for each slot
    rates: list[float]
    betas: tuple[float, float]
    number: int  # counted from 1
    seen: Tensor  # [N]
    row_steps: Tensor  # [N], which the optimizer advances
    only_if: DeviceFlag | None = None  # if this is false, then no row was seen, and nothing may change


class Optimizer(ABC):
    name: str
    rule: AdamRule

    @abstractmethod
    def bind(self, slots: list[Slot]) -> None:
        """Step these tensors from now on."""

    @abstractmethod
    def step(self, step: Step) -> None: ...


class _LibraryAdam(Optimizer):
    """One optimizer object for the whole run, whose parameters are swapped in place.

    Apex skips groups that are added after its constructor, so their number never changes.
    """

    rule = "dense"

    def __init__(self) -> None:
        self.library: Any = None

    @abstractmethod
    def _create(self, groups: list[dict[str, Any]]) -> Any: ...

    @abstractmethod
    def _set_steps_taken(self, group: dict[str, Any], taken: int) -> None: ...

    def bind(self, slots: list[Slot]) -> None:
        self.library = self.library or self._create([{"params": [slot.values]} for slot in slots])
        self.library.state.clear()
        for group, slot in zip(self.library.param_groups, slots, strict=True):
            group["params"][0] = slot.values
            self.library.state[slot.values] = {"exp_avg": slot.first, "exp_avg_sq": slot.second}
        self._taken: int | None = None

    def step(self, step: Step) -> None:
        for group, gradient, rate in zip(self.library.param_groups, step.gradients, step.rates, strict=True):
            group["lr"], group["betas"], group["params"][0].grad = rate, step.betas, gradient
            if self._taken != step.number - 1:
                self._set_steps_taken(group, step.number - 1)
        self.library.step()
        self._taken = step.number
        if step.only_if is None:
            step.row_steps.fill_(step.number)
        else:
            step.row_steps.masked_fill_(step.only_if.on_device, step.number)
        for group in self.library.param_groups:
            group["params"][0].grad = None


class TorchAdam(_LibraryAdam):
    name = "torch fused Adam"

    def _create(self, groups: list[dict[str, Any]]) -> Any:
        return torch.optim.Adam(groups, eps=ADAM_EPSILON, fused=True)

    def _set_steps_taken(self, group: dict[str, Any], taken: int) -> None:
        values = group["params"][0]
        self.library.state[values]["step"] = values.new_full((), taken)

    def step(self, step: Step) -> None:
        # The fused kernel reads this on the device, as it does for torch's GradScaler.
        self.library.found_inf = None if step.only_if is None else step.only_if.on_device.logical_not().float()
        super().step(step)


class ApexAdam(_LibraryAdam):
    name = "Apex FusedAdam"

    def _create(self, groups: list[dict[str, Any]]) -> Any:
        from apex.optimizers import FusedAdam

        return FusedAdam(groups, eps=ADAM_EPSILON, weight_decay=0.0)

    def _set_steps_taken(self, group: dict[str, Any], taken: int) -> None:
        group["step"] = taken

    def step(self, step: Step) -> None:
        # Apex's kernel cannot skip. The backward pass is queued by now, so the GPU stays busy during the wait.
        if step.only_if is None or step.only_if.read():
            super().step(step)


class VisibleAdam(Optimizer):
    rule = "visible"

    def __init__(self, kernel: fused.RowAdam) -> None:
        self._kernel = kernel
        self.name = f"visible-only Adam ({'Triton' if kernel is fused.triton_row_adam else 'torch'})"

    def bind(self, slots: list[Slot]) -> None:
        self._slots = slots

    def step(self, step: Step) -> None:
        moves = step.seen > 0
        steps = step.row_steps.add_(moves)
        fixes = torch.stack([-1 / torch.expm1(steps * math.log(beta)) for beta in step.betas], 1)
        fixes = torch.where(moves[:, None], fixes, 0)
        for slot, gradient, rate in zip(self._slots, step.gradients, step.rates, strict=True):
            self._kernel(slot.values.detach(), gradient, slot.first, slot.second, fixes, rate, step.betas)


def _one_step(optimizer: Optimizer, device: torch.device) -> Tensor:
    values, gradient, first, second = torch.rand(4, 50, 3, generator=torch.Generator().manual_seed(0)).to(device)
    slot, rows = Slot(values.clone().requires_grad_(), first.clone(), second.clone()), torch.ones(50, device=device)
    optimizer.bind([slot])
    optimizer.step(Step([gradient.clone()], [0.1], (0.9, 0.99), 3, rows, rows.clone()))
    return slot.values.detach().cpu()


def apex_fault(device: torch.device) -> str | None:
    """Why Apex cannot be used. It imports even without its kernels, so this takes a real step."""
    try:
        right = torch.allclose(_one_step(ApexAdam(), device), _one_step(TorchAdam(), torch.device("cpu")), atol=1e-5)
    except Exception as error:
        return reason(error)
    return None if right else "its step differs from torch's Adam"


def choose_optimizer(wanted: str, device: torch.device, warn: Callable[[str], None]) -> Optimizer:
    if wanted == "visible":
        return VisibleAdam(fused.choose_row_adam(device, warn))
    if wanted == "torch":
        return TorchAdam()
    if (fault := apex_fault(device)) is None:
        return ApexAdam()
    if wanted == "apex":
        raise SplatTrainError(
            f"Apex's FusedAdam does not work here: {fault}. Build it with scripts/install-apex.sh "
            "(the apex on PyPI is another project), or use --optimizer torch."
        )
    fallback = TorchAdam()
    fallback.name += f" (Apex is not usable: {fault})"
    return fallback
