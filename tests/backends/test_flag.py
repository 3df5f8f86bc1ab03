"""Small copies between the host and a GPU, on the pretend device."""

import pytest
import torch

from splattrain.backends import flag
from tests.support.gpu_paths import NEEDS_PTX

pytest.importorskip("triton")
pytest.importorskip("gsplat")
from tests.support.strict_device import GPU, installed

pytestmark = NEEDS_PTX


def test_copies_to_the_host_keep_their_values_and_reuse_their_pinned_memory():
    with installed() as ledger:
        copies = []
        for number in range(5):
            copies.append(flag.HostCopy(torch.full((2,), number, device=GPU)))
            assert not copies[-1].has_arrived()
            copies[-1].read()
        assert [copy.read().tolist() for copy in copies] == [[number] * 2 for number in range(5)]
    assert ledger.outside_steps.pinned_allocations == 1


class SlowQueue:
    """An upload leaves its slot only when the host waits for an event that was recorded after it."""

    def __init__(self):
        self.waiting = []  # each slot, with what it must still hold when it leaves
        self.left = 0

    def event(self):
        queue = self

        class Event:
            position = 0

            def record(self, _stream):
                self.position = len(queue.waiting)

            def query(self):
                return queue.left >= self.position

            def synchronize(self):
                assert all(torch.equal(*pair) for pair in queue.waiting[queue.left : self.position])
                queue.left = self.position

        return Event()


def test_an_upload_is_not_overwritten_before_it_has_left_however_far_the_host_is_ahead(monkeypatch):
    monkeypatch.setattr(flag, "_SLOTS_PER_HALF", 4)
    queue = SlowQueue()
    monkeypatch.setattr(flag, "_new_event", queue.event)
    with installed() as ledger:
        plain_note = type(ledger).note_launch

        def note_launch(name):
            slot = flag._ring_of(GPU)._slots[len(queue.waiting) % 8][:2]
            queue.waiting.append((slot, slot.clone()))
            plain_note(ledger, name)

        monkeypatch.setattr(ledger, "note_launch", note_launch)
        uploaded = [flag.upload([[number, -number]], GPU) for number in range(30)]
        assert [each.tolist() for each in uploaded] == [[[number, -number]] for number in range(30)]
    assert queue.left == 24 and ledger.outside_steps.pinned_allocations == 1
