"""The files that a run writes, and what happens when the disk will not take them."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

from splattrain.events import Listener, Message, Saved, Score
from splattrain.formats.cameras_json import encode_cameras, to_entries
from splattrain.formats.rows import Rows
from splattrain.formats.splat import check_format, holds_offset, write_rows
from splattrain.geometry.splat import shifted
from splattrain.storage.record import Kind, Record, choose_anchors, encode_record, fingerprint, record_path
from splattrain.support.errors import SplatTrainError
from splattrain.support.files import atomic_write, check_writable, exclusive_use
from splattrain.training.output.checkpoint import write_checkpoint
from splattrain.training.output.describe import describe_run
from splattrain.training.output.succession import RunPaths, Succession
from splattrain.training.state import RunState, drawable_chunks


@contextlib.contextmanager
def open_outputs(splat: Path, overwrite: bool, emit: Listener) -> Iterator["Outputs"]:
    """Check that the files can be written, and keep other runs away from them meanwhile."""
    check_format(splat)
    paths = RunPaths(splat)
    for path in (splat, paths.checkpoint, paths.cameras, record_path(splat)):
        check_writable(path)
    refusal = (
        f"Another run is writing {splat} or its checkpoint, {paths.checkpoint}. "
        "Wait for it to end, or choose another name with -o."
    )
    with exclusive_use(paths.checkpoint, refusal):
        yield Outputs(paths, Succession(paths, overwrite, emit), emit)


class Outputs:
    def __init__(self, paths: RunPaths, succession: Succession, emit: Listener) -> None:
        self.paths = paths
        self.succession = succession
        self._emit = emit
        self._result_record: Record | None = None

    def write_checkpoint(self, state: RunState) -> None:
        with atomic_write(self.paths.checkpoint, self.succession.make_room) as file:
            write_checkpoint(file, state.header(), state.model, state.terms.state())
        self._emit(Saved(self.paths.checkpoint))

    def _write_cameras(self, state: RunState) -> str | None:
        """Gives the file's fingerprint, if it is this splat's alone."""
        cameras = state.cameras()
        if state.config.keep_crs and holds_offset(self.paths.splat):
            cameras = shifted(cameras, state.scene.offset)
        content = encode_cameras(cameras)
        place = self.succession.place_for_cameras(cameras)
        with atomic_write(place.path, lambda: self.succession.make_room_for_cameras(place.path, content)) as file:
            file.write(content)
        self._emit(Saved(place.path))
        return fingerprint(place.path) if place.exclusive else None

    def _write_record(self, splat: Path, record: Record) -> None:
        with atomic_write(record_path(splat)) as file:
            file.write(encode_record(record))

    def _write_splat(self, state: RunState, path: Path, kind: Kind) -> Record:
        count = sum(len(rows) for rows in drawable_chunks(state.model))
        config = state.config
        rows = Rows(drawable_chunks(state.model), count, config.sh_degree, state.scene.offset, config.antialias)
        with atomic_write(path, lambda: self.succession.make_room_for_splat(path)) as file:
            write_rows(file, path, rows, [view.camera for view in state.scene.training_views], state.config.keep_crs)
        record = Record(
            kind=kind,
            run=describe_run(state, self.paths.splat),
            fingerprint=fingerprint(path),
            offset=state.scene.offset.tolist(),
            world=state.scene.world,
            antialiased=config.antialias,
            anchors=choose_anchors(drawable_chunks(state.model), count),
            cameras=to_entries(state.cameras()),
        )
        self._write_record(path, record)
        return record

    def write_snapshot(self, state: RunState, step: int) -> None:
        path = self.paths.snapshot(step)
        self._write_splat(state, path, "snapshot")
        self._emit(Saved(path))

    def _write_result(self, state: RunState) -> None:
        """The cameras come after the splat, so that they alone never displace an earlier run."""
        record = self._result_record = self._write_splat(state, self.paths.splat, "result")
        record.cameras_json = self._write_cameras(state)
        self._write_record(self.paths.splat, record)
        self._emit(Saved(self.paths.splat))

    def write_all(self, state: RunState) -> None:
        """The checkpoint goes first: everything else can be made from it."""
        self.write_checkpoint(state)
        self._write_result(state)

    def write_last(self, state: RunState) -> None:
        """As `write_all`. But if that fails, save what can be saved, wherever there is room."""
        try:
            self.write_checkpoint(state)
        except SplatTrainError as error:
            self._write_result_if_possible(state)  # a third of a checkpoint's size
            rescued = self._rescue(state)
            if rescued is None:
                raise
            raise SplatTrainError(f"{error} The run is saved in {rescued}: give that to --resume.") from error
        try:
            self._write_result(state)
        except SplatTrainError as error:
            raise SplatTrainError(
                f"{error} The run is saved in {self.paths.checkpoint}: give that to --resume, with another -o."
            ) from error

    def _write_result_if_possible(self, state: RunState) -> None:
        try:
            self._write_result(state)
        except SplatTrainError:
            outcome = "keeps what it held before" if self.paths.splat.exists() else "could not be written"
            self._emit(Message(f"{self.paths.splat} {outcome}", warning=True))

    def _rescue(self, state: RunState) -> Path | None:
        """Write the checkpoint to the temporary folder."""
        try:
            path = Path(tempfile.mkdtemp(prefix="splattrain-")) / self.paths.checkpoint.name
            with atomic_write(path) as file:
                write_checkpoint(file, state.header(), state.model, state.terms.state())
        except (OSError, SplatTrainError):
            return None
        return path

    def record_scores(self, state: RunState, scores: list[Score]) -> None:
        """Scoring comes after saving, so that a fault in it loses nothing. This adds its outcome to the record."""
        if self._result_record is not None and self._result_record.run is not None:
            self._result_record.run.scores = scores
            self._result_record.run.held_out = state.history.held_out
            self._write_record(self.paths.splat, self._result_record)
