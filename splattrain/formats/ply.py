"""Writes the standard splat PLY."""

from typing import BinaryIO

import numpy as np

from splattrain.formats.render_mode import ANTIALIASED_COMMENT
from splattrain.formats.rows import Rows
from splattrain.geometry.gaussians import OPACITY, ROTATION, SCALE, SH

VERSION = 1


def ply_properties(sh_degree: int) -> dict[str, int | None]:
    """The file's properties in order, each with its column of the table."""
    rest = (sh_degree + 1) ** 2 - 1
    columns: dict[str, int | None] = {"x": 0, "y": 1, "z": 2, "nx": None, "ny": None, "nz": None}
    columns |= {f"f_dc_{c}": SH + c for c in range(3)}
    columns |= {f"f_rest_{c * rest + k}": SH + 3 * (k + 1) + c for c in range(3) for k in range(rest)}
    columns["opacity"] = OPACITY
    return columns | {f"scale_{i}": SCALE + i for i in range(3)} | {f"rot_{i}": ROTATION + i for i in range(4)}


def write_ply(file: BinaryIO, source: Rows, absolute: bool = False) -> None:
    """Write the rows as they come. With `absolute`, the offset goes into float64 positions."""
    offset = source.offset
    properties = ply_properties(source.sh_degree)
    doubles = ("x", "y", "z") if absolute and offset.any() else ()
    # Inria's viewer takes the count from line 3, and some readers refuse any comment. So comments are few, and last.
    header = ["ply", "format binary_little_endian 1.0", f"element vertex {source.count}"]
    header += [f"property {'double' if name in doubles else 'float'} {name}" for name in properties]
    if offset.any() and not doubles:
        header.append(f"comment splattrain {VERSION}")
        header.append("comment offset " + " ".join(repr(float(value)) for value in offset))
    if source.antialiased:
        header.append(f"comment {ANTIALIASED_COMMENT}")
    file.write("\n".join([*header, "end_header\n"]).encode())
    for chunk in source.chunks:
        rows = chunk.take([column or 0 for column in properties.values()], axis=1).astype("<f4", copy=False)
        rows[:, 3:6] = 0
        if doubles:
            rows = np.hstack([(rows[:, :3] + offset).astype("<f8").view("<f4"), rows[:, 3:]])
        file.write(rows.tobytes())
