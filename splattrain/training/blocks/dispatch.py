"""Giving out the blocks to the processes, and bringing what they report to the main one.

At each beat every process gets the notes of all, and draws the same conclusions from them. So they need no master
to agree on who takes which block.
"""

import contextlib
from collections.abc import Iterator
from queue import Empty, SimpleQueue

import msgspec

from splattrain.events import Message, Requests
from splattrain.training.output.block_checkpoint import Piece
from splattrain.training.output.block_folder import BlockFolder, block_name
from splattrain.training.parallel.files import copy_to_main_process
from splattrain.training.parallel.heartbeat import INTERVAL
from splattrain.training.parallel.process_group import ProcessGroup


class Stepped(msgspec.Struct, tag=True):
    block: int | None  # None for the coarse run
    step: int
    loss: float
    count: int
    seconds_left: float | None
    whole_seconds: float | None  # that all its steps take


class Said(msgspec.Struct, tag=True):
    message: Message


class Delivered(msgspec.Struct, tag=True):
    block: int
    piece: Piece


class SaveAsked(msgspec.Struct, tag=True):
    """The main process has been asked to save, so the others should too."""


class _Free(msgspec.Struct, tag=True):
    """Its process wants a block."""


News = Stepped | Said | Delivered
_Note = News | SaveAsked | _Free


def _drained(queue: SimpleQueue[_Note]) -> Iterator[_Note]:
    with contextlib.suppress(Empty):
        while True:
            yield queue.get_nowait()


class Dispatcher:
    """`exchange` is for the heartbeat's thread, and the rest for the main thread."""

    def __init__(self, group: ProcessGroup, requests: Requests, folder: BlockFolder) -> None:
        self._group = group
        self._requests = requests
        self._folder = folder
        self._waiting: list[int] = []
        self._steps: list[list[int]] = []
        self._outbox: SimpleQueue[_Note] = SimpleQueue()
        self._inbox: SimpleQueue[_Note] = SimpleQueue()
        self._given: SimpleQueue[int | None] = SimpleQueue()

    def _furthest_step(self, block: int) -> int:
        return max(of_rank[block] for of_rank in self._steps)

    def offer(self, blocks: list[int], steps: list[list[int]]) -> None:
        """In this order, but those that are begun first. `steps[rank][block]` is that of the rank's checkpoint."""
        self._steps = steps
        self._waiting = sorted(blocks, key=lambda block: not self._furthest_step(block))

    def post(self, note: News | SaveAsked) -> None:
        self._outbox.put(note)

    def take_news(self) -> list[News]:
        """On the main process: what the others have posted. A piece that is delivered is on this process's disk."""
        return [note for note in _drained(self._inbox) if isinstance(note, News)]

    def next_block(self) -> int | None:
        """None if there is no more for this process, or the run is to stop."""
        self._outbox.put(_Free())
        if self._group.world_size == 1:
            self.exchange()
        while not self._requests.stop:
            with contextlib.suppress(Empty):
                return self._given.get(timeout=INTERVAL)
        return None

    def _take_block_for(self, rank: int) -> int | None:
        """A block that has been begun goes to a process that has its latest checkpoint."""
        for block in self._waiting:
            if self._steps[rank][block] == self._furthest_step(block):
                self._waiting.remove(block)
                return block
        return None

    def _fetch(self, rank: int, delivered: Delivered) -> None:
        part = block_name(delivered.block)
        path = self._folder.piece(part, delivered.piece.step)
        copy_to_main_process(self._group, rank, path, has_it=lambda: self._folder.has(part, delivered.piece))

    def _act_on(self, rank: int, note: _Note) -> None:
        is_own = rank == self._group.rank
        match note:
            case _Free():
                block = self._take_block_for(rank)
                if is_own:
                    self._given.put(block)
            case SaveAsked() if not is_own:
                self._requests.save = True
            case Delivered():
                self._fetch(rank, note)
        if self._group.is_main_process and isinstance(note, News):
            self._inbox.put(note)

    def exchange(self) -> None:
        everyones_notes = self._group.gather(msgspec.to_builtins(list(_drained(self._outbox))))
        for rank, notes in enumerate(everyones_notes):
            for note in msgspec.convert(notes, list[_Note]):
                self._act_on(rank, note)
