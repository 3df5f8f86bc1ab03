"""The files that a run writes, and what happens when the disk will not take them."""

import contextlib
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Protocol

from splattrain.events import Listener, Message, Saved, Score
from splattrain.formats.cameras_json import encode_cameras
from splattrain.formats.splat import check_format, holds_offset, is_splat_name
from splattrain.geometry.splat import shifted
from splattrain.scene.scene import Scene
from splattrain.storage.overwrite import OutputFiles, OverwritePolicy
from splattrain.storage.record import Record, fingerprint
from splattrain.storage.save import SaveOptions, save_record, save_splat
from splattrain.support.errors import SplatTrainError
from splattrain.support.files import atomic_write, exclusive_lock
from splattrain.training.history import History
from splattrain.training.output.block_checkpoint import BlockCheckpoint
from splattrain.training.output.cameras_file import CamerasFile
from splattrain.training.output.checkpoint import write_checkpoint
from splattrain.training.output.describe import TrainedSplat, describe_run
from splattrain.training.output.earlier_run import EarlierRun
from splattrain.training.output.paths import RunPaths
from splattrain.training.state import RunState


@contextlib.contextmanager
def open_outputs(splat: Path, scene: Scene, overwrite: bool, emit: Listener) -> Iterator["Outputs"]:
    """Check that the files may and can be written, and keep other runs away from them meanwhile."""
    check_format(splat)
    paths = RunPaths(splat)
    policy = OverwritePolicy(splat, lambda text: emit(Message(text)), inputs=scene.input_files(), overwrite=overwrite)
    for path in (splat, paths.checkpoint, paths.cameras, paths.record):
        policy.check(path)
    refusal = (
        f"Another run is writing {splat} or its checkpoint, {paths.checkpoint}. "
        "Wait for it to end, or choose another name with -o."
    )
    with exclusive_lock(paths.lock, refusal):
        yield Outputs(paths, policy, emit)


class RunFiles(Protocol):
    """Where the training loop saves."""

    def write_checkpoint(self, state: RunState) -> None: ...

    def write_snapshot(self, state: RunState, step: int) -> None: ...

    def write_all(self, state: RunState) -> None: ...

    def write_last(self, state: RunState) -> None: ...


class Outputs:
    def __init__(self, paths: RunPaths, policy: OverwritePolicy, emit: Listener) -> None:
        self.paths = paths
        self.earlier_run = EarlierRun(paths, policy, emit)
        self._policy = policy
        self._emit = emit
        self._cameras_file = CamerasFile(paths)
        self._result_record: Record | None = None

    @contextlib.contextmanager
    def _writing(self, for_result: bool = False) -> Iterator[OutputFiles]:
        with self._policy.writing() as files:
            self.earlier_run.make_room(files, for_result)
            yield files
        self.earlier_run.has_made_room(files)
        for path in sorted(files.written, key=lambda path: is_splat_name(path.name)):  # the splat is named last
            self._emit(Saved(path))

    def write_checkpoint(self, state: RunState) -> None:
        with (
            self._writing() as files,
            files.create(self.paths.checkpoint, self.earlier_run.may_replace_checkpoint) as file,
        ):
            write_checkpoint(file, state.header(), state.model, state.terms.state())

    def write_block_checkpoint(self, document: BlockCheckpoint) -> None:
        with (
            self._writing() as files,
            files.create(self.paths.checkpoint, self.earlier_run.may_replace_checkpoint) as file,
        ):
            file.write(document.encode())

    def _write_cameras(self, files: OutputFiles, splat: TrainedSplat) -> str | None:
        """Gives the file's fingerprint, if it is this splat's alone."""
        cameras = splat.cameras
        if splat.header.config.keep_crs and holds_offset(self.paths.splat):
            cameras = shifted(cameras, splat.scene.offset)
        place = self._cameras_file.place_for(cameras)
        if place.path != self.paths.cameras and not self._policy.has_written(place.path):
            text = f"{self.paths.cameras} is not this scene's, and is left alone. The cameras go to {place.path}"
            self._emit(Message(text, warning=True))

        def is_replaceable(path: Path) -> bool:
            return self.earlier_run.is_replaced and self._cameras_file.belongs_to_this_output(path)

        with files.create(place.path, is_replaceable) as file:
            file.write(encode_cameras(cameras))
        return fingerprint(files.draft_of(place.path)) if place.is_exclusive else None

    def _write_splat(self, files: OutputFiles, splat: TrainedSplat, path: Path, options: SaveOptions) -> Record:
        options = replace(
            options,
            absolute=splat.header.config.keep_crs,
            colour_cameras=[view.camera for view in splat.scene.training_views],
            replaces=self.earlier_run.may_replace_splat,
        )
        return save_splat(files, path, splat.rows, splat.cameras, describe_run(splat, self.paths.splat), options)

    def write_splat_of_step(self, splat: TrainedSplat, step: int) -> None:
        with self._writing() as files:
            self._write_splat(files, splat, self.paths.snapshot(step), SaveOptions(kind="snapshot"))

    def write_snapshot(self, state: RunState, step: int) -> None:
        self.write_splat_of_step(TrainedSplat.of(state), step)

    def _write_result(self, splat: TrainedSplat) -> None:
        with self._writing(for_result=True) as files:
            options = SaveOptions(kind="result", cameras_json=self._write_cameras(files, splat))
            record = self._write_splat(files, splat, self.paths.splat, options)
        self._result_record = record

    def write_result_after_checkpoint(self, splat: TrainedSplat) -> None:
        try:
            self._write_result(splat)
        except SplatTrainError as error:
            raise SplatTrainError(
                f"{error} The run is saved in {self.paths.checkpoint}: give that to --resume, with another -o."
            ) from error

    def write_all(self, state: RunState) -> None:
        """The checkpoint goes first: everything else can be made from it."""
        self.write_checkpoint(state)
        self._write_result(TrainedSplat.of(state))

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
        self.write_result_after_checkpoint(TrainedSplat.of(state))

    def _write_result_if_possible(self, state: RunState) -> None:
        try:
            self._write_result(TrainedSplat.of(state))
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

    def record_scores(self, history: History, scores: list[Score]) -> None:
        """Scoring comes after saving, so that a fault in it loses nothing. This adds its outcome to the record."""
        if self._result_record is not None and self._result_record.run is not None:
            self._result_record.run.scores = scores
            self._result_record.run.held_out = history.held_out
            with self._policy.writing() as files:
                save_record(files, self.paths.splat, self._result_record)
