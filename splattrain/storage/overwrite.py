"""The one rule for a file that is in the way of an output.

One of the command's own inputs is refused. A file that is known to be splattrain's own earlier output, unchanged, is
replaced. Anything else moves to `earlier-runs`.
"""

import contextlib
import filecmp
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import BinaryIO

from splattrain.storage.backup import BackupFolder
from splattrain.support.cleanup import afterwards
from splattrain.support.errors import SplatTrainError
from splattrain.support.files import check_writable, followed, naming_failures
from splattrain.support.text import first_few
from splattrain.support.transaction import Transaction

IsReplaceable = Callable[[Path], bool]  # asked of a file that is in the way, just before the new one takes its name


def _identity(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino


def _state(path: Path) -> tuple[int, int, int]:
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns


class OverwritePolicy:
    """That of one command. `output` is the file that the user named, and it gives the backup folder its name.

    With `overwrite`, that one file is replaced whatever it is. With `only_new`, any file in the way is refused.
    `say` is told of each file that is moved or removed.
    """

    def __init__(
        self,
        output: Path,
        say: Callable[[str], None],
        *,
        inputs: Iterable[Path] = (),
        overwrite: bool = False,
        only_new: bool = False,
    ) -> None:
        self.output = output
        self.say = say
        self.overwrite = overwrite
        self.backup = BackupFolder(output.parent, output.stem.removesuffix(".compressed"))
        self._inputs = inputs
        self._only_new = only_new
        self._written: dict[Path, tuple[int, int, int]] = {}

    @cached_property
    def _input_identities(self) -> set[tuple[int, int]]:
        return {_identity(path) for path in self._inputs if os.path.exists(path)}

    def is_input(self, path: Path) -> bool:
        return os.path.exists(path) and _identity(path) in self._input_identities

    def check_is_new(self, path: Path) -> None:
        if self._only_new and os.path.lexists(path):
            raise SplatTrainError(f"{path.name} exists, and the viewer replaces nothing. Give another name.")

    def check_allowed(self, path: Path) -> None:
        self.check_is_new(path)
        if self.is_input(path):
            raise SplatTrainError(f"{path} is an input of this command. Give another name for the output.")

    def check(self, path: Path) -> None:
        """Fail now, not after the work, if `path` may not or cannot be written."""
        self.check_allowed(path)
        check_writable(path)

    def has_written(self, path: Path) -> bool:
        """Whether this very command wrote the file, and nothing has changed it since."""
        return path.is_file() and self._written.get(path) == _state(path)

    @contextlib.contextmanager
    def writing(self) -> Iterator["OutputFiles"]:
        """The files that are created in the block take their places together when it ends, or none does."""
        with Transaction() as transaction:
            files = OutputFiles(self, transaction)
            yield files
            files.commit()
        self._written |= {path: _state(path) for path in files.written}


class OutputFiles:
    """Files that belong together, such as a splat and its record."""

    def __init__(self, policy: OverwritePolicy, transaction: Transaction) -> None:
        self.policy = policy
        self.moved_to: Path | None = None  # after the commit: the folder that files were set aside in
        self._transaction = transaction
        self._is_replaceable: dict[Path, IsReplaceable] = {}
        self._to_set_aside: list[Path] = []
        self._to_back_up: list[Path] = []
        self._to_remove: list[Path] = []
        self._to_rename: dict[Path, Path] = {}
        self._part_folders: set[Path] = set()

    @property
    def written(self) -> list[Path]:
        return list(self._transaction.drafts)

    def create(self, path: Path, is_replaceable: IsReplaceable) -> contextlib.AbstractContextManager[BinaryIO]:
        self._check_allowed(path)
        self._is_replaceable[path] = is_replaceable
        return self._transaction.create(path)

    def _check_allowed(self, path: Path) -> None:
        if path not in self._to_rename:
            self.policy.check_allowed(path)

    def add_part_folder(self, folder: Path) -> None:
        """One below the output's own that holds a part of the output. Add it before its files are created.

        Its files keep it when they are set aside, and it is removed if it ends up empty.
        """
        self._part_folders.add(folder)
        self._transaction.enter_context(afterwards(folder.rmdir))

    def _name_in_backup(self, path: Path) -> Path:
        return path.relative_to(self.policy.output.parent if path.parent in self._part_folders else path.parent)

    def draft_of(self, path: Path) -> Path:
        """Where a created file lies until the commit."""
        return self._transaction.drafts[path]

    def set_aside(self, *paths: Path) -> None:
        """Move those of them that exist to the backup folder."""
        self._to_set_aside += paths

    def back_up(self, path: Path) -> None:
        """If anything is set aside, put a copy of this file with it."""
        self._to_back_up.append(path)

    def remove(self, *paths: Path) -> None:
        """For stale files of splattrain's own."""
        self._to_remove += paths

    def rename(self, path: Path, new_path: Path) -> None:
        self.policy.check_is_new(path)
        self._to_rename[path] = new_path

    def will_replace(self, path: Path) -> bool:
        """Whether the file that is at a created path now may be destroyed."""
        policy = self.policy
        if path in self._to_set_aside:
            return False
        return (
            policy.has_written(path)
            or (policy.overwrite and path == policy.output)
            or self._is_replaceable[path](path)
            or filecmp.cmp(path, self.draft_of(path), shallow=False)
        )

    def _that_may_go(self, paths: list[Path]) -> list[Path]:
        return [
            path
            for path in dict.fromkeys(paths)
            if path.is_file() and path not in self._to_rename and not self.policy.is_input(path)
        ]

    def _moves_to_backup(self, paths: list[Path]) -> dict[Path, Path]:
        """Of a link it is the target that moves, as that is what a write replaces."""
        if not paths:
            return {}
        copied = [path for path in self._to_back_up if path.is_file() and path not in paths]
        names = {path: self._name_in_backup(path) for path in (*paths, *copied)}
        with naming_failures(self.policy.backup.parent):
            folder = self.policy.backup.with_room_for(names)
            for name in names.values():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
            for path in copied:
                shutil.copyfile(path, folder / names[path])
        self.moved_to = folder
        return {followed(path): folder / names[path] for path in paths}

    def commit(self) -> None:
        for path in self.written:
            self._check_allowed(path)
        in_the_way = [path for path in self._that_may_go(self.written) if not self.will_replace(path)]
        set_aside = self._that_may_go([*self._to_set_aside, *in_the_way])
        still_needed = {*set_aside, *self.written}
        stale = [path for path in self._that_may_go(self._to_remove) if path not in still_needed]
        self._transaction.commit(self._to_rename | self._moves_to_backup(set_aside), stale)
        self._report(set_aside, stale)

    def _names_for_user(self, paths: list[Path]) -> str:
        """Those in the folder of a part go by its name, after the others."""
        names = [path.name for path in paths if path.parent not in self._part_folders]
        folders = dict.fromkeys(path.parent.name for path in paths if path.parent in self._part_folders)
        return first_few([*names, *folders])

    def _report(self, set_aside: list[Path], stale: list[Path]) -> None:
        for path, new_path in self._to_rename.items():
            self.policy.say(f"Renamed {path} to {new_path.name}")
        if set_aside:
            self.policy.say(f"Moved the earlier {self._names_for_user(set_aside)} to {self.moved_to}")
        for path in stale:
            if path.parent not in self._part_folders:
                self.policy.say(f"Removed the stale {path}")
        if in_folders := [path for path in stale if path.parent in self._part_folders]:
            self.policy.say(f"Removed the stale {self._names_for_user(in_folders)} from {self.policy.output.parent}")
