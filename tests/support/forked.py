"""Running the program in a process of its own, forked from one that has imported the large libraries already.

Importing them is most of a short command's time. A `prelude` is Python that runs before the program, to bend it.
"""

import atexit
import contextlib
import multiprocessing
import os
import runpy
import signal
import subprocess
import sys
import tempfile
from multiprocessing.connection import Connection
from pathlib import Path

CAN_FORK = sys.platform == "linux"  # Windows has no fork, and macOS's libraries do not survive one
if CAN_FORK:
    _CONTEXT = multiprocessing.get_context("forkserver")
    _CONTEXT.set_forkserver_preload([__name__, "tests.support.preloaded"])


def _run_program(arguments, cwd, environment, prelude, outputs):
    """Each of `outputs` is a path, or the end of a pipe."""
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment)
    tempfile.tempdir = None  # so that TMPDIR is read again
    for stream, output in zip((sys.stdout, sys.stderr), outputs, strict=True):
        descriptor = output.fileno() if isinstance(output, Connection) else os.open(output, os.O_WRONLY | os.O_CREAT)
        os.dup2(descriptor, stream.fileno())
    for output in outputs:
        if isinstance(output, Connection):
            output.close()  # or the program's own children would hold the pipe open
    sys.stdout = os.fdopen(sys.stdout.fileno(), "w", closefd=False)  # the old one may take a pipe for a file
    sys.argv = ["splattrain", *arguments]
    try:
        exec(prelude, {})
        runpy.run_module("splattrain", run_name="__main__")
    finally:
        atexit._run_exitfuncs()  # which multiprocessing leaves out


def _fork(arguments, cwd, *others):
    process = _CONTEXT.Process(target=_run_program, args=(list(map(str, arguments)), cwd or os.getcwd(), *others))
    process.start()
    return process


def run_forked(arguments, cwd, environment, prelude, timeout):
    with tempfile.TemporaryDirectory() as folder:
        outputs = [Path(folder, name) for name in ("stdout", "stderr")]
        process = _fork(arguments, cwd, environment, prelude, outputs)
        process.join(timeout)
        if process.exitcode is None:
            process.kill()
            raise subprocess.TimeoutExpired(arguments, timeout)
        return subprocess.CompletedProcess(arguments, process.exitcode, *(path.read_text() for path in outputs))


class ForkedProcess(contextlib.AbstractContextManager):
    """As much of `subprocess.Popen` as the tests use. `stdout` has the errors too."""

    def __init__(self, arguments, cwd, environment, prelude):
        reader, writer = _CONTEXT.Pipe(duplex=False)
        with reader, writer:
            self._process = _fork(arguments, cwd, environment, prelude, [writer, writer])
            self.stdout = os.fdopen(os.dup(reader.fileno()))
        self.pid = self._process.pid

    @property
    def returncode(self):
        return self._process.exitcode

    def send_signal(self, number):
        if self.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.returncode is None:
            raise subprocess.TimeoutExpired("splattrain", timeout)
        return self.returncode

    def communicate(self):
        log = self.stdout.read()
        self.wait()
        return log, None

    def __exit__(self, *_):
        self.stdout.close()
        self.wait()
