"""Writing files so that a crash or a full disk never leaves half of one."""

import contextlib
import errno
import glob
import os
import secrets
import time
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from splattrain.support.cleanup import afterwards
from splattrain.support.errors import SplatTrainError, reason

_ABANDONED_AFTER = 3600  # seconds without a write
_NAME_IN_DRAFT = 48  # characters of the file's name, so that the draft's name fits any file system
_TOKEN_DIGITS = 8
_IN_USE = (5, 32, 1224)  # Windows's errors for a file that another program has open, or mapped
_PAUSES = (0.05, 0.1, 0.2, 0.4, 0.8, 1.6)  # seconds. A virus scanner or an indexer soon lets go
_REMEDIES = {
    **dict.fromkeys([errno.ENOSPC, errno.EDQUOT, errno.EFBIG], "Free some space there"),
    **dict.fromkeys([errno.EACCES, errno.EPERM, errno.EROFS], "Get the right to write there"),
}


def cannot_write(path: Path, cause: str, remedy: str = "Move that away") -> SplatTrainError:
    return SplatTrainError(f"Cannot write {path}: {cause}. {remedy}, or choose another output.")


def _is_in_use(error: OSError) -> bool:
    return getattr(error, "winerror", None) in _IN_USE


def rename(source: Path, target: Path) -> None:
    """Replaces `target`. Windows refuses that while another program has either file open, so this tries for a while."""
    for pause in _PAUSES:
        try:
            os.replace(source, target)
            return
        except OSError as error:
            if not _is_in_use(error):
                raise
        time.sleep(pause)
    os.replace(source, target)


def is_same_file(one: Path, other: Path) -> bool:
    return os.path.exists(one) and os.path.exists(other) and os.path.samefile(one, other)


def followed(path: Path) -> Path:
    """The file that a write to `path` replaces."""
    if not path.name:
        raise cannot_write(path, "it is a folder")
    return Path(os.path.realpath(path)) if os.path.islink(path) else path


def _draft_prefix(path: Path) -> str:
    return f".{path.name[:_NAME_IN_DRAFT]}."


def drafts_of(path: Path) -> list[Path]:
    """Those that are being written, and those that killed processes left."""
    any_token = "[0-9a-f]" * _TOKEN_DIGITS
    return sorted(path.parent.glob(f"{glob.escape(_draft_prefix(path))}{any_token}.part"))


def _remove_abandoned_drafts(path: Path) -> None:
    for draft in drafts_of(path):
        with contextlib.suppress(OSError):
            if time.time() - draft.stat().st_mtime > _ABANDONED_AFTER:
                draft.unlink()


@contextlib.contextmanager
def naming_failures(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if _is_in_use(error):
            cause = "another program has it open, or it is read-only"
            raise cannot_write(path, cause, "Close that program or allow writing") from error
        remedy = _REMEDIES.get(error.errno or 0, "Check its name and its folder")
        raise cannot_write(path, reason(error), remedy) from error


@contextlib.contextmanager
def hidden_name(path: Path) -> Iterator[Path]:
    """An unused name beside `path`. Whatever still has that name at the end is removed."""
    hidden = path.with_name(f"{_draft_prefix(path)}{secrets.token_hex(_TOKEN_DIGITS // 2)}.part")
    with afterwards(hidden.unlink):
        yield hidden


def _prepare_place(path: Path) -> None:
    if path.exists() and not path.is_file():
        raise cannot_write(path, "it is a folder" if path.is_dir() else "it is not a plain file")
    path.parent.mkdir(parents=True, exist_ok=True)
    _remove_abandoned_drafts(path)


@contextlib.contextmanager
def open_draft(path: Path, draft: Path) -> Iterator[BinaryIO]:
    """The file that is to become `path`. It is on disk when the block ends. Makes missing folders."""
    with naming_failures(path):
        _prepare_place(path)
        with draft.open("x+b") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())


@contextlib.contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """A file that replaces `path` once it is whole. For a user's outputs, use `storage.overwrite` instead."""
    path = followed(path)
    with hidden_name(path) as draft:
        with open_draft(path, draft) as file:
            yield file
        with naming_failures(path):
            rename(draft, path)


def check_writable(path: Path) -> None:
    """Fail now, not after hours of work, if `path` cannot be written."""
    path = followed(path)
    with hidden_name(path) as draft, naming_failures(path):
        _prepare_place(path)
        draft.write_bytes(b"test")


@contextlib.contextmanager
def exclusive_lock(lock_path: Path, refusal: str) -> Iterator[None]:
    """Hold this lock file, and remove it afterwards. If a living process has it, raise `refusal`."""
    from filelock import FileLock, Timeout

    lock = FileLock(lock_path, timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise SplatTrainError(refusal) from None
    except (OSError, NotImplementedError):
        pass  # some network file systems have no locks, which is no reason not to work
    with afterwards(lock.release), afterwards(lock_path.unlink):
        yield
