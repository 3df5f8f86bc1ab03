"""Starting the package's helper programs, so that they import nothing from the working folder."""

import os
import sys
from pathlib import Path


def child_command(script: Path, *arguments: object) -> list[str]:
    """Runs a script by its path: `python -c` and `python -m` would search the working folder first.

    The script must import nothing of splattrain, since the child may find another copy, or none.
    """
    return [sys.executable, str(script), *map(str, arguments)]


def child_environment() -> dict[str, str]:
    """This process's variables, less the entries of PYTHONPATH that mean the working folder: "" and "."."""
    entries = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    kept = [entry for entry in entries if os.path.normpath(entry) != os.curdir]
    return os.environ | {"PYTHONPATH": os.pathsep.join(kept)}
