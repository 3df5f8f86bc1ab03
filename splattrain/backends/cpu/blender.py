"""The CPU's `Blender`."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from splattrain.backends.cpu import binning, plain
from splattrain.backends.cpu.blend import blend
from splattrain.backends.cpu.blend_backward import blend_backward
from splattrain.backends.cpu.hits import FramePlanes
from splattrain.backends.cpu.layout import INTERSECTION_GRADIENT_SIZE, TILE, IntersectionGradients, Tiles, triple
from splattrain.backends.cpu.memory import FLOAT_BYTES
from splattrain.backends.cpu.packed import PackedGradients, PackedProjected, uncounted_splats
from splattrain.backends.cpu.planes import NO_PLANES, Planes, PlaneStore
from splattrain.backends.cpu.pool import Pool
from splattrain.backends.cpu.viewpoint import viewpoint_of
from splattrain.backends.cpu.workspace import Lease, ReusedArray
from splattrain.backends.rasterizer import Blender, Frame, FrameGradients, Projected, ProjectedGradients
from splattrain.photo import Colour
from splattrain.support.system import available_memory

_MOST_INTERSECTIONS = np.iinfo(np.int32).max  # a slot is an int32
_INTERSECTION_LIST_BYTES = 2 * np.dtype(np.int64).itemsize  # a key and a set of squares
_INTERSECTION_GRADIENT_BYTES = INTERSECTION_GRADIENT_SIZE * FLOAT_BYTES
_UNCHECKED_BYTES = 2**28  # the intersections may grow by so much without a look at the free memory
_INTERSECTION_HEADROOM = 0.5  # the number of intersections differs from view to view


@dataclass(frozen=True, eq=False)
class _CpuFrame(Frame):
    projected: PackedProjected
    tiles: Tiles
    slot_ranges: np.ndarray
    planes: FramePlanes
    versions: dict[Planes, int]  # as they were when it was drawn
    lease: Lease

    def check_current(self) -> None:
        self.lease.check("frame")
        self.projected.check_current()
        if any(planes.version != version for planes, version in self.versions.items()):
            raise RuntimeError("the frame was changed in place, and the backward pass needs it as it was drawn")


class CpuBlender(Blender):
    tile_size = TILE

    def __init__(self, pool: Pool) -> None:
        self.pool = pool
        self._lease = Lease()
        self._planes = PlaneStore()
        self._keys = ReusedArray(np.int64, _INTERSECTION_HEADROOM)
        self._squares = ReusedArray(np.int64, _INTERSECTION_HEADROOM)
        self._slot_ranges = ReusedArray(np.int32)
        self._intersection_gradients = ReusedArray(np.float32, _INTERSECTION_HEADROOM)

    def forward(self, projected: Projected, background: Colour, with_depth: bool = False) -> Frame:
        packed = self._packed(projected)
        view = packed.view
        self._lease = self._lease.renewed()
        tiles, slot_ranges = self._list_intersections(packed)
        self._planes.resize((view.height, view.width))
        colour = self._planes.get("colour", channels=3)
        alpha = self._planes.get("alpha")
        depth = self._planes.get("depth") if with_depth else None
        planes = FramePlanes(colour.padded, alpha.padded, NO_PLANES if depth is None else depth.padded)
        self.pool.run(blend, view, packed.splats.rows, tiles, triple(background), planes)
        return _CpuFrame(
            colour=colour.image(),
            alpha=alpha.image(),
            depth=None if depth is None else depth.image(),
            projected=packed,
            tiles=tiles,
            slot_ranges=slot_ranges,
            planes=planes,
            versions={output: output.version for output in (colour, alpha, depth) if output is not None},
            lease=self._lease,
        )

    def _packed(self, projected: Projected) -> PackedProjected:
        if isinstance(projected, PackedProjected):
            projected.check_current()
            return projected
        view = viewpoint_of(projected.settings)
        gaussians = projected.plain()
        rows, visible = plain.pack_splats(gaussians, view.width, view.height)
        splats = uncounted_splats(rows, visible, view, self.pool.threads)
        self.pool.run(binning.count_intersections, splats, view.tiles_across)
        return PackedProjected(projected.settings, view, splats, len(gaussians.centres), Lease())

    def _list_intersections(self, projected: PackedProjected) -> tuple[Tiles, np.ndarray]:
        """The tiles' lists, not yet sorted, and each splat's range of slots."""
        splats = projected.splats
        chunks, tiles = splats.intersection_counts.shape
        offsets = np.empty((chunks, tiles), np.int32)
        starts = np.empty(tiles + 1, np.int64)
        first_slots = np.empty(chunks, np.int64)
        intersections = binning.prefix_sums(splats.intersection_counts, offsets, starts, first_slots)
        self._check_room(intersections, projected.settings.for_training)
        keys = self._keys.take(self._lease, intersections)
        squares = self._squares.take(self._lease, intersections)
        slot_ranges = self._slot_ranges.take(self._lease, len(splats.rows), 2)
        tiles_across = projected.view.tiles_across
        self.pool.run(binning.scatter, splats, tiles_across, offsets, starts, first_slots, keys, slot_ranges)
        fullest_first = np.argsort(-np.diff(starts))
        return Tiles(fullest_first, starts, np.empty(tiles, np.int64), keys, squares), slot_ranges

    def _check_room(self, intersections: int, for_training: bool) -> None:
        """The system grants memory that it does not have, and kills the process that then uses it."""
        extra_bytes = max(intersections - len(self._keys), 0) * _INTERSECTION_LIST_BYTES
        if for_training:
            extra_bytes += (
                max(intersections - len(self._intersection_gradients) // INTERSECTION_GRADIENT_SIZE, 0)
                * _INTERSECTION_GRADIENT_BYTES
            )
        if intersections > _MOST_INTERSECTIONS or (extra_bytes > _UNCHECKED_BYTES and extra_bytes > available_memory()):
            raise MemoryError(f"{intersections} tile intersections")

    def backward(self, frame: Frame, gradients: FrameGradients, error: Tensor) -> ProjectedGradients:
        if not isinstance(frame, _CpuFrame):
            raise TypeError(f"the CPU's blender cannot take back a {type(frame).__name__}")
        frame.check_current()
        if frame.lease is not self._lease:
            raise RuntimeError("the frame was drawn by another blender")
        if gradients.depth is not None and frame.depth is None:
            raise ValueError("a frame that was drawn without depth takes no gradient for it")
        d_frame = FramePlanes(
            colour=self._planes.padded("colour's gradient", gradients.colour, channels=3),
            alpha=self._planes.padded("alpha's gradient", gradients.alpha),
            depth=self._planes.padded("depth's gradient", gradients.depth),
        )
        padded_error = self._planes.padded("error", error)
        projected = frame.projected
        rows = self._intersection_gradients.take(self._lease, len(frame.tiles.keys), INTERSECTION_GRADIENT_SIZE)
        slots = IntersectionGradients(rows, np.zeros(len(rows), np.uint8), frame.slot_ranges, projected.splats.visible)
        self.pool.run(
            blend_backward, projected.view, projected.splats, frame.tiles, frame.planes, d_frame, padded_error, slots
        )
        return PackedGradients(projected, slots, self._lease)

    def release(self) -> None:
        self._lease = self._lease.renewed()
        self._planes.release()
        for memory in (self._keys, self._squares, self._slot_ranges, self._intersection_gradients):
            memory.release()
