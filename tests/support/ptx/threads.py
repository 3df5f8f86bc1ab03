"""The threads of a launch, and their registers. A register is an array with an element for each active thread."""

import functools
import math
import re

import numpy as np

from tests.support.ptx.call import KernelFault

TYPES = {
    **{f"b{bits}": np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64)},
    **{f"u{bits}": np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64)},
    **{f"s{bits}": np.dtype(f"int{bits}") for bits in (8, 16, 32, 64)},
    "f32": np.dtype(np.float32),
    "f64": np.dtype(np.float64),
    "pred": np.dtype(bool),
}
_STORAGE_BY_PREFIX = {"%p": "pred", "%rs": "b16", "%r": "b32", "%f": "b32", "%rd": "b64", "%fd": "b64"}


def bits_like(dtype):
    return TYPES[f"b{8 * dtype.itemsize}"]


@functools.cache
def _storage_of(register):
    return TYPES[_STORAGE_BY_PREFIX[register.rstrip("0123456789")]]


@functools.cache
def _constant(text, kind):
    dtype = TYPES[kind]
    if text == "global_smem":  # the start of shared memory
        return dtype.type(0)
    is_float_in_hex = text.startswith(("0f", "0d"))
    number = int(text[2:], 16) if is_float_in_hex else int(text.rstrip("U"), 0)
    if kind == "pred":
        return np.bool_(number)
    return np.array(number % 2 ** (8 * dtype.itemsize), bits_like(dtype)).view(dtype)[()]


class Threads:
    """They are numbered through all programs. The active ones are those that run the present block."""

    def __init__(self, call):
        self._call = call
        self.per_program = call.threads_per_program
        self.program_count = math.prod(call.grid)
        self.count = self.program_count * self.per_program
        self.has_ended = np.zeros(self.count, bool)
        self.barriers_passed = np.zeros(self.program_count, np.int64)  # by each program
        self.active = np.arange(0)
        self.instruction = None
        self.guard = None  # which of the active threads execute the instruction. None for all
        self._between_blocks = {}  # registers, for all threads
        self._in_block = {}  # registers, for the active threads

    def fail(self, text):
        raise KernelFault(f"{self._call.name}, {self.instruction}: {text}")

    def begin_block(self, active):
        self.active = active
        self._in_block = {}

    def end_block(self, results):
        for name in results:
            if name not in self._between_blocks:
                self._between_blocks[name] = np.zeros(self.count, _storage_of(name))
            self._between_blocks[name][self.active] = self._in_block[name].view(_storage_of(name))

    def begin_instruction(self, instruction):
        self.instruction = instruction
        if instruction.guard is None:
            self.guard = None
        elif instruction.guard.startswith("!"):
            self.guard = ~self.get(instruction.guard[1:], "pred")
        else:
            self.guard = self.get(instruction.guard, "pred")

    def end_instruction(self):
        for name in self.instruction.last_uses:
            self._in_block.pop(name, None)

    def get(self, operand, kind):
        """A register's values, or one scalar for a constant."""
        if operand[0] != "%":
            return _constant(operand, kind)
        values = self._stored(operand)
        dtype = TYPES[kind]
        if values.dtype is dtype:
            return values
        if values.itemsize != dtype.itemsize:
            values = values.view(bits_like(values.dtype)).astype(bits_like(dtype))
        return values.view(dtype)

    def get_for_each(self, operand, kind):
        """A value for each active thread, even from a constant."""
        values = self.get(operand, kind)
        return values if values.ndim else np.full(len(self.active), values)

    def put(self, register, values):
        storage = _storage_of(register)
        if values.ndim == 0:
            values = np.full(len(self.active), values)
        if values.itemsize != storage.itemsize:
            values = values.astype(storage)
        if self.guard is not None:
            values = np.where(self.guard, values.view(storage), self._stored(register).view(storage))
        self._in_block[register] = values

    def _stored(self, register):
        values = self._in_block.get(register)
        if values is None:
            values = self._in_block[register] = self._from_before_the_block(register)
        return values

    def _from_before_the_block(self, register):
        if register in self._between_blocks:
            return self._between_blocks[register][self.active]
        if register == "%tid.x":
            return (self.active % self.per_program).astype(np.uint32)
        if register.startswith("%ctaid."):
            return self._program_ids("xyz".index(register[-1])).astype(np.uint32)
        if not re.fullmatch(r"%[a-z]+\d+", register):
            raise NotImplementedError(f"the special register {register}")
        return np.zeros(len(self.active), _storage_of(register))  # LLVM's undefined value

    def _program_ids(self, axis):
        grid = self._call.grid
        ids = self.active // self.per_program // math.prod(grid[:axis]) % grid[axis]
        return ids + self._call.first_program if axis == 0 else ids
