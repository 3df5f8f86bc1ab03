"""Ctrl-C, SIGTERM and a closed terminal."""

import os
import signal
import sys
from collections.abc import Callable
from types import FrameType

from splattrain.events import Control
from splattrain.files import discard_drafts


def _handle(handler: Callable[[int, FrameType | None], None]) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, handler)
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # not under nohup
        signal.signal(signal.SIGHUP, handler)


def exit_on_signals() -> None:
    """Unwind and exit with 128 + the signal. As a container's first process, we would otherwise ignore SIGTERM."""
    _handle(lambda number, _frame: sys.exit(128 + number))


class StopOnSignal:
    """The first signal asks training to save and stop; a second exits at once.

    In a team a second is ignored: it is torchrun passing on the first, or ending the job.
    """

    def __init__(self, control: Control, in_team: bool) -> None:
        self.exit_code, self._control, self._in_team = 0, control, in_team
        _handle(self._receive)

    def _receive(self, number: int, _frame: FrameType | None) -> None:
        if self.exit_code and not self._in_team:
            discard_drafts()
            os._exit(128 + number)
        self.exit_code = self.exit_code or 128 + number
        self._control.stop()
