"""Running the program in a process of its own, forked from one that has imported the large libraries already.

Importing them is most of a short command's time.
"""

import atexit
import multiprocessing
import os
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path

CAN_FORK = sys.platform == "linux"  # Windows has no fork, and macOS's libraries do not survive one
if CAN_FORK:
    _CONTEXT = multiprocessing.get_context("forkserver")
    _CONTEXT.set_forkserver_preload(["tests.support.preloaded", __name__])


def _run_program(arguments, cwd, environment, outputs):
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment)
    tempfile.tempdir = None  # so that TMPDIR is read again
    for stream, path in zip((sys.stdout, sys.stderr), outputs, strict=True):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT), stream.fileno())
    sys.argv = ["splattrain", *arguments]
    try:
        runpy.run_module("splattrain", run_name="__main__")
    finally:
        atexit._run_exitfuncs()  # which multiprocessing leaves out


def run_forked(arguments, cwd, environment, timeout):
    with tempfile.TemporaryDirectory() as folder:
        outputs = [Path(folder, name) for name in ("stdout", "stderr")]
        process = _CONTEXT.Process(target=_run_program, args=(arguments, cwd or os.getcwd(), environment, outputs))
        process.start()
        process.join(timeout)
        if process.exitcode is None:
            process.kill()
            raise subprocess.TimeoutExpired(arguments, timeout)
        return subprocess.CompletedProcess(arguments, process.exitcode, *(path.read_text() for path in outputs))
