"""Forming the group of processes that torchrun started."""

import os

from splattrain.training.parallel.distributed import DistributedGroup
from splattrain.training.parallel.process_group import ProcessGroup


def launched_world_size() -> int:
    """How many processes torchrun started. Some clusters set WORLD_SIZE alone, for other purposes."""
    world_size = os.environ.get("WORLD_SIZE", "")
    return int(world_size) if world_size.isdecimal() and "RANK" in os.environ else 1


_formed: list[ProcessGroup] = []


def has_joined_group() -> bool:
    """Whether this process has joined others."""
    return bool(_formed)


def join_group(timeout: float) -> ProcessGroup:
    """This process's group. The first call forms it; `timeout` is the seconds to wait for a member."""
    if launched_world_size() < 2:
        return ProcessGroup()
    if not _formed:
        _formed.append(DistributedGroup(timeout))
    return _formed[0]
