"""The CPU back end: owns the buffers, and calls the kernels in order."""

import math

import numpy as np
import torch
from torch import Tensor

from splattrain.backends.base import (
    TABLES,
    AdamRule,
    Backend,
    Edit,
    Frame,
    Gradients,
    Losses,
    Rates,
    Table,
    table_width,
)
from splattrain.backends.cpu import binning, loss, raster, reorder, update
from splattrain.backends.cpu.layout import PAD, TILE, make_shot, triple
from splattrain.backends.cpu.memory import aligned
from splattrain.backends.cpu.pool import Pool
from splattrain.backends.photometric import SMALLEST_RMS
from splattrain.camera import Camera
from splattrain.gaussians import SH, column_count
from splattrain.photo import Colour, Photo
from splattrain.system import available_memory, thread_count

_PAIR_BYTES = 80  # a key, a set of squares and a gradient
_MOVED_AT_ONCE = 12  # columns; an edit needs this much spare room, not a second table
_NO_PLANE = np.zeros((0, 0), np.uint8)


def _blocks(count: int) -> int:
    return -(-count // 16)


class CpuBackend(Backend):
    def __init__(self, rule: AdamRule = "visible", threads: int | None = None) -> None:
        self.name, self.device, self.rule = "CPU", torch.device("cpu"), rule
        self.pool = Pool(threads or thread_count())
        self.description = f"{self.pool.threads} thread{'s' * (self.pool.threads > 1)}"
        self.optimizer_name = f"vectorised Adam, {rule} rule"
        self.report_every = 10
        self.tile_size = TILE
        self._size = (0, 0)
        self._loss_is_finite = True
        self.allocate(0, 0)

    def allocate(self, count: int, sh_degree: int, capacity: int = 0) -> None:
        self.count, self.columns, self.dense_steps = count, column_count(sh_degree), 0
        self._losses = Losses(0.0, 0, 0)
        self.release()
        try:
            self._tables = self._new_tables(max(count, capacity))
        except MemoryError:
            self._tables = self._new_tables(count)

    def _new_tables(self, capacity: int) -> update.Tables:
        return update.Tables(*(aligned(_blocks(capacity), table_width(name, self.columns), 16) for name in TABLES))

    def release(self) -> None:
        self._splats, self._pair_gradients = aligned(0, 16), aligned(0, 16)
        self._pairs, self._gradients = np.empty((2, 0), np.int64), aligned(0)
        self._drawn: tuple[update.Pass, raster.Tiles] | None = None

    def write(self, name: Table, start: int, rows: Tensor) -> None:
        table, given = getattr(self._tables, name), rows.detach().float().cpu().contiguous().numpy()
        if not 0 <= start <= self.count - len(given) or given.shape[1] != table.shape[1]:
            raise ValueError(f"rows of shape {given.shape} from {start} do not fit table {name}")
        self.pool.run(reorder.write_rows, table, start, given)

    def read(self, name: Table, start: int, stop: int) -> Tensor:
        return self._read(getattr(self._tables, name), start, stop, table_width(name, self.columns))

    def geometry(self) -> Tensor:
        self.release()  # a refinement follows, and can use the room
        return self._read(self._tables.values, 0, self.count, SH)

    def _read(self, table: np.ndarray, start: int, stop: int, columns: int) -> Tensor:
        found = np.empty((len(range(self.count)[start:stop]), columns), np.float32)
        self.pool.run(reorder.read_rows, table, start, found)
        return torch.from_numpy(found)

    def edit(self, change: Edit) -> None:
        source, geometry = change.source.contiguous().numpy(), change.geometry.contiguous().numpy()
        count = len(source)
        if geometry.shape != (count, SH) or (count and not 0 <= source.min() <= source.max() < self.count):
            raise ValueError("the edit names rows that do not exist")
        self.release()
        spare = aligned(_blocks(count), _MOVED_AT_ONCE, 16)
        present, remembered = np.zeros((2, _blocks(count), 16), bool)
        present.ravel()[:count], remembered.ravel()[:count] = True, ~change.forget.numpy()
        old = self._tables
        new = old if _blocks(count) <= len(old.values) else self._new_tables(count + count // 2)
        for before, after, kept, start in (
            (old.values, new.values, present, SH),
            (old.first, new.first, remembered, 0),
            (old.second, new.second, remembered, 0),
            (old.steps, new.steps, remembered, 0),
        ):
            for column in range(start, before.shape[1], _MOVED_AT_ONCE):
                self.pool.run(reorder.gather_columns, before, column, source, spare)
                self.pool.run(reorder.restore_columns, after, column, kept, spare)
        self.pool.run(reorder.write_rows, new.values, 0, geometry)
        new.statistics[: _blocks(count)] = 0
        self._tables, self.count = new, count

    def _prepare_planes(self, height: int, width: int) -> None:
        if self._size != (height, width):
            shape = (-(-height // TILE) * TILE + 2 * PAD, -(-width // TILE) * TILE + 2 * PAD)
            self._planes = loss.Planes(*(aligned(planes, *shape) for planes in (4, 4, 9, 4)))
            self._size = (height, width)
            self._image, self._slope = (
                torch.from_numpy(planes[:, PAD : PAD + height, PAD : PAD + width])
                for planes in (self._planes.image, self._planes.slope[:3])
            )

    def _reserve_pairs(self, pairs: int) -> None:
        held = self._pairs.shape[1]
        if pairs > held:
            extra = (pairs - held) * _PAIR_BYTES
            if pairs >= 2**31 or (extra > 2**28 and extra > available_memory()):
                raise MemoryError(f"{pairs} overlaps of Gaussians and tiles")
            room = pairs + pairs // 2
            self._pairs, self._pair_gradients = np.empty((2, room), np.int64), aligned(room, 16)

    def render(
        self, camera: Camera, sh_degree: int, background: Colour, train: bool = False, noise: Tensor | None = None
    ) -> Frame:
        if not 0 <= column_count(sh_degree) <= self.columns or min(camera.width, camera.height) < 1:
            raise ValueError(f"cannot render {camera.width}x{camera.height} at SH degree {sh_degree}")
        shot, blocks, self._drawn = make_shot(camera, sh_degree), _blocks(self.count), None
        self._loss_is_finite = True
        self._prepare_planes(shot.height, shot.width)
        if len(self._splats) < blocks * 16:
            self._splats = aligned(blocks * 16, 16)
        splats, splat_bits = self._splats, self._splats.view(np.int32)
        chunks, tile_count = 8 * self.pool.threads, shot.across * -(-shot.height // TILE)
        shown, tally = np.empty(blocks, np.int64), np.empty((chunks, tile_count), np.int32)
        starts, first_slots = np.empty(tile_count + 1, np.int64), np.empty(chunks, np.int64)
        shifts = np.zeros(blocks * 16, np.float32)
        if noise is not None:
            shifts[: self.count] = noise.numpy()

        self.pool.run(binning.project, self._tables.values, shifts, self.count, shot, splats, shown, tally)
        self._reserve_pairs(binning.place(tally, starts, first_slots))
        tiles = raster.Tiles(np.argsort(starts[:-1] - starts[1:]), starts, self._pairs[0], self._pairs[1])
        self.pool.run(binning.scatter, shot, splats, splat_bits, shown, tally, starts, first_slots, tiles.keys)
        self._background = triple(background)
        self.pool.run(raster.composite, shot, splats, tiles, self._background, self._planes.image)
        self._drawn = update.Pass(shot, splats, splat_bits, shown, self._pair_gradients), tiles
        return Frame(self._image[:3], self._image[3])

    def compare(self, photo: Photo, ssim_weight: float, rms_weight: float = 0.0) -> Tensor:
        pixels = photo.pixels.contiguous().numpy()
        alpha, keep = (
            _NO_PLANE if plane is None else plane.contiguous().numpy() for plane in (photo.alpha, photo.keep)
        )
        if pixels.shape != (3, *self._size) or not {alpha.shape, keep.shape} <= {self._size, (0, 0)}:
            raise ValueError(f"a photo of shape {pixels.shape} does not fit a render of {self._size}")
        totals = np.empty((-(-self._size[0] // TILE), 3, 3), np.float64)
        self.pool.run(loss.unpack_photo, pixels, alpha, keep, self._background, self._planes)
        self.pool.run(loss.ssim_terms, *self._size, self._planes, totals)
        values, (total, finite, broken) = 3 * photo.counted, self._losses
        l1, dissimilarity, squares = (totals.sum((0, 1)) / values).tolist()
        value = (1 - ssim_weight) * l1 + ssim_weight * dissimilarity
        self._loss_is_finite = math.isfinite(value + squares)
        if self._loss_is_finite:
            square_weight = rms_weight / max(math.sqrt(squares), SMALLEST_RMS)
            weights = (1 - ssim_weight) / values, ssim_weight / values, square_weight / values
            self.pool.run(loss.loss_slope, *self._size, self._planes, *weights)
            self._losses = Losses(total + value, finite + 1, broken)
        else:
            self._planes.slope[:] = 0
            self._losses = Losses(total, finite, broken + 1)
        return self._slope

    def loss_is_finite(self) -> Tensor:
        return torch.tensor(self._loss_is_finite)

    def take_losses(self) -> Losses:
        losses, self._losses = self._losses, Losses(0.0, 0, 0)
        return losses

    def _backward(self, slope: Tensor) -> update.Pass:
        if self._drawn is None:
            raise RuntimeError("a backward pass needs a render before it")
        done, tiles = self._drawn
        if slope is not self._slope:
            self._slope.copy_(slope)
        self.pool.run(
            raster.composite_backward, done.shot, done.splats, done.splat_bits, tiles,
            self._planes.image, self._planes.slope, done.pair_gradients,
        )  # fmt: skip
        return done

    def _next_adam(self, rates: Rates, columns: int) -> update.Adam:
        self.dense_steps += 1
        each = [rates.mean] * 3 + [rates.scale] * 3 + [rates.rotation] * 4 + [rates.opacity] + [rates.colour] * 3
        each += [rates.sh] * (columns - len(each))
        dense_step = self.dense_steps if self.rule == "dense" else 0
        return update.Adam(np.array(each, np.float32), *rates.betas, dense_step, rates.size_power, math.log(rates.size))

    def update(self, slope: Tensor, rates: Rates) -> None:
        if not self._loss_is_finite:
            return
        done = self._backward(slope)
        self.pool.run(update.update, self._tables, done, self._next_adam(rates, SH + 3 * done.shot.bands))

    def gradients(self, slope: Tensor) -> Gradients:
        done = self._backward(slope)
        shape = (len(done.shown), SH + 3 * done.shot.bands, 16)
        if len(self._gradients) != math.prod(shape):
            self._gradients = aligned(math.prod(shape))
        values, seen = self._gradients.reshape(shape), np.empty((shape[0], 16), np.float32)
        self.pool.run(update.write_gradients, self._tables, done, values, seen)
        return Gradients([torch.from_numpy(values)], torch.from_numpy(seen))

    def apply(self, gradients: Gradients, rates: Rates) -> None:
        values, seen = gradients.values[0].numpy(), gradients.seen.numpy()
        self.pool.run(update.apply_gradients, self._tables, self._next_adam(rates, values.shape[1]), values, seen)

    def gradient_rows(self, gradients: Gradients) -> Tensor:
        found = gradients.values[0].transpose(1, 2).flatten(0, 1)[: self.count]
        return torch.nn.functional.pad(found, (0, self.columns - found.shape[1]))
