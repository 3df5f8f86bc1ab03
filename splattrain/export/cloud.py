"""Writing a splat's surface as a dense cloud of coloured points."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from splattrain.events import ShowProgress
from splattrain.formats.point_cloud import ColouredPoints, write_ply_cloud
from splattrain.formats.seal import is_sealed
from splattrain.geometry.splat import Splat
from splattrain.rendering.dense_cloud import plan_cloud
from splattrain.rendering.map_frame import MapFrame
from splattrain.storage.overwrite import OverwritePolicy
from splattrain.support import limits
from splattrain.support.errors import SplatTrainError

_POINTS_AT_ONCE = 2**20


class WrittenCloud(NamedTuple):
    point_count: int
    spacing: float  # in the unit of the frame's x and y


def _write(
    file: BinaryIO, path: Path, points: ColouredPoints, offset: np.ndarray, frame: MapFrame, spacing: float
) -> None:
    def parts() -> Iterator[ColouredPoints]:
        for start in range(0, len(points.positions), _POINTS_AT_ONCE):
            rows = slice(start, start + _POINTS_AT_ONCE)
            yield ColouredPoints(frame.coordinates(points.positions[rows] + offset), points.colours[rows])

    middle = frame.coordinates(points.positions.mean(0, dtype=float, keepdims=True) + offset)[0]
    if path.suffix.lower() == ".ply":
        write_ply_cloud(file, parts(), len(points.positions), middle, frame.system)
    else:
        from splattrain.formats.las import write_las

        write_las(file, parts(), middle, spacing, frame.system, is_compressed=path.suffix.lower() == ".laz")


@dataclass(frozen=True)
class CloudWriter:
    policy: OverwritePolicy
    device: str
    warn: Callable[[str], None]
    progress: ShowProgress

    def write(self, splat: Splat, name: object, frame: MapFrame, spacing: float | None) -> WrittenCloud:
        """To `policy.output`. `spacing` is in the unit of the frame's x and y, and errors call the splat `name`."""
        no_surface = SplatTrainError(
            f"{name} has no solid surface that two of its cameras show, so it gives no points. "
            "Train it for longer, or give its scene with --scene."
        )
        plan = plan_cloud(splat, self.progress)
        if not plan.shares:
            raise no_surface
        scale = frame.to_grid.scale
        spacing = spacing or plan.usual_spacing(scale)
        finest = scale * (plan.area / limits.POINTS) ** 0.5
        if spacing < finest:
            raise SplatTrainError(
                f"With --spacing {spacing:g}, {name} would give over {limits.POINTS} points. "
                f"Give a spacing above {finest:.2g}, or crop the splat."
            )
        points = plan.points(spacing / scale, self.device, self.warn, self.progress)
        if not len(points.positions):
            raise no_surface
        path = self.policy.output
        with self.policy.writing() as files, files.create(path, is_sealed) as file:
            _write(file, path, points, splat.gaussians.offset, frame, spacing)
        return WrittenCloud(len(points.positions), spacing)
