"""The training photos as uint8, each kept once on the data device, with one reduced copy at most."""

from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from splattrain.geometry.camera import Camera, shrunk
from splattrain.photo import Photo
from splattrain.scene.model import View
from splattrain.scene.photos.byte_store import ByteStore, Handle
from splattrain.scene.photos.decode import Decoder
from splattrain.scene.photos.photo_files import UnreadablePhotoError
from splattrain.scene.photos.reduction import reduced
from splattrain.support.errors import SplatTrainError
from splattrain.support.system import available_memory, local_processes
from splattrain.support.threads import in_order

REDUCED_SHARE = 0.3  # of the budget; a copy reduced by 1.5 is 0.31 of the two together
EMPTY_MASK = "its mask excludes every pixel"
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


class Summary(NamedTuple):
    in_memory: int  # bytes
    on_disk: int  # bytes
    undecoded: int  # the photos that are decoded at each use


class _Prefetched(NamedTuple):
    view_index: int
    data: Future[Tensor] | Tensor


def _flatten(photo: Photo) -> list[Tensor]:
    parts = [photo.pixels.reshape(-1)]
    if photo.alpha is not None:
        parts.append(photo.alpha.reshape(-1))
    if photo.keep is not None:
        parts.append(torch.from_numpy(np.packbits(photo.keep.cpu().numpy(), bitorder="little")))
    return parts


def _unpack_bits(packed: Tensor) -> Tensor:
    """A uint8 0 or 1 for each bit, lowest first."""
    if packed.device.type == "cpu":
        return torch.from_numpy(np.unpackbits(packed.numpy(), bitorder="little"))
    shifts = torch.arange(8, dtype=torch.uint8, device=packed.device)
    return (packed[:, None] >> shifts).view(-1) & 1


def _unflatten(data: Tensor, entry: _Entry) -> Photo:
    height = entry.camera.height
    width = entry.camera.width
    plane_count = 4 if entry.has_alpha else 3
    mask_start = plane_count * height * width
    planes = data[:mask_start].view(plane_count, height, width)
    alpha = planes[3] if entry.has_alpha else None
    keep = None
    if entry.kept is not None:
        keep = _unpack_bits(data[mask_start:])[: height * width].view(height, width)
    return Photo(planes[:3], alpha, keep, entry.kept)


class ImageStore:
    def __init__(self, placement: Placement) -> None:
        self._place = placement
        self._decoder = Decoder()
        self._stream: torch.cuda.Stream | None = None
        self._reader = ThreadPoolExecutor(1)
        self._ahead: _Prefetched | None = None
        self._full_bytes = self._new_byte_store(1 - REDUCED_SHARE)
        self._reduced_bytes = self._new_byte_store(0)
        self._full: list[_Entry] = []
        self._current = self._full  # or the reduced entries
        self._factor = 1.0
        self.views: list[View] = []  # the usable ones; `get` and `photo` take an index into this
        self.skipped: list[tuple[str, str]] = []

    @property
    def _uploads(self) -> bool:
        return self._place.data_device != self._place.device

    @property
    def _pinned(self) -> bool:
        return self._uploads and self._place.data_device.type == "cpu"

    def _new_byte_store(self, share: float) -> ByteStore:
        place = self._place
        return ByteStore(place.data_device, self._pinned, int(place.budget * share), place.scratch, place.disk_reserve)

    @staticmethod
    def _keep(byte_store: ByteStore, camera: Camera, photo: Photo) -> _Entry:
        return _Entry(camera, photo.alpha is not None, photo.kept, byte_store.put(_flatten(photo)))

    def _load(self, views: list[View]) -> list[tuple[View, _Entry | str]]:
        """For each view of one photo: its entry, or why it is unusable."""
        try:
            photos = self._decoder.read(views)
        except UnreadablePhotoError as error:
            return [(view, str(error)) for view in views]
        results: list[tuple[View, _Entry | str]] = []
        for view, photo in zip(views, photos, strict=True):
            if photo.kept == 0:
                results.append((view, EMPTY_MASK))
            else:
                results.append((view, self._keep(self._full_bytes, view.camera, photo)))
        return results

    def fill(self, views: list[View]) -> Iterator[int]:
        """Decode the views, yielding how many are done. Unusable ones go to `skipped`."""
        groups = (list(group) for _, group in groupby(views, lambda view: view.source))
        for results in in_order(self._load, groups, self._place.threads):
            for view, result in results:
                if isinstance(result, str):
                    self.skipped.append((view.label, result))
                else:
                    self.views.append(view)
                    self._full.append(result)
            yield len(self.views) + len(self.skipped)
        self._decoder = Decoder()  # lets go of the undistortion maps

    @property
    def has_alpha(self) -> bool:
        return any(entry.has_alpha for entry in self._full)

    @property
    def summary(self) -> Summary:
        undecoded = sum(entry.handle is None for entry in self._full)
        return Summary(self._full_bytes.in_memory, self._full_bytes.on_disk, undecoded)

    def reduce_by(self, factor: float) -> None:
        """From now on give photos this much smaller. Call it between steps: it resizes them all.

        If it fails, the store gives full-size photos and holds no reduced ones, and it can be called again.
        """
        if factor == self._factor:
            return
        self._drop_reduced()
        if factor == 1:
            return
        self._reduced_bytes = self._new_byte_store(REDUCED_SHARE)

        def shrink(index: int) -> _Entry:
            camera = self._full[index].camera
            size = shrunk(camera.width, camera.height, factor)
            return self._keep(self._reduced_bytes, camera.resized(*size), reduced(self.photo(index), *size))

        try:
            self._current = list(in_order(shrink, range(len(self._full)), self._place.threads))
        except BaseException:
            self._drop_reduced()
            raise
        self._factor = factor

    def _drop_prefetched(self) -> None:
        if self._ahead and isinstance(self._ahead.data, Future):
            self._ahead.data.exception()  # waits for the read
        self._ahead = None

    def _drop_reduced(self) -> None:
        self._drop_prefetched()
        self._current = self._full
        self._factor = 1.0
        self._reduced_bytes.close()
        self._reduced_bytes = self._new_byte_store(0)

    def move_to_host(self) -> bool:
        """Take the photos off the GPU, and upload each when it is needed. False if they are not there.

        This allocates nothing on the GPU. A photo from `get` that the caller still holds keeps its slab there.
        """
        if self._place.data_device.type == "cpu":
            return False
        self._drop_prefetched()
        budget = min(self._place.budget, int(_HOST_SHARE * available_memory() / local_processes()))
        self._move_entries(self._full, self._full_bytes, int(budget * (1 - REDUCED_SHARE)))
        if self._current is not self._full:
            self._move_entries(self._current, self._reduced_bytes, int(budget * REDUCED_SHARE))
        self._place = replace(self._place, data_device=_HOST, budget=budget)
        torch.cuda.empty_cache()
        return True

    @staticmethod
    def _move_entries(entries: list[_Entry], byte_store: ByteStore, budget: int) -> None:
        byte_store.start_memory(_HOST, pinned=True, budget=budget)
        for index, entry in enumerate(entries):
            if isinstance(entry.handle, Tensor):
                entries[index] = replace(entry, handle=byte_store.put([entry.handle]))

    def photo(self, index: int) -> Photo:
        """At full size, in host memory."""
        entry = self._full[index]
        return _unflatten(self._bytes(index, entry).cpu(), entry)

    def _bytes(self, index: int, entry: _Entry) -> Tensor:
        if isinstance(entry.handle, Tensor):
            return entry.handle
        if entry.handle is not None:
            return entry.handle()
        try:
            (photo,) = self._decoder.read([self.views[index]])
        except UnreadablePhotoError as error:
            raise SplatTrainError(
                f"Cannot read {self.views[index].source.path} any more: {error}. Restore it and resume."
            ) from error
        data = torch.cat(_flatten(reduced(photo, entry.camera.width, entry.camera.height)))
        return data.pin_memory() if self._pinned else data

    def _fetch(self, index: int) -> Tensor:
        data = self._bytes(index, self._current[index])
        if self._stream is None:
            return data.to(self._place.device, non_blocking=True)
        with torch.cuda.stream(self._stream):
            return data.to(self._place.device, non_blocking=True)

    def _prefetch(self, index: int) -> None:
        if isinstance(self._current[index].handle, Tensor):  # nothing to read, and an upload does not block
            self._ahead = _Prefetched(index, self._fetch(index))
        else:
            self._ahead = _Prefetched(index, self._reader.submit(self._fetch, index))

    def _take(self, index: int) -> Tensor:
        """The photo's bytes on the training device, as prefetched if they were."""
        if self._ahead is None or self._ahead.view_index != index:
            return self._fetch(index)
        data = self._ahead.data
        self._ahead = None  # so that a read that failed is made afresh by the next call
        return data.result() if isinstance(data, Future) else data

    def get(self, index: int, upcoming: int) -> tuple[Camera, Photo]:
        """A photo on the training device. The `upcoming` one is read and uploaded meanwhile."""
        if self._uploads and self._stream is None:
            self._stream = torch.cuda.Stream(self._place.device)  # type: ignore[no-untyped-call]
        data = self._take(index)
        self._ahead = None  # frees a prefetched photo that was not the one asked for
        if self._stream is not None:
            torch.cuda.current_stream().wait_stream(self._stream)
            data.record_stream(torch.cuda.current_stream())
        self._prefetch(upcoming)
        entry = self._current[index]
        return entry.camera, _unflatten(data, entry)

    def close(self) -> None:
        self._drop_reduced()
        self._reader.shutdown()
        self._full_bytes.close()
