"""The hidden folder inside the output where a scene is built, and the lock that keeps a second run out."""

import contextlib
import errno
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from splattrain.support.errors import SplatTrainError, reason
from splattrain.support.files import exclusive_lock
from splattrain.support.text import first_few

_LOCK_NAME = ".preparing.lock"
_WORK_PREFIX = ".preparing-"
_WORK_NAME = re.compile(re.escape(_WORK_PREFIX) + r"[a-z0-9_]{8}")  # as tempfile names it
_NO_SPACE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def _leftovers(output: Path) -> list[Path]:
    """The work folders of other runs, which always leave their lock file too. Anything else there is refused."""
    if not os.path.lexists(output):
        return []
    remedy = "Remove it, or choose another with -o."
    if not output.is_dir():
        raise SplatTrainError(f"{output} already exists and is not a folder. {remedy}")
    entries = sorted(entry for entry in output.iterdir() if entry.name != _LOCK_NAME)
    leftovers = []
    if (output / _LOCK_NAME).exists():
        leftovers = [entry for entry in entries if _WORK_NAME.fullmatch(entry.name)]
    if others := [entry.name for entry in entries if entry not in leftovers]:
        raise SplatTrainError(
            f"{output} already exists and is not an empty folder: it holds {first_few(others)}. {remedy}"
        )
    return leftovers


@contextlib.contextmanager
def workspace(output: Path) -> Iterator[Path]:
    """An empty folder inside `output`, removed afterwards. What a killed run left there is removed first."""
    _leftovers(output)  # so that not even the lock is written among a user's files
    is_new = not output.exists()
    try:
        output.mkdir(parents=True, exist_ok=True)
        refusal = f"Another splattrain prepare is writing to {output}. Wait for it, or choose another folder with -o."
        with exclusive_lock(output / _LOCK_NAME, refusal):
            for leftover in _leftovers(output):
                shutil.rmtree(leftover)
            with tempfile.TemporaryDirectory(prefix=_WORK_PREFIX, dir=output) as folder:
                yield Path(folder).absolute()
    except OSError as error:
        if error.errno not in _NO_SPACE:
            raise
        raise SplatTrainError(
            f"Cannot write {output}: {reason(error)}. Free some space there, or choose another folder with -o."
        ) from error
    finally:
        if is_new:
            with contextlib.suppress(OSError):
                output.rmdir()  # only if it is empty
