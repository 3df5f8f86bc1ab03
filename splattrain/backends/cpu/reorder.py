"""The kernels that move rows in and out of the blocked tables, and reorder them in place."""

import numpy as np

from splattrain.backends.cpu.jit import kernel
from splattrain.backends.cpu.lanes import LANE_BITS, LANES
from splattrain.backends.cpu.memory import item
from splattrain.backends.cpu.scheduling import claims

_LANE_MASK = LANES - 1  # row n is lane `n & _LANE_MASK` of block `n >> LANE_BITS`
_BLOCKS_PER_CLAIM = 64
_ROWS_PER_CLAIM = _BLOCKS_PER_CLAIM * LANES


@kernel
def write_rows(ticket: np.ndarray, table: np.ndarray, start: int, rows: np.ndarray) -> None:
    """Copy `rows`, which may have fewer columns than the table, in from row `start` on."""
    for first in claims(ticket, len(rows), _ROWS_PER_CLAIM):
        for n in range(first, min(first + _ROWS_PER_CLAIM, len(rows))):
            for column in range(rows.shape[1]):
                table[(start + n) >> LANE_BITS, column, (start + n) & _LANE_MASK] = rows[n, column]


@kernel
def read_rows(ticket: np.ndarray, table: np.ndarray, start: int, rows: np.ndarray) -> None:
    for first in claims(ticket, len(rows), _ROWS_PER_CLAIM):
        for n in range(first, min(first + _ROWS_PER_CLAIM, len(rows))):
            for column in range(rows.shape[1]):
                rows[n, column] = table[(start + n) >> LANE_BITS, column, (start + n) & _LANE_MASK]


@kernel
def gather_columns(
    ticket: np.ndarray, table: np.ndarray, first_column: int, source: np.ndarray, spare: np.ndarray
) -> None:
    """Fill `spare`, a blocked table of a few columns, with the rows that `source` names."""
    columns = min(spare.shape[1], table.shape[1] - first_column)
    for first in claims(ticket, len(source), _ROWS_PER_CLAIM):
        for n in range(first, min(first + _ROWS_PER_CLAIM, len(source))):
            origin = ((source[n] >> LANE_BITS) * table.shape[1] + first_column) * LANES + (source[n] & _LANE_MASK)
            for column in range(columns):
                spare[n >> LANE_BITS, column, n & _LANE_MASK] = item(table, origin + column * LANES)


@kernel
def restore_columns(
    ticket: np.ndarray, table: np.ndarray, first_column: int, kept: np.ndarray, spare: np.ndarray
) -> None:
    """Copy `spare` back, with zeros for the rows where `kept[block, lane]` is false."""
    columns = min(spare.shape[1], table.shape[1] - first_column)
    for first in claims(ticket, len(spare), _BLOCKS_PER_CLAIM):
        for block in range(first, min(first + _BLOCKS_PER_CLAIM, len(spare))):
            for column in range(columns):
                for lane in range(LANES):
                    table[block, first_column + column, lane] = spare[block, column, lane] if kept[block, lane] else 0
