"""What the device was asked to do, and which of its rules were broken."""

import contextlib
import enum
import inspect
import threading
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import splattrain
from tests.support.strict_device.memory import MemoryCount

_PACKAGE = Path(splattrain.__file__).parent


class BrokenRule(AssertionError):
    """Lists every rule that was broken, whether or not the product caught the error."""


class WaitKind(enum.Enum):
    QUEUE = "for all that is queued"  # the device then has nothing to do until the host goes on
    THIS_STEP = "for an event of this step"
    EARLIER_STEP = "for an event of an earlier step"  # the device stays busy


class Wait(NamedTuple):
    kind: WaitKind
    cause: str
    place: str


@dataclass
class Tally:
    launches: Counter[str] = field(default_factory=Counter)  # kernels, operators and copies, by name
    waits: list[Wait] = field(default_factory=list)
    pinned_allocations: int = 0


def _place_in_the_product():
    frame = inspect.currentframe()
    while frame is not None:
        if frame.f_code.co_filename.startswith(f"{_PACKAGE}/"):
            return f"{Path(frame.f_code.co_filename).relative_to(_PACKAGE.parent)}:{frame.f_lineno}"
        frame = frame.f_back
    return "outside splattrain"


class Ledger:
    def __init__(self):
        self.broken_rules = []
        self.steps = []  # a tally for each training step
        self.outside_steps = Tally()
        self.memory = MemoryCount()
        self._thread = threading.local()

    @property
    def tally(self):
        """The one that this thread now adds to."""
        return getattr(self._thread, "step", self.outside_steps)

    @contextlib.contextmanager
    def counting_a_step(self):
        self._thread.step = Tally()
        self.steps.append(self._thread.step)
        try:
            yield
        finally:
            del self._thread.step

    def note_launch(self, name):
        self.tally.launches[name] += 1

    def note_wait(self, kind, cause):
        self.tally.waits.append(Wait(kind, cause, _place_in_the_product()))

    def break_rule(self, text, error_type=RuntimeError):
        self.broken_rules.append(f"{_place_in_the_product()}: {text}")
        raise error_type(text)
