"""The progress of a whole run in blocks, from that of its parts."""

import math

from splattrain.training.blocks.dispatch import Stepped
from splattrain.training.start.coarse import CoarseRun


class Tally:
    """A part is a block's index, or None for the coarse run."""

    def __init__(self, coarse: CoarseRun, blocks: int, block_steps: int, processes: int) -> None:
        self._coarse = coarse
        self._blocks = blocks
        self._block_steps = block_steps
        self._processes = min(processes, blocks)
        self._latest: dict[int | None, Stepped] = {}
        self.steps: dict[int | None, int] = {}  # that each part has taken

    @property
    def step(self) -> int:
        return sum(self.steps.values())

    @property
    def total(self) -> int:
        return self._coarse.steps + self._blocks * self._block_steps

    def begin_blocks(self, unfinished: dict[int, int]) -> None:
        """The step of each block that has not finished."""
        self.steps = {block: unfinished.get(block, self._block_steps) for block in range(self._blocks)}
        self.steps[None] = self._coarse.steps

    def add(self, stepped: Stepped) -> None:
        self.steps[stepped.block] = stepped.step
        self._latest[stepped.block] = stepped

    def seconds_left(self, stepped: Stepped) -> float | None:
        """It supposes that the blocks still to come are as quick as the part that has just reported."""
        if stepped.seconds_left is None or stepped.whole_seconds is None:
            return None
        if stepped.block is None:
            block_seconds = stepped.whole_seconds / self._coarse.share_of_a_block
            return stepped.seconds_left + block_seconds * math.ceil(self._blocks / self._processes)
        running = [each.seconds_left or 0 for each in self._latest.values()]
        waiting = [block for block in range(self._blocks) if block not in self._latest]
        waiting_blocks = sum(1 - self.steps.get(block, 0) / self._block_steps for block in waiting)
        return max(*running, (sum(running) + waiting_blocks * stepped.whole_seconds) / self._processes)
