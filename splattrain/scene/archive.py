"""A scene in a zip file, unpacked into a temporary folder that lasts as long as the process."""

import contextlib
import os
import shutil
import tempfile
import time
import zipfile
import zlib
from functools import cache
from lzma import LZMAError
from pathlib import Path

from splattrain.support import limits
from splattrain.support.cleanup import at_exit
from splattrain.support.errors import SplatTrainError, reason
from splattrain.support.system import size_text

_ENDINGS = (".zip", ".r3d")
_UTF8_NAME_FLAG = 0x800
_MOST_EXPANSION = 200  # photos hardly shrink, and text about tenfold
_SMALL_BYTES = 2**28  # so little may expand by any factor
_FILES_PER_PHOTO = 4  # with its pose, depth and mask


def is_archive(path: Path) -> bool:
    return path.suffix.lower() in _ENDINGS and path.is_file()


def _name_on_disk(member: zipfile.ZipInfo) -> str:
    """macOS and Linux store UTF-8 without saying so. Any other name is left as the zip standard reads it."""
    name = member.filename
    if not member.flag_bits & _UTF8_NAME_FLAG:
        with contextlib.suppress(UnicodeError):
            name = name.encode("cp437").decode()
    return name.replace("\\", "/")  # as some Windows tools store it


def _check_room(path: Path, members: list[zipfile.ZipInfo], folder: Path) -> None:
    size = sum(member.file_size for member in members)
    is_inflated = size > max(_SMALL_BYTES, _MOST_EXPANSION * path.stat().st_size)
    if is_inflated or len(members) > _FILES_PER_PHOTO * limits.IMAGES:
        raise SplatTrainError(
            f"{path} expands to {len(members)} files of {size_text(size)}, far past what a scene would. "
            "If you trust it, unpack it yourself."
        )
    if size > shutil.disk_usage(folder).free:
        raise SplatTrainError(
            f"{path} expands to {size_text(size)}, more than is free in {folder.parent}. "
            "Unpack it yourself, or set TMPDIR to a larger disk."
        )


@cache
def _unpack(path: Path, modified_ns: int) -> Path:
    temporary = Path(tempfile.mkdtemp(prefix="splattrain-"))
    at_exit(lambda: shutil.rmtree(temporary, ignore_errors=True))
    folder = temporary / path.name  # `prepare` names a source's photos after its folder
    try:
        folder.mkdir()
        with zipfile.ZipFile(path) as archive:
            members = [member for member in archive.infolist() if not member.filename.startswith("__MACOSX")]
            _check_room(path, members, temporary)
            for member in members:
                member.filename = _name_on_disk(member)
                unpacked_path = archive.extract(member, folder)  # which writes no links, and nothing outside the folder
                modified = time.mktime((*member.date_time, 0, 0, -1))  # it tells the newest of several runs
                os.utime(unpacked_path, (modified, modified))
    except (OSError, EOFError, ValueError, RuntimeError, zipfile.BadZipFile, zlib.error, LZMAError) as error:
        raise SplatTrainError(
            f"Cannot unpack {path}: {reason(error)}. Copy it afresh, or unpack it yourself and give its folder."
        ) from error
    return folder


def unpacked(path: Path) -> Path:
    return _unpack(path.absolute(), path.stat().st_mtime_ns)
