"""Runs one launch. All the threads that are at a block run it together, and the earliest such block is next."""

import itertools

import numpy as np

from tests.support.ptx import arithmetic, transfers, warps
from tests.support.ptx.call import Pointer
from tests.support.ptx.memory import Memory
from tests.support.ptx.program import JUMPS
from tests.support.ptx.threads import TYPES, Threads

# Each takes the launch, the instruction's options, and its operands.
_INSTRUCTIONS = arithmetic.INSTRUCTIONS | transfers.INSTRUCTIONS | warps.INSTRUCTIONS


def _parameter_values(program, call):
    """Triton adds parameters for scratch memory, which no kernel of ours uses."""
    values = {}
    for parameter, argument in itertools.zip_longest(program.parameters, call.arguments.values(), fillvalue=0):
        number = argument.tensor.data_ptr() + argument.offset if isinstance(argument, Pointer) else argument
        values[parameter.name] = np.array(number).astype(TYPES[parameter.kind])
    return values


class Launch:
    def __init__(self, program, call):
        self._program = program
        self.parameters = _parameter_values(program, call)
        self.threads = Threads(call)
        self.memory = Memory(program, call, self.threads)
        self.copy_groups = [[]]  # of asynchronous copies that have not landed

    def run(self):
        threads = self.threads
        end = len(self._program.blocks)
        next_blocks = np.zeros(threads.count, np.int32)
        with np.errstate(all="ignore"):
            while (index := int(next_blocks.min(initial=end))) < end:
                active = np.flatnonzero(next_blocks == index)
                next_blocks[active] = self._run_block(index, active)
                threads.has_ended = next_blocks == end

    def _run_block(self, index, active):
        """Gives the block that those threads go on to: one for all, or one for each."""
        threads = self.threads
        block = self._program.blocks[index]
        following = index + 1
        threads.begin_block(active)
        for instruction in block.instructions:
            threads.begin_instruction(instruction)
            if instruction.name in JUMPS:
                target = self._target_of(instruction)
                following = target if threads.guard is None else np.where(threads.guard, target, following)
            elif execute := _INSTRUCTIONS.get(instruction.name):
                execute(self, instruction.options, *instruction.operands)
            else:
                raise NotImplementedError(instruction)
            threads.end_instruction()
        threads.end_block(block.results)
        return following

    def _target_of(self, jump):
        if jump.name == "ret":
            return len(self._program.blocks)
        return self._program.labels[jump.operands[0]]
