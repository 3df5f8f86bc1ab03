"""Running a command in this process, which is many times as quick. Not for a run that trains: it takes the signals."""

import contextlib
import io
import os

import pytest

from splattrain import SplatTrainError
from splattrain.cli.program import app


def succeed(*arguments, cwd=os.curdir):
    """Gives what the command printed, with its warnings."""
    log = io.StringIO()
    with pytest.MonkeyPatch.context() as patch, contextlib.redirect_stdout(log), contextlib.redirect_stderr(log):
        patch.chdir(cwd)
        app([str(each) for each in arguments], prog_name="splattrain", standalone_mode=False)
    return log.getvalue()


def fail(*arguments, says, cwd=os.curdir):
    with pytest.raises(SplatTrainError) as caught:
        succeed(*arguments, cwd=cwd)
    assert all(word in str(caught.value) for word in says), caught.value
