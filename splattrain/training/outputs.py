"""The files that a run writes, and what happens when the disk will not take them."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from splattrain.backends.base import Backend
from splattrain.errors import SplatTrainError
from splattrain.events import Listener, Message, Saved
from splattrain.files import check_writable
from splattrain.formats.cameras_json import write_cameras
from splattrain.formats.ply import is_sound
from splattrain.formats.splat import check_format, split_name, write_splat
from splattrain.gaussians import degree_of
from splattrain.scene.model import Scene
from splattrain.training.checkpoint import CHUNK, Header, write_checkpoint


def sound_chunks(backend: Backend) -> Iterator[np.ndarray]:
    """The Gaussians, a chunk at a time, without any that a viewer could not draw."""
    for start in range(0, backend.count, CHUNK):
        rows = backend.read("values", start, start + CHUNK).cpu().numpy()
        yield rows if (sound := is_sound(rows)).all() else rows[sound]


class Outputs:
    def __init__(self, splat: Path, emit: Listener) -> None:
        self.splat, self._emit = splat, emit
        self._stem, self._ending = split_name(splat)
        self.checkpoint, self.cameras = splat.with_name(f"{self._stem}.ckpt"), splat.with_name("cameras.json")

    def check(self) -> None:
        check_format(self.splat)
        for path in (self.splat, self.checkpoint, self.cameras):
            check_writable(path)

    def write_splat(self, backend: Backend, scene: Scene, keep_crs: bool, step: int | None = None) -> None:
        path = self.splat if step is None else self.splat.with_name(f"{self._stem}_{step}{self._ending}")
        count = sum(len(rows) for rows in sound_chunks(backend))
        cameras = [view.camera for view in scene.training_views]
        write_splat(path, sound_chunks(backend), count, degree_of(backend.columns), scene.offset, keep_crs, cameras)
        self._emit(Saved(path))

    def write_checkpoint(self, backend: Backend, header: Header) -> None:
        write_checkpoint(self.checkpoint, header, backend)
        self._emit(Saved(self.checkpoint))

    def write_all(self, backend: Backend, scene: Scene, header: Header) -> None:
        """The checkpoint goes first: everything else can be made from it."""
        self.write_checkpoint(backend, header)
        shift = scene.offset if header.config.keep_crs else np.zeros(3)
        write_cameras(self.cameras, [(view.name, view.camera) for view in scene.views], shift)
        self._emit(Saved(self.cameras))
        self.write_splat(backend, scene, header.config.keep_crs)

    def write_last(self, backend: Backend, scene: Scene, header: Header) -> None:
        """As `write_all`; but if that fails, save what can be saved, wherever there is room."""
        try:
            self.write_all(backend, scene, header)
        except SplatTrainError as error:
            try:
                self.write_splat(backend, scene, header.config.keep_crs)  # a third of a checkpoint's size
            except SplatTrainError:
                self._emit(Message(f"{self.splat} keeps what it held before", warning=True))
            try:
                rescue = Path(tempfile.mkdtemp(prefix="splattrain-")) / self.checkpoint.name
                write_checkpoint(rescue, header, backend)
            except (OSError, SplatTrainError):
                raise error from None
            raise SplatTrainError(f"{error} The run is saved in {rescue}: give that to --resume.") from error
