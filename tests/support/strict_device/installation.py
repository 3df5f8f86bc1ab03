"""Puts the parts of the pretend device in place, and takes them away again."""

import contextlib
import functools
import threading
from collections import defaultdict
from unittest import mock

from splattrain.backends import flag, selfcheck
from splattrain.backends.gpu import devices, timing
from splattrain.training.loop import Loop
from tests.support import ptx, standins
from tests.support.strict_device import cuda, libraries
from tests.support.strict_device.device import Device
from tests.support.strict_device.ledger import BrokenRule
from tests.support.strict_device.modes import Functions, Operators

# For `splattrain doctor`, whose own scene would take hours.
_TIMED_SCENE = selfcheck.SyntheticScene(count=100, width=48, height=32, pixels=4, opacity=0.3)


@contextlib.contextmanager
def _modes_in_every_thread(device):
    """torch keeps its modes for each thread."""
    plain_run = threading.Thread.run

    def run(thread):
        with Functions(device), Operators(device):
            plain_run(thread)

    with mock.patch.object(threading.Thread, "run", run), Functions(device), Operators(device):
        yield


def _counting_steps(ledger):
    plain_step = Loop.train_step

    def train_step(loop):
        with ledger.counting_a_step():
            plain_step(loop)

    return mock.patch.object(Loop, "train_step", train_step)


@contextlib.contextmanager
def installed():
    """Gives the ledger.

    The machine is one where gsplat's kernels would first have to be compiled. So a command takes Triton's path unless
    its flags ask for gsplat or Apex.
    """
    device = Device()
    with contextlib.ExitStack() as stack:
        stack.enter_context(ptx.running())
        stack.enter_context(standins.installed())
        stack.enter_context(standins.apex())
        for patch in [
            *libraries.patches(device),
            *cuda.patches(device),
            mock.patch.object(devices, "why_gsplat_is_not_ready", return_value="gsplat is only a stand-in"),
            mock.patch.multiple(timing, TIMED_SCENE=_TIMED_SCENE, WARM_UP_STEPS=1, TIMED_STEPS=1),
            # What the product keeps for a device must not outlive this one.
            mock.patch.multiple(flag, _free_landings=defaultdict(list), _ring_of=functools.cache(flag._UploadRing)),
            _counting_steps(device.ledger),
            _modes_in_every_thread(device),
        ]:
            stack.enter_context(patch)
        try:
            yield device.ledger
        finally:
            if device.ledger.broken_rules:
                raise BrokenRule("\n".join(dict.fromkeys(device.ledger.broken_rules)))
