"""Three Adams behind one interface. The model owns the moments; an optimizer only borrows them."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from splattrain.backends.flag import Flag
from splattrain.backends.gpu.gsplat.row_adam import Slot, row_adam
from splattrain.backends.model import ADAM_EPSILON, AdamRule


class Step(NamedTuple):
    gradients: list[Tensor]  # one for each slot
    learning_rates: Sequence[float]  # one for each slot
    betas: tuple[float, float]
    number: int  # counted from 1
    seen: Tensor  # [N]: above zero for the rows that have a gradient
    row_steps: Tensor  # [N]: each row's count of steps, which the optimizer advances
    only_if: Flag | None = None  # if this is false, then no row was seen, and nothing may change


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
        self._steps_taken: int | None = None  # as the library counts them

    @abstractmethod
    def _create(self, groups: list[dict[str, Any]]) -> Any: ...

    @abstractmethod
    def _set_steps_taken(self, group: dict[str, Any], taken: int) -> None: ...

    def bind(self, slots: list[Slot]) -> None:
        if self.library is None:
            self.library = self._create([{"params": [slot.values]} for slot in slots])
        self.library.state.clear()
        for group, slot in zip(self.library.param_groups, slots, strict=True):
            group["params"][0] = slot.values
            self.library.state[slot.values] = {"exp_avg": slot.first_moments, "exp_avg_sq": slot.second_moments}
        self._steps_taken = None

    def step(self, step: Step) -> None:
        groups = self.library.param_groups
        for group, gradient, learning_rate in zip(groups, step.gradients, step.learning_rates, strict=True):
            group["lr"] = learning_rate
            group["betas"] = step.betas
            group["params"][0].grad = gradient
            if self._steps_taken != step.number - 1:
                self._set_steps_taken(group, step.number - 1)
        self.library.step()
        self._steps_taken = step.number
        if step.only_if is None:
            step.row_steps.fill_(step.number)
        else:
            step.row_steps.masked_fill_(step.only_if.on_device, step.number)
        for group in groups:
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
    name = "visible Adam in torch"
    rule = "visible"

    def __init__(self) -> None:
        self._slots: list[Slot] = []

    def bind(self, slots: list[Slot]) -> None:
        self._slots = slots

    def step(self, step: Step) -> None:
        seen = step.seen > 0
        step.row_steps.add_(seen)
        bias_corrections = torch.stack([-1 / torch.expm1(step.row_steps * math.log(beta)) for beta in step.betas], 1)
        bias_corrections = torch.where(seen[:, None], bias_corrections, 0)
        for slot, gradient, learning_rate in zip(self._slots, step.gradients, step.learning_rates, strict=True):
            row_adam(slot, gradient, bias_corrections, learning_rate, step.betas)
