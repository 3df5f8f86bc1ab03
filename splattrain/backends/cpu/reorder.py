"""Moving rows in and out of the blocked tables, and reordering them in place."""

import numpy as np

from splattrain.backends.cpu.jit import kernel
from splattrain.backends.cpu.memory import claims, item

_CHUNK = 1024  # rows in one work item


@kernel
def write_rows(ticket: np.ndarray, table: np.ndarray, start: int, rows: np.ndarray) -> None:
    """Copy `rows`, which may have fewer columns than the table, in from row `start` on."""
    for first in claims(ticket, len(rows), _CHUNK):
        for n in range(first, min(first + _CHUNK, len(rows))):
            for column in range(rows.shape[1]):
                table[(start + n) >> 4, column, (start + n) & 15] = rows[n, column]


@kernel
def read_rows(ticket: np.ndarray, table: np.ndarray, start: int, rows: np.ndarray) -> None:
    for first in claims(ticket, len(rows), _CHUNK):
        for n in range(first, min(first + _CHUNK, len(rows))):
            for column in range(rows.shape[1]):
                rows[n, column] = table[(start + n) >> 4, column, (start + n) & 15]


@kernel
def gather_columns(
    ticket: np.ndarray, table: np.ndarray, first_column: int, source: np.ndarray, spare: np.ndarray
) -> None:
    """Fill `spare`, a blocked table of a few columns, with the rows that `source` names."""
    for first in claims(ticket, len(source), _CHUNK):
        for n in range(first, min(first + _CHUNK, len(source))):
            origin = ((source[n] >> 4) * table.shape[1] + first_column) * 16 + (source[n] & 15)
            for column in range(min(spare.shape[1], table.shape[1] - first_column)):
                spare[n >> 4, column, n & 15] = item(table, origin + column * 16)


@kernel
def restore_columns(
    ticket: np.ndarray, table: np.ndarray, first_column: int, kept: np.ndarray, spare: np.ndarray
) -> None:
    """Copy `spare` back, with zeros for the rows where `kept[block, lane]` is false."""
    for first in claims(ticket, len(spare), 64):
        for block in range(first, min(first + 64, len(spare))):
            for column in range(min(spare.shape[1], table.shape[1] - first_column)):
                for lane in range(16):
                    table[block, first_column + column, lane] = spare[block, column, lane] if kept[block, lane] else 0
