"""Arrays that may be larger than memory.

Such an array is mapped from a scratch file, so the system keeps as much of it in memory as there is room for. It is an
ordinary array otherwise. An expression over all its rows makes a temporary in memory, which the functions here avoid.
"""

import math
import os
import shutil
import tempfile
from collections.abc import Callable

import numpy as np
from numpy.typing import DTypeLike

from splattrain.support.errors import SplatTrainError, reason
from splattrain.support.system import available_memory, size_text

ALWAYS_FITS = 2**24  # bytes, which are not worth a look at the free memory
_ALLOWED_SHARE = 1 / 3  # of the free memory
_ROWS_AT_ONCE = 2**16
_ON_DISK = "/var/tmp"  # many systems keep /tmp in memory


def allowance() -> int:
    """The bytes of memory that one array, or one piece of work, may take."""
    return max(ALWAYS_FITS, int(_ALLOWED_SHARE * available_memory()))


def _scratch_folder() -> str:
    return _ON_DISK if "TMPDIR" not in os.environ and os.access(_ON_DISK, os.W_OK) else tempfile.gettempdir()


def _mapped(size: int) -> np.ndarray:
    """Bytes in a file that has no name, and so goes with the array or with the process."""
    folder = _scratch_folder()
    refusal = f"Memory is short, and {folder} cannot take a scratch file of {size_text(size)}"
    remedy = "Set TMPDIR to a folder on a disk with room"
    try:
        if (free := shutil.disk_usage(folder).free) < size:
            raise SplatTrainError(f"{refusal}: only {size_text(free)} is free. {remedy}.")
        with tempfile.TemporaryFile(dir=folder) as file:
            if hasattr(os, "posix_fallocate"):  # or a disk that fills up later would kill the process
                os.posix_fallocate(file.fileno(), 0, size)
            return np.asarray(np.memmap(file, np.uint8, "w+", shape=size))
    except OSError as error:
        raise SplatTrainError(f"{refusal}: {reason(error)}. {remedy}.") from error


def new_array(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """Like `np.empty`."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size <= ALWAYS_FITS or size <= allowance():
        return np.empty(shape, dtype)
    try:
        return _mapped(size).view(dtype).reshape(shape)
    except SplatTrainError:
        if size > available_memory():
            raise
        return np.empty(shape, dtype)


def by_rows(function: Callable[[np.ndarray], np.ndarray], table: np.ndarray) -> np.ndarray:
    """`function(table)`, for a function that gives a row for each row and treats each by itself."""
    first = function(table[:_ROWS_AT_ONCE])
    result = new_array((len(table), *first.shape[1:]), first.dtype)
    result[:_ROWS_AT_ONCE] = first
    for start in range(_ROWS_AT_ONCE, len(table), _ROWS_AT_ONCE):
        result[start : start + _ROWS_AT_ONCE] = function(table[start : start + _ROWS_AT_ONCE])
    return result


def rows_of(table: np.ndarray, rows: np.ndarray | slice) -> np.ndarray:
    """`table[rows]`. Only an array can pick more rows than memory holds: a slice gives a view."""
    if not isinstance(rows, np.ndarray) or rows.ndim != 1:
        return table[rows]
    if rows.dtype != bool:
        return by_rows(lambda some: table[some], rows)
    if rows.shape != table.shape[:1]:
        raise IndexError(f"a mask of shape {rows.shape} does not fit {len(table)} rows")
    result = new_array((int(np.count_nonzero(rows)), *table.shape[1:]), table.dtype)
    filled = 0
    for start in range(0, len(table), _ROWS_AT_ONCE):
        kept = table[start : start + _ROWS_AT_ONCE][rows[start : start + _ROWS_AT_ONCE]]
        result[filled : filled + len(kept)] = kept
        filled += len(kept)
    return result
