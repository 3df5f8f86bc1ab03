"""Runs splattrain's commands in this process, where the pretend device is."""

import signal
import sys
from unittest import mock

from splattrain.backends import selfcheck
from splattrain.cli.program import run_program
from splattrain.training.loop import Loop

# The commands handle these for the rest of the process.
_HANDLED_SIGNALS = [each for each in signal.Signals if each.name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK")]


def run_command(*words):
    """Gives its exit status."""
    handlers = {number: signal.getsignal(number) for number in _HANDLED_SIGNALS}
    try:
        with mock.patch.object(sys, "argv", ["splattrain", *map(str, words)]):
            run_program()
    except SystemExit as end:
        return end.code or 0
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
    return 0


def ctrl_c_in_step(number):
    """The process gets the signal of Ctrl-C while it takes that step. It must be the second step or a later one."""
    plain_step = Loop.train_step

    def train_step(loop):
        if loop.step + 1 == number:
            signal.raise_signal(signal.SIGINT)
        plain_step(loop)

    return mock.patch.object(Loop, "train_step", train_step)


def short_self_check():
    """Only one view's image and gradients are compared. The whole check takes ten times as long here."""
    return mock.patch.object(
        selfcheck, "measure_training", lambda backend, options: selfcheck.measure(backend, in_halves=options.in_halves)
    )
