"""The training photos as uint8, each kept once on the data device, with one reduced copy at most."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from splattrain.camera import Camera, shrunk
from splattrain.errors import SplatTrainError
from splattrain.photo import Photo
from splattrain.scene.decode import Decoder
from splattrain.scene.model import View
from splattrain.scene.photo_files import UnreadablePhotoError
from splattrain.scene.shelf import Handle, Shelf
from splattrain.system import available_memory, local_processes

T = TypeVar("T")
U = TypeVar("U")
REDUCED_SHARE = 0.3  # of the budget; a copy reduced by 1.5 is 0.31 of the two together
_HOST_SHARE = 0.75  # of the available host memory, for photos that leave the GPU
_HOST = torch.device("cpu")


@dataclass(frozen=True)
class Placement:
    """Where the photos live, and where they are used."""

    data_device: torch.device
    device: torch.device
    budget: int  # bytes
    threads: int = 1
    scratch: Path | None = None  # a folder for what exceeds the budget
    disk_reserve: int = 0


@dataclass(frozen=True)
class _Entry:
    """A photo as one run of bytes: colour planes, alpha if any, then its mask at a bit a pixel."""

    camera: Camera
    has_alpha: bool
    kept: int | None
    handle: Handle | None  # None: decode the file again


def _flatten(photo: Photo) -> list[Tensor]:
    parts = [plane.reshape(-1) for plane in (photo.pixels, photo.alpha) if plane is not None]
    if photo.keep is not None:
        parts.append(torch.from_numpy(np.packbits(photo.keep.cpu().numpy(), bitorder="little")))
    return parts


def _unflatten(data: Tensor, entry: _Entry) -> Photo:
    height, width = entry.camera.height, entry.camera.width
    size = (3 + entry.has_alpha) * height * width
    planes, keep = data[:size].view(-1, height, width), None
    if entry.kept is not None:
        if data.device.type == "cpu":
            bits = torch.from_numpy(np.unpackbits(data[size:].numpy(), bitorder="little"))
        else:
            bits = (data[size:, None] >> torch.arange(8, dtype=torch.uint8, device=data.device)).view(-1) & 1
        keep = bits[: height * width].view(height, width)
    return Photo(planes[:3], planes[3] if entry.has_alpha else None, keep, entry.kept)


def _resized(planes: Tensor, width: int, height: int, mode: str) -> Tensor:
    # On a GPU this filter raises an error at large factors, and it needs a float copy of the whole photo.
    source = planes.cpu()[None]
    return torch.nn.functional.interpolate(source, (height, width), mode=mode, antialias=True)[0].contiguous()


def reduced(photo: Photo, width: int, height: int) -> Photo:
    """A smaller copy, made on the CPU. A pixel counts if nearly all that went into it did."""
    if photo.pixels.shape[1:] == (height, width):
        return photo
    pixels = _resized(photo.pixels, width, height, "bicubic")
    alpha = None if photo.alpha is None else _resized(photo.alpha[None], width, height, "bicubic")[0]
    if photo.keep is None:
        return Photo(pixels, alpha)
    keep = (_resized(photo.keep[None] * 255, width, height, "bilinear")[0] > 240).byte()
    return Photo(pixels, alpha, keep, int(keep.count_nonzero()))


def _in_order(work: Callable[[T], U], items: Iterable[T], threads: int) -> Iterator[U]:
    """`map` on several threads, never far ahead of the consumer."""
    with ThreadPoolExecutor(threads) as pool:
        pending: deque[Future[U]] = deque()
        for each in items:
            pending.append(pool.submit(work, each))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


class ImageStore:
    def __init__(self, placement: Placement) -> None:
        self._place, self._decoder = placement, Decoder()
        self._stream: torch.cuda.Stream | None = None
        self._reader = ThreadPoolExecutor(1)
        self._ahead: tuple[int, Future[Tensor] | Tensor] | None = None
        self._shelf, self._reduced_shelf = self._new_shelf(1 - REDUCED_SHARE), self._new_shelf(0)
        self._full: list[_Entry] = []
        self._current, self._factor = self._full, 1.0
        self.views: list[View] = []  # the usable ones; `get` and `photo` take an index into this
        self.skipped: list[tuple[str, str]] = []

    @property
    def _uploads(self) -> bool:
        return self._place.data_device != self._place.device

    @property
    def _pinned(self) -> bool:
        return self._uploads and self._place.data_device.type == "cpu"

    def _new_shelf(self, share: float) -> Shelf:
        place = self._place
        return Shelf(place.data_device, self._pinned, int(place.budget * share), place.scratch, place.disk_reserve)

    @staticmethod
    def _keep(shelf: Shelf, camera: Camera, photo: Photo) -> _Entry:
        return _Entry(camera, photo.alpha is not None, photo.kept, shelf.put(_flatten(photo)))

    def fill(self, views: list[View]) -> Iterator[int]:
        """Decode the views, yielding how many are done. Unusable ones go to `skipped`."""

        def load(group: list[View]) -> list[tuple[View, _Entry | str]]:
            try:
                photos = self._decoder.read(group)
            except UnreadablePhotoError as error:
                return [(view, str(error)) for view in group]
            return [
                (
                    view,
                    "its mask excludes every pixel" if photo.kept == 0 else self._keep(self._shelf, view.camera, photo),
                )
                for view, photo in zip(group, photos, strict=True)
            ]

        groups = (list(group) for _, group in groupby(views, lambda view: view._source))
        for results in _in_order(load, groups, self._place.threads):
            for view, result in results:
                if isinstance(result, str):
                    self.skipped.append((view.label, result))
                else:
                    self.views.append(view)
                    self._full.append(result)
            yield len(self.views) + len(self.skipped)
        self._decoder = Decoder()  # lets go of the undistortion maps

    @property
    def summary(self) -> tuple[int, int, int]:
        """Bytes in memory, bytes on disk, and the photos that are decoded each time."""
        return self._shelf.in_memory, self._shelf.on_disk, sum(entry.handle is None for entry in self._full)

    def reduce_by(self, factor: float) -> None:
        """From now on give photos this much smaller. Call it between steps: it resizes them all.

        If it fails, the store gives full-size photos and holds no reduced ones, and it can be called again.
        """
        if factor == self._factor:
            return
        self._drop_reduced()
        if factor == 1:
            return
        self._reduced_shelf = self._new_shelf(REDUCED_SHARE)

        def shrink(index: int) -> _Entry:
            camera = self._full[index].camera
            size = shrunk(camera.width, camera.height, factor)
            return self._keep(self._reduced_shelf, camera.resized(*size), reduced(self.photo(index), *size))

        try:
            self._current = list(_in_order(shrink, range(len(self._full)), self._place.threads))
        except BaseException:
            self._drop_reduced()
            raise
        self._factor = factor

    def _drop_prefetched(self) -> None:
        if self._ahead and isinstance(self._ahead[1], Future):
            self._ahead[1].exception()  # waits for the read
        self._ahead = None

    def _drop_reduced(self) -> None:
        self._drop_prefetched()
        self._current = self._full
        self._factor = 1.0
        self._reduced_shelf.close()
        self._reduced_shelf = self._new_shelf(0)

    def move_to_host(self) -> bool:
        """Take the photos off the GPU, and upload each when it is needed. False if they are not there.

        This allocates nothing on the GPU. A photo from `get` that the caller still holds keeps its slab there.
        """
        if self._place.data_device.type == "cpu":
            return False
        self._drop_prefetched()
        budget = min(self._place.budget, int(_HOST_SHARE * available_memory() / local_processes()))
        self._move_entries(self._full, self._shelf, int(budget * (1 - REDUCED_SHARE)))
        if self._current is not self._full:
            self._move_entries(self._current, self._reduced_shelf, int(budget * REDUCED_SHARE))
        self._place = replace(self._place, data_device=_HOST, budget=budget)
        torch.cuda.empty_cache()
        return True

    @staticmethod
    def _move_entries(entries: list[_Entry], shelf: Shelf, budget: int) -> None:
        shelf.start_memory(_HOST, pinned=True, budget=budget)
        for index, entry in enumerate(entries):
            if isinstance(entry.handle, Tensor):
                entries[index] = replace(entry, handle=shelf.put([entry.handle]))

    def photo(self, index: int) -> Photo:
        """At full size, in host memory."""
        entry = self._full[index]
        return _unflatten(self._bytes(index, entry).cpu(), entry)

    def _bytes(self, index: int, entry: _Entry) -> Tensor:
        if entry.handle is not None:
            return entry.handle if isinstance(entry.handle, Tensor) else entry.handle()
        try:
            (photo,) = self._decoder.read([self.views[index]])
        except UnreadablePhotoError as error:
            raise SplatTrainError(
                f"Cannot read {self.views[index]._source.path} any more: {error}. Restore it and resume."
            ) from error
        data = torch.cat(_flatten(reduced(photo, entry.camera.width, entry.camera.height)))
        return data.pin_memory() if self._pinned else data

    def _fetch(self, index: int) -> Tensor:
        data = self._bytes(index, self._current[index])
        if self._stream is None:
            return data.to(self._place.device, non_blocking=True)
        with torch.cuda.stream(self._stream):
            return data.to(self._place.device, non_blocking=True)

    def get(self, index: int, upcoming: int) -> tuple[Camera, Photo]:
        """A photo on the training device. The `upcoming` one is read and uploaded meanwhile."""
        if self._uploads and self._stream is None:
            self._stream = torch.cuda.Stream(self._place.device)  # type: ignore[no-untyped-call]
        ahead = self._ahead[1] if self._ahead and self._ahead[0] == index else self._fetch(index)
        self._ahead = None  # so that a read that failed is made afresh by the next call
        data = ahead.result() if isinstance(ahead, Future) else ahead
        if self._stream is not None:
            torch.cuda.current_stream().wait_stream(self._stream)
            data.record_stream(torch.cuda.current_stream())
        at_hand = isinstance(self._current[upcoming].handle, Tensor)
        self._ahead = upcoming, self._fetch(upcoming) if at_hand else self._reader.submit(self._fetch, upcoming)
        return self._current[index].camera, _unflatten(data, self._current[index])

    def close(self) -> None:
        self._drop_reduced()
        self._reader.shutdown()
        self._shelf.close()
