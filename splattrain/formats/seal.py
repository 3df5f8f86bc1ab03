"""A mark by which splattrain knows its own pictures, videos and pages, as long as nothing has changed them.

A writer puts `BLANK_SEAL` into the file's metadata. `fill_seal` then replaces its zeros by a digest of the file.
"""

import hashlib
import mmap
import zlib
from pathlib import Path
from typing import BinaryIO

_PREFIX = b"splattrain sha256:"
_DIGITS = 16
BLANK_SEAL = _PREFIX.decode() + "0" * _DIGITS
PNG_KEYWORD = "Software"
_PNG_CHUNK_START = f"tEXt{PNG_KEYWORD}\0".encode()
_CHECKSUM_BYTES = 4  # in a PNG, the checksum of the seal's chunk follows the seal, and changes with it


def _is_in_png_chunk(content: mmap.mmap, start: int) -> bool:
    before_digits = _PNG_CHUNK_START + _PREFIX
    return content[start - len(before_digits) : start] == before_digits


def _digest(content: mmap.mmap, start: int) -> bytes:
    """Of all but the seal's digits, which begin at `start`, and a PNG's checksum after them."""
    end = start + _DIGITS + (_CHECKSUM_BYTES if _is_in_png_chunk(content, start) else 0)
    with memoryview(content) as view:
        digest = hashlib.sha256(view[:start])
        digest.update(view[end:])
    return digest.hexdigest()[:_DIGITS].encode()


def fill_seal(file: BinaryIO) -> None:
    """`file` is whole, and open for both reading and writing."""
    file.flush()
    with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        position = content.find(BLANK_SEAL.encode(), 0)
        if position < 0:
            return
        start = position + len(_PREFIX)
        patch = _digest(content, start)
        if _is_in_png_chunk(content, start):
            patch += zlib.crc32(_PNG_CHUNK_START + _PREFIX + patch).to_bytes(_CHECKSUM_BYTES, "big")
    file.seek(start)
    file.write(patch)


def is_sealed(path: Path) -> bool:
    """Whether splattrain wrote this file, exactly as it is now."""
    if not path.is_file():
        return False
    try:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            position = content.find(_PREFIX)
            start = position + len(_PREFIX)
            return position >= 0 and content[start : start + _DIGITS] == _digest(content, start)
    except (OSError, ValueError):  # it is unreadable, or empty
        return False
