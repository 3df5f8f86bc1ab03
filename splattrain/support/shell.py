"""Commands that are printed for the user to paste."""

import re
import shlex
import sys

_PLAIN_ON_WINDOWS = re.compile(r"[\w+:./\\\[\]-]+")


def _quoted_for_windows(word: str) -> str:
    """cmd.exe keeps single quotes, but both it and PowerShell take double ones. No path can hold one of those."""
    return word if _PLAIN_ON_WINDOWS.fullmatch(word) else f'"{word}"'


def command_line(*words: object) -> str:
    quoted = _quoted_for_windows if sys.platform == "win32" else shlex.quote
    return " ".join(quoted(str(word)) for word in words)


def install_extras(*extras: str) -> str:
    return command_line("pip", "install", f".[{','.join(extras)}]")
