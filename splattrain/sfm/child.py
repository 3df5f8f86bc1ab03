"""Runs a step of the pycolmap worker in a process of its own, and follows its log."""

import contextlib
import errno
import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from splattrain.support.errors import SplatTrainError

_WORKER = Path(__file__).with_name("worker.py")
_FAILED_WRITE = re.compile(
    r"database or disk is full|disk I/O error|No space left on device|Disk quota exceeded|File too large"
)
_LEAST_FREE_BYTES = 2**16


def _environment() -> dict[str, str]:
    """This process's variables, less the entries of PYTHONPATH that mean the working folder: "" and "."."""
    entries = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    kept = [entry for entry in entries if os.path.normpath(entry) != os.curdir]
    return os.environ | {"PYTHONPATH": os.pathsep.join(kept)}


def run_step(step: str, work: Path, follow: Callable[[str], None] = lambda _: None, **arguments: object) -> Any:
    """Give the step's result. It writes to the disk of `work`, and `follow` gets each line of its log."""
    last_line = "no output"
    failed_write = None
    result = None
    with subprocess.Popen(
        [sys.executable, str(_WORKER)],  # by its path: `python -m` would search the working folder first
        env=_environment(),
        stdin=subprocess.PIPE,  # the worker ends when it closes
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    ) as worker:
        try:
            with contextlib.suppress(BrokenPipeError):  # its log says why
                print(json.dumps([step, arguments], default=os.fspath), file=worker.stdin, flush=True)
            for line in worker.stdout or ():
                if re.match(r"@(null|\[)", line):
                    result = line.removeprefix("@")
                    continue
                last_line = line.strip() or last_line
                failed_write = failed_write or _FAILED_WRITE.search(line)
                follow(line)
            worker.wait()
        except BaseException:
            worker.kill()
            raise
    if failed_write:
        raise OSError(errno.ENOSPC, failed_write[0])
    if shutil.disk_usage(work).free < _LEAST_FREE_BYTES:  # COLMAP cuts a model short without a word
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    if result is None:
        raise SplatTrainError(
            f"pycolmap ended with status {worker.returncode}: {last_line}. If memory ran out, lower --max-size."
        )
    return json.loads(result)
