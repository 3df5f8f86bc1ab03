"""The instructions that move values between registers and memory."""

from typing import NamedTuple

import numpy as np

from tests.support.ptx.arithmetic import flush_denormals
from tests.support.ptx.call import WARP
from tests.support.ptx.memory import JUNK_BYTE
from tests.support.ptx.races import ATOMIC, READ, WRITE
from tests.support.ptx.threads import TYPES
from tests.support.ptx.warps import require_whole_warps

_WORD = TYPES["b32"]
_JUNK_WORD = JUNK_BYTE * 0x01010101
_MATRIX_ROWS = 8
_WORDS_PER_MATRIX_ROW = 4


class PendingCopy(NamedTuple):
    indices: np.ndarray  # of words in shared memory
    words: np.ndarray
    thread_ids: np.ndarray


def _taking_part(threads):
    return slice(None) if threads.guard is None else np.flatnonzero(threads.guard)


def _as_vector(operand):
    return operand if isinstance(operand, list) else [operand]


def _load_parameter(launch, dtype, target, address):
    if address.base in launch.parameters:
        value = launch.parameters[address.base]
    else:  # the compiler chooses between float parameters by their addresses
        indices = launch.threads.get(address.base, "s64")
        value = np.array(list(launch.parameters.values()), object)[indices].astype(np.float32)
    launch.threads.put(target, value.view(dtype) if value.itemsize == dtype.itemsize else value.astype(dtype))


def _load(launch, options, target, address):
    threads = launch.threads
    dtype = TYPES[options[-1]]
    targets = _as_vector(target)
    if "param" in options:
        _load_parameter(launch, dtype, targets[0], address)
        return
    taking_part = _taking_part(threads)
    place = launch.memory.access(threads.instruction.space, address, dtype.itemsize * len(targets), READ, taking_part)
    elements, indices = place.typed(dtype)
    for position, register in enumerate(targets):
        values = np.zeros(len(threads.active), dtype)
        values[taking_part] = elements[indices + position]
        threads.put(register, values)


def _store(launch, options, address, source):
    threads = launch.threads
    dtype = TYPES[options[-1]]
    sources = _as_vector(source)
    space = threads.instruction.space
    taking_part = _taking_part(threads)
    place = launch.memory.access(space, address, dtype.itemsize * len(sources), WRITE, taking_part)
    elements, indices = place.typed(dtype)
    for position, operand in enumerate(sources):
        values = threads.get_for_each(operand, options[-1])[taking_part]
        elements[indices + position] = values
        if space == "global" and elements[indices + position].tobytes() != values.tobytes():
            threads.fail("a race: threads store different values to one word at once")


def _atomic(launch, options, target, address, source):
    threads = launch.threads
    if options[-2:] != ["add", "f32"]:
        raise NotImplementedError(threads.instruction)
    dtype = TYPES["f32"]
    taking_part = _taking_part(threads)
    elements, indices = launch.memory.access("global", address, dtype.itemsize, ATOMIC, taking_part).typed(dtype)
    np.add.at(elements, indices, flush_denormals(threads.get_for_each(source, "f32")[taking_part]))
    threads.put(target, np.float32("nan"))  # no kernel uses the old value


def _matrix_indices(launch, options, address, matrices, kind):
    """`[matrices, threads]`. Each of a warp's first lanes names a row, and each lane gets one word of each matrix."""
    threads = launch.threads
    if "trans" in options:
        raise NotImplementedError(threads.instruction)
    require_whole_warps(threads)
    naming_a_row = np.flatnonzero(threads.active % WARP < _MATRIX_ROWS * matrices)
    place = launch.memory.access("shared", address, _WORDS_PER_MATRIX_ROW * _WORD.itemsize, kind, naming_a_row)
    _, row_starts = place.typed(_WORD)
    indices = row_starts.reshape(-1, matrices, _MATRIX_ROWS, 1) + np.arange(_WORDS_PER_MATRIX_ROW)
    return indices.swapaxes(0, 1).reshape(matrices, -1)


def _load_matrices(launch, options, targets, address):
    words = launch.memory.shared.view(_WORD)
    for target, indices in zip(targets, _matrix_indices(launch, options, address, len(targets), READ), strict=True):
        launch.threads.put(target, words[indices])


def _store_matrices(launch, options, address, sources):
    words = launch.memory.shared.view(_WORD)
    for source, indices in zip(sources, _matrix_indices(launch, options, address, len(sources), WRITE), strict=True):
        words[indices] = launch.threads.get(source, "b32")


def _start_copy(launch, target, source, size, bytes_to_read):
    """From global to shared memory. A thread that reads no bytes copies zeros."""
    threads = launch.threads
    if int(size, 0) != _WORD.itemsize or threads.guard is not None:
        raise NotImplementedError(f"{threads.instruction}, of {size} bytes or with a guard")
    reading = np.flatnonzero(threads.get_for_each(bytes_to_read, "u32"))
    elements, indices = launch.memory.access("global", source, _WORD.itemsize, READ, reading).typed(_WORD)
    words = np.zeros(len(threads.active), _WORD)
    words[reading] = elements[indices]
    shared, indices = launch.memory.access("shared", target, _WORD.itemsize, WRITE, slice(None)).typed(_WORD)
    shared[indices] = _JUNK_WORD
    launch.copy_groups[-1].append(PendingCopy(indices, words, threads.active))


def _wait_for_copies(launch, groups_left):
    memory = launch.memory
    while len(launch.copy_groups) - 1 > int(groups_left):  # the last group is not committed yet
        for copy in launch.copy_groups.pop(0):
            memory.shared.view(_WORD)[copy.indices] = copy.words
            memory.shared_watch.note(WRITE, copy.indices * _WORD.itemsize, _WORD.itemsize, copy.thread_ids)


def _copy_asynchronously(launch, options, *operands):
    """A copy lands only when it is waited for. Until then its target holds junk."""
    if options[1] == "commit_group":
        launch.copy_groups.append([])
    elif options[1] == "wait_group":
        _wait_for_copies(launch, *operands)
    else:
        _start_copy(launch, *operands)


INSTRUCTIONS = {
    "ld": _load,
    "st": _store,
    "atom": _atomic,
    "ldmatrix": _load_matrices,
    "stmatrix": _store_matrices,
    "cp": _copy_asynchronously,
}
