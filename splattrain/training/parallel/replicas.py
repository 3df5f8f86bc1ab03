"""The model as the run's processes hold it. The loop leaves to this who densifies, who saves and who scores.

Every process has a whole copy, and the copies stay equal. With one process, none of this costs anything.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from splattrain.backends.model import TABLES, DensifyUpdate, Model, table_width
from splattrain.formats.rows import CHUNK
from splattrain.geometry.gaussians import SH
from splattrain.training.densify import Plan
from splattrain.training.parallel.process_group import ProcessGroup


class Replicas:
    """All processes must make the same calls, apart from `with_whole_model`."""

    def __init__(self, model: Model, group: ProcessGroup) -> None:
        self._model = model
        self._group = group
        self._is_alone = group.world_size == 1

    @property
    def batch(self) -> int:
        """The steps in one pass of the loop: each process trains on one view."""
        return self._group.world_size

    @property
    def can_retry(self) -> bool:
        """Whether work that failed may be repeated. Other processes could be halfway through an exchange."""
        return self._is_alone

    @property
    def can_poll_every_step(self) -> bool:
        """Whether it is free to agree on stopping, pausing or saving."""
        return self._is_alone

    def copy_from_main_process(self, sh_degree: int, capacity: int) -> None:
        if self._is_alone:
            return
        model = self._model
        group = self._group
        count, dense_steps = group.from_main_process(lambda: (model.count, model.dense_steps))
        if not group.is_main_process:
            model.allocate(count, sh_degree, capacity)
            model.dense_steps = dense_steps
        for name in TABLES:
            if name == "statistics":  # those are summed over the processes, so the others start at zero
                continue
            for start in range(0, count, CHUNK):
                if group.is_main_process:
                    rows = model.read(name, start, start + CHUNK)
                else:
                    rows = torch.empty(min(CHUNK, count - start), table_width(name, sh_degree), device=model.device)
                model.write(name, start, group.broadcast(rows))

    def densify(self, make_plan: Callable[[Tensor, Tensor], Plan]) -> tuple[int, int]:
        """Carry out the plan that is made from the geometry and from all the processes' growth statistics.

        Gives how many Gaussians were culled, and how many were added.
        """
        model = self._model
        self._pool_statistics()
        plan = None
        if self._group.is_main_process:
            plan = make_plan(model.geometry(), model.read("statistics", 0, model.count))
        return self._carry_out(plan)

    def constrain(self, change_in_place: Callable[[Tensor], None]) -> None:
        """Change the Gaussians' geometry, and keep all of them."""
        plan = None
        if self._group.is_main_process:
            geometry = self._model.geometry()
            change_in_place(geometry)
            rows = torch.arange(len(geometry), device=geometry.device)
            update = DensifyUpdate(rows, geometry, reset_moments=torch.zeros_like(rows, dtype=torch.bool))
            plan = Plan(update, culled=0, added=0)
        self._carry_out(plan)

    def with_whole_model(self, work: Callable[[], None]) -> None:
        """Do once what only reads the Gaussians, such as scoring. It needs no exchange, so it serves after a fault."""
        if self._group.is_main_process:
            work()

    def save(self, write: Callable[[], None]) -> None:
        """Call `write` once, where all that a checkpoint holds is at hand. If it fails, every process raises."""
        self._pool_statistics()
        self._group.from_main_process(write)

    def _pool_statistics(self) -> None:
        """Move all the processes' sums to the main process."""
        if self._is_alone:
            return
        model = self._model
        total = self._group.sum(model.read("statistics", 0, model.count))
        model.write("statistics", 0, total if self._group.is_main_process else total.zero_())

    def _carry_out(self, plan: Plan | None) -> tuple[int, int]:
        """Only the main process has a plan, so that machines that round differently cannot drift apart."""
        sizes = (len(plan.update.source), plan.culled, plan.added) if plan else (0, 0, 0)
        count, culled, added = self._group.gather(sizes)[0]
        update = plan.update if plan else self._empty_update(count)
        for tensor in update:
            self._group.broadcast(tensor)
        self._model.apply_update(update)
        return culled, added

    def _empty_update(self, count: int) -> DensifyUpdate:
        device = self._model.device
        return DensifyUpdate(
            source=torch.empty(count, dtype=torch.int64, device=device),
            geometry=torch.empty(count, SH, device=device),
            reset_moments=torch.empty(count, dtype=torch.bool, device=device),
        )
