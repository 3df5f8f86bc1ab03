"""The time and the memory that a run takes, over all its launches.

They pass from one launch to the next in the record. A checkpoint is the same however often its run was stopped.
"""

from pathlib import Path

import psutil
import torch

from splattrain.storage.record import records_in
from splattrain.storage.run import Cost

NO_COST = Cost(seconds=0.0, memory=0)


def cost_until(checkpoint: Path, run_id: str, step: int) -> Cost:
    """Its seconds are unknown if no record was written with the checkpoint, as after a run that was killed."""
    for _, record in records_in(checkpoint.parent):
        run = record.run
        if run and run.cost and (run.id, run.step) == (run_id, step):
            return run.cost
    return Cost(seconds=None, memory=0)


def forget_peak_memory(device: torch.device) -> None:
    """An earlier run in this process may have had more."""
    if device.type == "cuda" and torch.cuda.is_initialized():
        torch.cuda.reset_peak_memory_stats(device)


def memory_used(device: torch.device) -> int:
    """Bytes: on a GPU the most that tensors have taken, and on the CPU what this process has resident now."""
    return torch.cuda.max_memory_allocated(device) if device.type == "cuda" else psutil.Process().memory_info().rss
