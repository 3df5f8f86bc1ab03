"""Joining the parts of a scene graph, each with its own placement, into one splat. For glTF and USD."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from splattrain.formats.axes import transformed
from splattrain.formats.rows import Rows, blank, check_count
from splattrain.geometry.world import FAR


class Part(NamedTuple):
    rows: Rows  # in the part's own coordinates
    placement: np.ndarray  # `[4, 4]`: from those to a PLY's axes


def _placed_chunks(part: Part, sh_degree: int, offset: np.ndarray) -> Iterator[np.ndarray]:
    translation = part.placement[:3, 3] - offset
    for chunk in part.rows.chunks:
        table = transformed(chunk, part.placement[:3, :3])
        placed = blank(len(table), sh_degree)
        placed.table[:, : table.shape[1]] = table
        placed.means[:] += translation
        yield placed.table


def joined(path: Path, parts: Sequence[Part], notes: Sequence[str]) -> Rows:
    """A placement far from the origin, as on a map, becomes the offset."""
    if not np.isfinite([part.placement for part in parts]).all():
        raise ValueError("a transform is not finite")
    count = sum(part.rows.count for part in parts)
    sh_degree = max(part.rows.sh_degree for part in parts)
    check_count(path, count, count)
    origin = parts[0].placement[:3, 3]
    offset = origin if np.abs(origin).max() > FAR else np.zeros(3)
    chunks = (chunk for part in parts for chunk in _placed_chunks(part, sh_degree, offset))
    antialiased = True if all(part.rows.antialiased for part in parts) else None
    all_notes = dict.fromkeys([*notes, *(note for part in parts for note in part.rows.notes)])
    return Rows(chunks, count, sh_degree, offset, antialiased, notes=tuple(all_notes))
