"""The files that an earlier run left where this one writes. They stay until this run has a whole file of its own."""

from pathlib import Path

from splattrain.events import Listener, Message
from splattrain.storage.overwrite import OutputFiles, OverwritePolicy
from splattrain.storage.record import Record, fingerprint, own_record, record_path, records_in, splat_path
from splattrain.support.errors import SplatTrainError
from splattrain.support.files import is_same_file
from splattrain.support.text import first_few
from splattrain.training.header import Header
from splattrain.training.output.block_checkpoint import read_any_header
from splattrain.training.output.block_folder import BlockFolder
from splattrain.training.output.paths import RunPaths, resume_command


def _readable_header(path: Path) -> Header | None:
    try:
        return read_any_header(path)
    except SplatTrainError:
        return None


class EarlierRun:
    def __init__(self, paths: RunPaths, policy: OverwritePolicy, emit: Listener) -> None:
        self._paths = paths
        self._policy = policy
        self._emit = emit
        self._continued_run: str | None = None
        self._files: list[Path] = []
        self._snapshots: list[Path] = []
        self._block_folder = BlockFolder.beside(paths.checkpoint)
        self._block_files: list[Path] = []
        self._header: Header | None = None
        self._scene: str | None = None

    def find(self, continued_run: str | None, init: Path | None) -> None:
        """Find the files, and say what will become of them.

        `continued_run` is the id of the run that goes on in this place. `init` is an input, so it is never replaced.
        """
        paths = self._paths
        self._continued_run = continued_run
        record = own_record(paths.splat)
        self._scene = record.run.scene if record and record.run else None
        files = [] if record and self._is_of_this_run(record) else [paths.splat, paths.record]
        if continued_run is None:
            self._header = _readable_header(paths.checkpoint)
            self._snapshots = self._find_snapshots()
            self._block_files = self._block_folder.files()
            files += [*self._snapshots, paths.checkpoint, *self._block_files]
        self._files = [path for path in files if path.is_file()]
        if self._policy.overwrite and init is not None and any(is_same_file(init, path) for path in self._files):
            self._policy.overwrite = False
            self._emit(Message(f"--overwrite has no effect: {init} is an input of this run", warning=True))
        self._announce()

    def _find_snapshots(self) -> list[Path]:
        """With their records."""
        snapshots = []
        for path, record in records_in(self._paths.splat.parent):
            splat = splat_path(path)
            is_of_this_output = record.run is not None and record.run.output == self._paths.splat.name
            is_unchanged = splat.is_file() and fingerprint(splat) == record.fingerprint
            if record.kind == "snapshot" and is_of_this_output and is_unchanged:
                snapshots += [splat, record_path(splat)]
        return snapshots

    @property
    def _unfinished(self) -> Header | None:
        header = self._header
        return header if header is not None and header.has_steps_left else None

    @property
    def is_in_the_way(self) -> bool:
        return bool(self._files)

    @property
    def is_continued(self) -> bool:
        return self._continued_run is not None

    @property
    def is_replaced(self) -> bool:
        """Whether this run's files take the place of the earlier ones, with no backup."""
        return self._policy.overwrite or self.is_continued

    def _is_of_this_run(self, record: Record) -> bool:
        """Whether the record is of an earlier state of this same run."""
        is_trained = record.kind in ("result", "snapshot")
        return is_trained and record.run is not None and record.run.id == self._continued_run

    def may_replace_splat(self, record: Record) -> bool:
        return self._is_of_this_run(record) or (self._policy.overwrite and record.kind == "snapshot")

    def may_replace_checkpoint(self, path: Path) -> bool:
        return self.is_replaced and _readable_header(path) is not None

    def _announce(self) -> None:
        if not self._files:
            return
        names = first_few([path.name for path in self._files])
        if self._policy.overwrite:
            self._emit(Message(f"Files of an earlier run will be replaced: {names}"))
        else:
            folder = self._policy.backup.parent
            self._emit(Message(f"Files of an earlier run will move to {folder} when this one saves: {names}"))
        if header := self._unfinished:
            text = (
                f"{self._paths.checkpoint} is an unfinished run, at step {header.step} of {header.total_steps}. "
                f"This run does not go on with it; this does: {resume_command(self._scene, self._paths)}"
            )
            self._emit(Message(text, warning=True))

    def make_room(self, files: OutputFiles, for_result: bool) -> None:
        """Call this with each write of the run, and `has_made_room` once that has succeeded."""
        if self._block_files:
            files.add_part_folder(self._block_folder.path)
        if not self._policy.overwrite:
            files.set_aside(*self._files)
            files.back_up(self._paths.cameras)
            return
        files.remove(*self._block_files)
        if for_result:
            files.remove(*(path for path in self._snapshots if not self._policy.has_written(path)))

    def has_made_room(self, files: OutputFiles) -> None:
        if self._files and self._unfinished and files.moved_to is not None and not self._policy.overwrite:
            command = resume_command(self._scene, RunPaths(files.moved_to / self._paths.splat.name))
            self._emit(Message(f"To go on with that unfinished run: {command}"))
        self._block_files = []
        self._files = []
