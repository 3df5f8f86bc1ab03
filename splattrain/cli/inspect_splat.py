"""`splattrain inspect`, for a splat file."""

import math
from pathlib import Path

import numpy as np

from splattrain.cli import console
from splattrain.editing.measuring import distance_between
from splattrain.formats.rows import any_size
from splattrain.geometry.bounds import is_background, tilt_of
from splattrain.geometry.dome import is_dome
from splattrain.geometry.splat import Splat, thinned
from splattrain.geometry.world import IDENTITY
from splattrain.storage.open import open_splat

_STRAY_SHARE = 0.01  # at each end of an axis
_MOST_SAMPLES = 1_000_000
_LEVEL_DEGREES = 0.1


def _point(values: np.ndarray) -> str:
    return ",".join(f"{value:.10g}" for value in values)


def _box(splat: Splat, low: np.ndarray, high: np.ndarray) -> str:
    """As `edit --crop` takes it, to a thousandth of its size."""
    step = 10.0 ** (math.floor(math.log10(float((high - low).max()) or 1)) - 3)
    offset = splat.gaussians.offset
    return f"box:{_point(np.floor((low + offset) / step) * step)},{_point(np.ceil((high + offset) / step) * step)}"


def _frame_lines(splat: Splat) -> list[str]:
    world = splat.world
    tilt = tilt_of(splat)
    estimated = "" if world.up is not None else ", by its cameras" if splat.cameras else ", by its surfaces alone"
    lines = ["Frame: level, with y down" if tilt < _LEVEL_DEGREES else f"Frame: {tilt:.1f}° from level{estimated}"]
    if unit := world.unit_in_metres:
        lines.append("Units: metres" if math.isclose(unit, 1) else f"Units: {unit:.6g} m")
    if earth := world.earth:
        is_unmoved = earth.to_metres == IDENTITY
        units = "in metres east (x), down (y) and north (z) of" if is_unmoved else "moved since it was placed about"
        lines.append(f"Place: {units} {earth.latitude:.7f}, {earth.longitude:.7f}, at {earth.altitude:.1f} m")
        if earth.crs is not None:
            lines.append(f"Surveyed in: {earth.crs if earth.crs.startswith('EPSG:') else 'a system without a code'}")
    if splat.gaussians.offset.any():
        lines.append(f"Offset: {_point(splat.gaussians.offset)}, which the bounds include")
    if world.from_scene != IDENTITY:
        lines.append("It has been moved since it was trained")
    return lines


def _distance_line(splat: Splat, distance: float) -> str:
    if unit := splat.world.unit_in_metres:
        return f"Distance: {distance * unit:.6g} m"
    return f"Distance: {distance:.6g} of its units. splattrain edit --between with --length puts it in metres"


def inspect_splat(path: Path, ends: list[float] | None) -> None:
    distance = None if ends is None else distance_between(ends)
    opened = open_splat(path, console.warn, accept=any_size)
    splat = opened.splat
    gaussians = splat.gaussians
    means = gaussians.means
    on_dome = is_dome(splat)
    sample = thinned(splat, _MOST_SAMPLES)
    without_dome = sample.gaussians.means[~is_dome(sample)]
    low, high = np.quantile(without_dome, [_STRAY_SHARE, 1 - _STRAY_SHARE], axis=0).astype(float)
    console.say(f"Gaussians: {len(gaussians)}, of which {is_background(splat).sum()} are far background")
    if on_dome.any():
        console.say(f"Sky: {on_dome.sum()} of those are its dome, which the middle bounds leave out")
    console.say(f"Spherical harmonics: degree {gaussians.sh_degree}")
    console.say(f"Antialiased: {'yes' if gaussians.antialiased else 'no'}")
    console.say(f"Bounds: {_box(splat, means.min(0).astype(float), means.max(0).astype(float))}")
    console.say(f"Bounds of the middle {1 - 2 * _STRAY_SHARE:.0%}: {_box(splat, low, high)}")
    for line in _frame_lines(splat):
        console.say(line)
    console.say(f"Cameras: {len(splat.cameras)}")
    if opened.run is not None:
        scene = "" if opened.run.scene is None else f" on {opened.run.scene}"
        console.say(f"Trained for {opened.run.step} steps{scene}")
    if distance is not None:
        console.say(_distance_line(splat, distance))
