"""Ctrl-C, Ctrl-Break, SIGTERM and a closed terminal."""

import contextlib
import os
import signal
import sys
from collections.abc import Callable
from types import FrameType
from typing import TYPE_CHECKING, NoReturn

from splattrain.support.cleanup import clean_up_now

if TYPE_CHECKING:
    from splattrain.events import Requests

_SIGNALLED = 128  # a shell adds the signal's number to this


def _handle(handler: Callable[[int, FrameType | None], None]) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, handler)
    if hasattr(signal, "SIGBREAK"):  # Ctrl-Break on Windows
        signal.signal(signal.SIGBREAK, handler)
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # not under nohup
        signal.signal(signal.SIGHUP, handler)


def exit_on_signals() -> None:
    """Unwind and exit. As a container's first process, we would otherwise ignore SIGTERM."""
    _handle(lambda number, _frame: sys.exit(_SIGNALLED + number))


def _exit_at_once(number: int) -> NoReturn:
    """Without unwinding, which a compiler that is at work would hold up."""
    clean_up_now()
    os._exit(_SIGNALLED + number)


class StopOnSignal:
    """The first signal asks training to save and stop. A second exits at once, as does one before the first step.

    In a group all must stop together, and a second signal is torchrun passing on the first, or ending the job.
    """

    def __init__(self, requests: "Requests", in_group: bool, before_first_step: Callable[[], None]) -> None:
        self.exit_code = 0
        self._requests = requests
        self._in_group = in_group
        self._before_first_step = before_first_step
        _handle(self._receive)

    def _receive(self, number: int, _frame: FrameType | None) -> None:
        if not self._in_group and self.exit_code:
            _exit_at_once(number)
        if not self._in_group and not self._requests.has_work_to_save:
            with contextlib.suppress(RuntimeError):  # the signal came in the middle of another print
                self._before_first_step()
            _exit_at_once(number)
        self.exit_code = self.exit_code or _SIGNALLED + number
        self._requests.stop = True
