"""What `torch.cuda` answers about the pretend card, with its streams and events."""

import contextlib
import functools
import os
import types
from unittest import mock

import torch

from tests.support.ptx.driver import COMPUTE_CAPABILITY
from tests.support.strict_device.ledger import WaitKind

_MEMORY = 80 * 2**30  # bytes
_STEPS_BEHIND = 2  # the device is so far behind the host, unless the host waits
_CARD = types.SimpleNamespace(
    name="Strict stand-in", major=COMPUTE_CAPABILITY // 10, minor=COMPUTE_CAPABILITY % 10, total_memory=_MEMORY
)


class _Event:
    def __init__(self, device):
        self._device = device
        self._downloads = []
        self._recorded_in = None
        self._steps_before = 0

    def record(self, _stream=None):
        self._downloads = list(self._device.downloads)
        self._recorded_in = self._device.ledger.tally
        self._steps_before = len(self._device.ledger.steps)

    def query(self):
        if len(self._device.ledger.steps) >= self._steps_before + _STEPS_BEHIND:
            self._device.land(self._downloads)
        return not any(each in self._device.downloads for each in self._downloads)

    def synchronize(self):
        is_recent = self._recorded_in is self._device.ledger.tally
        self._device.wait_for(self._downloads, WaitKind.THIS_STEP if is_recent else WaitKind.EARLIER_STEP, "an event")


class _Stream:
    """Work runs as it is queued, so all streams are one."""

    def __init__(self, _device=None):
        pass

    def wait_stream(self, _other):
        pass


def patches(device):
    return [
        mock.patch.multiple(
            torch.cuda,
            is_available=lambda: True,
            device_count=lambda: int(os.environ.get("LOCAL_WORLD_SIZE", "1")),
            get_device_properties=lambda _device: _CARD,
            set_device=lambda _device: None,
            mem_get_info=lambda _device=None: (_MEMORY, _MEMORY),
            empty_cache=lambda: None,
            synchronize=lambda _device=None: device.wait_for_queue("synchronize"),
            is_current_stream_capturing=lambda: False,
            current_stream=_Stream,
            stream=contextlib.nullcontext,
            Stream=_Stream,
            Event=functools.partial(_Event, device),
        ),
        mock.patch.multiple(torch.version, cuda="13.0", hip=None),
        mock.patch.object(torch.Tensor, "record_stream", lambda _tensor, _stream: None),
    ]
