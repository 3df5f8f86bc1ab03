"""What users should know of how other programs will show a written file."""

import math
from collections.abc import Iterator
from pathlib import Path

from splattrain.formats.splat import Encoding, holds_axes
from splattrain.geometry.bounds import tilt_of
from splattrain.geometry.splat import Splat

_NOTABLE_TILT = 5  # degrees


def hints(splat: Splat, path: Path, encoding: Encoding) -> Iterator[str]:
    """For the formats that promise y up. A splat is not levelled or scaled unasked, so it stays true to its scene."""
    if not holds_axes(path) or encoding.y_up is False:
        return
    suffix = path.suffix.lower()
    if suffix == ".spz" and encoding.y_up is None:
        yield "It has y up, as SPZ specifies. For SuperSplat or Babylon.js, which expect y down, export with --y-down"
    if (splat.world.up is not None or splat.cameras) and (tilt := tilt_of(splat)) > _NOTABLE_TILT:
        yield f"It is {tilt:.0f}° from level, and will lean elsewhere. splattrain edit --level stands it upright"
    unit = splat.world.unit_in_metres
    if suffix == ".glb" and unit is not None and not math.isclose(unit, 1):
        yield f"glTF counts in metres, and this splat does not. splattrain edit --scale {unit:.6g} gives its true size"
