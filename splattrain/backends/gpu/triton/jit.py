"""How our Triton kernels are declared and launched, and the helpers that several of them use."""

import inspect
from collections.abc import Callable
from functools import partial
from itertools import repeat
from operator import itemgetter
from typing import Any

import triton
import triton.language as tl
from triton.runtime import driver

LARGEST_FLOAT = tl.constexpr(3.4e38)
VECTOR = tl.constexpr(4)  # floats that a thread can read or write at once
VECTOR_BYTES = tl.constexpr(16)


class Kernel:
    """An entry point that is compiled once for any sizes. It takes keywords, and its integers must fit 32 bits.

    By default Triton compiles again whenever an integer or an address becomes a multiple of 16, or ceases to be.
    Without that, the arguments' types and the constants decide which binary a launch needs. Looking it up by those is
    several times as quick as Triton's own search, which only the first launch goes through.
    """

    def __init__(self, function: Callable[..., None]) -> None:
        parameters = inspect.signature(function).parameters
        varying = [name for name, each in parameters.items() if each.annotation is not tl.constexpr]
        self.name = function.__name__
        self._source = triton.jit(function, do_not_specialize=varying)
        self._varying_of = itemgetter(*varying)
        self._constants = [*(name for name in parameters if name not in varying), "num_warps"]
        self._binaries: dict[tuple, tuple[Any, itemgetter]] = {}

    def __getitem__(self, grid: tuple[int, ...]) -> Callable[..., None]:
        return partial(self._launch, (*grid, 1, 1)[:3])

    def _launch(self, grid: tuple[int, ...], /, **arguments: Any) -> None:
        values = self._varying_of(arguments)
        types = map(getattr, values, repeat("dtype"), map(type, values))
        key = (driver.active.get_current_device(), *map(arguments.get, self._constants), *types)
        if known := self._binaries.get(key):
            binary, its_arguments_of = known
            binary[grid](*its_arguments_of(arguments))
        else:
            binary = self._source[grid](**arguments)
            # Whether a binary takes the constants too depends on the version of Triton.
            self._binaries[key] = (binary, itemgetter(*binary.src.signature))


def kernel(function: Callable[..., None]) -> Kernel:
    return Kernel(function)


@triton.jit
def _vector_at(table: tl.tensor, offsets: tl.tensor) -> tl.tensor:
    return tl.multiple_of(table + offsets, VECTOR_BYTES)[:, None] + tl.arange(0, VECTOR)[None, :]


@triton.jit
def load_vector(table: tl.tensor, offsets: tl.tensor, mask: tl.tensor) -> tuple:
    """Four neighbouring floats in one instruction. `table` is a whole allocation, and 4 divides the offsets."""
    vectors = tl.load(_vector_at(table, offsets), mask[:, None], 0.0)
    even, odd = tl.split(tl.reshape(vectors, (offsets.shape[0], 2, 2)))
    first, third = tl.split(even)
    second, fourth = tl.split(odd)
    return first, second, third, fourth


@triton.jit
def store_vector(
    table: tl.tensor,
    offsets: tl.tensor,
    mask: tl.tensor,
    first: tl.tensor,
    second: tl.tensor,
    third: tl.tensor,
    fourth: tl.tensor,
) -> None:
    vectors = tl.join(tl.join(first, third), tl.join(second, fourth))
    tl.store(_vector_at(table, offsets), tl.reshape(vectors, (offsets.shape[0], VECTOR)), mask[:, None])


@triton.jit
def clamp(value: tl.tensor, lowest: tl.tensor, highest: tl.tensor) -> tl.tensor:
    """Unlike Triton's own, this takes integers too."""
    return tl.minimum(tl.maximum(value, lowest), highest)


@triton.jit
def any_of(flags: tl.tensor) -> tl.tensor:
    return tl.max(flags.to(tl.int32)) > 0


@triton.jit
def is_finite_number(value: tl.tensor) -> tl.tensor:
    return tl.abs(value) < LARGEST_FLOAT


@triton.jit
def one_of_three(choices: tl.tensor, first: tl.tensor, second: tl.tensor, third: tl.tensor) -> tl.tensor:
    """`[rows, columns]`: for each column, the one of a row's three values that `choices` names."""
    return tl.where(choices == 0, first[:, None], tl.where(choices == 1, second[:, None], third[:, None]))
