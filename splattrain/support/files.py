"""Writing files so that a crash or a full disk never leaves half of one."""

import contextlib
import glob
import os
import secrets
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

from splattrain.support.errors import SplatTrainError, reason

_ABANDONED_AFTER = 3600  # seconds without a write
_NAME_IN_DRAFT = 48  # characters of the file's name, so that the draft's name fits any file system
_TOKEN_DIGITS = 8
_drafts: set[Path] = set()


def _cannot_write(path: Path, cause: str) -> SplatTrainError:
    return SplatTrainError(f"Cannot write {path}: {cause}. Free some space there, or choose another output with -o.")


def _draft_prefix(path: Path) -> str:
    return f".{path.name[:_NAME_IN_DRAFT]}."


def _sweep(path: Path) -> None:
    """Remove the drafts that killed processes left of this file."""
    any_token = "[0-9a-f]" * _TOKEN_DIGITS
    for draft in path.parent.glob(f"{glob.escape(_draft_prefix(path))}{any_token}.part"):
        with contextlib.suppress(OSError):
            if time.time() - draft.stat().st_mtime > _ABANDONED_AFTER:
                draft.unlink()


@contextlib.contextmanager
def _draft(path: Path) -> Iterator[Path]:
    draft = path.with_name(f"{_draft_prefix(path)}{secrets.token_hex(_TOKEN_DIGITS // 2)}.part")
    _drafts.add(draft)
    try:
        if path.exists() and not path.is_file():
            raise _cannot_write(path, "it is a folder" if path.is_dir() else "it is not a plain file")
        path.parent.mkdir(parents=True, exist_ok=True)
        _sweep(path)
        yield draft
    except OSError as error:
        raise _cannot_write(path, reason(error)) from error
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()
        _drafts.discard(draft)


def discard_drafts() -> None:
    """Remove the locks and the files that are being written, before an exit that does not unwind."""
    for draft in list(_drafts):
        with contextlib.suppress(OSError):
            draft.unlink()


def followed(path: Path) -> Path:
    """The file that a write to `path` replaces."""
    if not path.name:
        raise _cannot_write(path, "it is a folder")
    return Path(os.path.realpath(path)) if os.path.islink(path) else path


@contextlib.contextmanager
def atomic_write(path: Path, make_room: Callable[[], None] = lambda: None) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is whole and on disk. Makes missing folders.

    `make_room` is called just before that, so a write that fails disturbs nothing.
    """
    path = followed(path)
    with _draft(path) as draft:
        with draft.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        make_room()
        draft.replace(path)


def check_writable(path: Path) -> None:
    """Fail now, not after hours of work, if `path` cannot be written."""
    with _draft(followed(path)) as draft:
        draft.write_bytes(b"test")


@contextlib.contextmanager
def exclusive_use(path: Path, refusal: str) -> Iterator[None]:
    """Hold a hidden lock beside `path`. If a living process has it, raise `refusal`."""
    from filelock import FileLock, Timeout

    lock_path = path.with_name(f".{path.name}.lock")
    lock = FileLock(lock_path, timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise SplatTrainError(refusal) from None
    except (OSError, NotImplementedError):
        pass  # some network file systems have no locks, which is no reason not to train
    _drafts.add(lock_path)
    try:
        yield
    finally:
        with contextlib.suppress(OSError):
            lock_path.unlink()
        _drafts.discard(lock_path)
        lock.release()
