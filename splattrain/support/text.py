"""Text files in whatever encoding an editor or shell left them, and users' text made safe to print."""

import io
import json
from pathlib import Path
from typing import TextIO

_EXCERPT_LENGTH = 60
_NAMES_LISTED = 3


def open_text(path: Path) -> TextIO:
    """UTF-8, UTF-16 or UTF-32, with any line ending. Bytes that are not UTF-8 are kept, as in file names."""
    file = path.open("rb")
    return io.TextIOWrapper(file, json.detect_encoding(file.peek()), errors="surrogateescape")


def printable(text: str) -> str:
    """One line that a terminal shows as it is: control characters and stray bytes are escaped."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def excerpt(value: object) -> str:
    text = repr(value)
    if len(text) <= _EXCERPT_LENGTH:
        return text
    return text[: _EXCERPT_LENGTH - len("...")] + "..."


def first_few(names: list[str]) -> str:
    text = ", ".join(names[:_NAMES_LISTED])
    if len(names) > _NAMES_LISTED:
        text += f" and {len(names) - _NAMES_LISTED} more"
    return text


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"
