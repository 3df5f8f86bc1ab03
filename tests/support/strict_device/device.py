"""The device's queue: kernels, copies between the host and the device, and the host's waits for them."""

import contextlib
import threading
from dataclasses import dataclass

import torch

from tests.support.strict_device.ledger import Ledger, WaitKind
from tests.support.strict_device.placement import Memory, fill_with_junk, is_on_device, memory_of, placed, tensors_in


@contextlib.contextmanager
def _without_rules():
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        yield


@dataclass(eq=False)
class Download:
    """A non-blocking copy to the host."""

    target: torch.Tensor
    values: torch.Tensor


class _Thread(threading.local):
    is_in_kernel = False
    is_in_device_operator = False


class Device:
    def __init__(self):
        self.ledger = Ledger()
        self.thread = _Thread()
        self.downloads = []  # that have not arrived

    @contextlib.contextmanager
    def _thread_flag(self, name, value):
        before = getattr(self.thread, name)
        setattr(self.thread, name, value)
        try:
            yield
        finally:
            setattr(self.thread, name, before)

    def operating(self, on_device):
        """Around a call of torch, to tell the operators that it dispatches where they run."""
        return self._thread_flag("is_in_device_operator", on_device)

    def wait_for_queue(self, cause):
        self.wait_for(self.downloads, WaitKind.QUEUE, cause)

    def wait_for(self, downloads, kind, cause):
        self.ledger.note_wait(kind, cause)
        self.land(downloads)

    def land(self, downloads):
        arriving = [each for each in self.downloads if each in downloads]
        self.downloads = [each for each in self.downloads if each not in arriving]
        with _without_rules():
            for download in arriving:
                download.target.copy_(download.values)

    def note_copy(self, target, source, non_blocking):
        """The values have been copied. If they cannot have arrived yet, this takes them away again."""
        if is_on_device(target) == is_on_device(source):
            return
        direction = "upload" if is_on_device(target) else "download"
        self.ledger.note_launch(direction)
        if not non_blocking:
            self.wait_for_queue(f"a blocking {direction}")
        elif memory_of(target) is Memory.HOST:
            self.wait_for_queue("a download to memory that is not pinned")
        elif memory_of(target) is Memory.PINNED:
            self.downloads.append(Download(target, target.clone()))
            fill_with_junk(target)

    def as_kernel(self, name, function):
        """The function takes only device tensors, gives device tensors, and is one launch."""

        def launch(*args, **kwargs):
            return self.launch(name, tensors_in(args, kwargs), lambda: function(*args, **kwargs))

        return launch

    def launch(self, name, tensors, run):
        if self.thread.is_in_kernel:
            return run()
        is_in_autograd = self.thread.is_in_device_operator  # whose own temporaries carry no mark
        if not is_in_autograd and not all(map(is_on_device, tensors)):
            self.ledger.break_rule(f"{name} was given a tensor that is on the host", ValueError)
        self.ledger.note_launch(name)
        with self._thread_flag("is_in_kernel", True), _without_rules():
            return self.ledger.memory.add(placed(run(), Memory.DEVICE))
