"""Changes to several files that are made together or not at all."""

import contextlib
import errno
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import BinaryIO

from splattrain.support.cleanup import afterwards
from splattrain.support.files import followed, hidden_name, naming_failures, open_draft, rename


def _move_file(source: Path, target: Path) -> None:
    """Only between disks is it copied. `shutil.move` would also copy a file that is in use, and leave it twice."""
    try:
        rename(source, target)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        shutil.move(source, target)


class Transaction(contextlib.ExitStack):
    """New files wait under hidden names until `commit`. If that fails or is interrupted, it is undone."""

    def __init__(self) -> None:
        super().__init__()
        self.drafts: dict[Path, Path] = {}  # by the path that each is to have
        self._undo_steps: list[Callable[[], object]] = []

    @contextlib.contextmanager
    def create(self, path: Path) -> Iterator[BinaryIO]:
        target = followed(path)
        self.drafts[path] = self.enter_context(hidden_name(target))
        with open_draft(target, self.drafts[path]) as file:
            yield file

    def commit(self, moves: Mapping[Path, Path], removals: Iterable[Path]) -> None:
        """Move and remove those files, and then give each draft its name, in the order of their creation."""
        *others, last = self.drafts
        hidden_until_removed = {path: self.enter_context(hidden_name(path)) for path in removals}
        moves = {**moves, **hidden_until_removed}
        spare_names = {path: self.enter_context(hidden_name(followed(path))) for path in others}
        with afterwards(lambda: self._undo() if self.drafts[last].exists() else None):
            for source, target in moves.items():
                self._move(source, target)
            for path in others:
                self._replace(path, spare_names[path])
            with naming_failures(last):
                rename(self.drafts[last], followed(last))

    def _move(self, source: Path, target: Path) -> None:
        self._undo_steps.append(lambda: None if source.exists() else _move_file(target, source))
        with naming_failures(source):
            _move_file(source, target)

    def _replace(self, path: Path, spare_name: Path) -> None:
        target = followed(path)
        if target.exists():
            self._undo_steps.append(lambda: rename(spare_name, target))
            self._keep_under(spare_name, target)
        else:
            self._undo_steps.append(target.unlink)
        with naming_failures(path):
            rename(self.drafts[path], target)

    @staticmethod
    def _keep_under(spare_name: Path, path: Path) -> None:
        """With a hard link, `path` is whole at every moment. FAT and some network file systems have none."""
        with naming_failures(path):
            try:
                os.link(path, spare_name)
            except OSError:
                rename(path, spare_name)

    def _undo(self) -> None:
        while self._undo_steps:
            with contextlib.suppress(OSError):
                self._undo_steps.pop()()
