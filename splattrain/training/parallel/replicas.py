"""Keeping the processes' copies of the model the same. With one process, none of this costs anything."""

import torch

from splattrain.backends.model import TABLES, DensifyUpdate, Model, table_width
from splattrain.formats.rows import CHUNK
from splattrain.geometry.gaussians import SH
from splattrain.training.parallel.process_group import ProcessGroup


def copy_from_main_process(model: Model, group: ProcessGroup, sh_degree: int, capacity: int) -> None:
    if group.world_size == 1:
        return
    count, dense_steps = group.gather((model.count, model.dense_steps) if group.is_main_process else (0, 0))[0]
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


def pool_statistics(model: Model, group: ProcessGroup) -> None:
    """Move all the processes' sums to the main process."""
    if group.world_size == 1:
        return
    total = group.sum(model.read("statistics", 0, model.count))
    model.write("statistics", 0, total if group.is_main_process else total.zero_())


def shared_update(update: DensifyUpdate | None, group: ProcessGroup, device: torch.device) -> DensifyUpdate:
    """Only the main process gives an update, so the copies cannot drift apart on machines that round differently."""
    count = group.gather(0 if update is None else len(update.source))[0]
    if update is None:
        update = DensifyUpdate(
            source=torch.empty(count, dtype=torch.int64, device=device),
            geometry=torch.empty(count, SH, device=device),
            reset_moments=torch.empty(count, dtype=torch.bool, device=device),
        )
    for tensor in update:
        group.broadcast(tensor)
    return update
