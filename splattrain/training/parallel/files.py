"""Copying a file between processes that share no disk. All the members of the group make the same calls."""

from collections.abc import Callable, Iterator
from pathlib import Path

import torch
from torch import Tensor

from splattrain.support.files import atomic_write
from splattrain.training.parallel.process_group import ProcessGroup

_CHUNK_BYTES = 2**24


def _empty_chunks(size: int) -> Iterator[Tensor]:
    for start in range(0, size, _CHUNK_BYTES):
        yield torch.empty(min(_CHUNK_BYTES, size - start), dtype=torch.uint8)


def _send(path: Path, size: int, send: Callable[[Tensor], object]) -> None:
    with path.open("rb") as file:
        for chunk in _empty_chunks(size):
            file.readinto(chunk.numpy().data)
            send(chunk)


def _receive(path: Path | None, size: int, receive: Callable[[Tensor], Tensor]) -> None:
    """Every chunk is taken, even with no file to put it in, since the sender goes on."""
    chunks = map(receive, _empty_chunks(size))
    try:
        if path is not None:
            with atomic_write(path) as file:
                for chunk in chunks:
                    file.write(chunk.numpy().data)
    finally:
        for _ in chunks:
            pass


def _size_on(rank: int, group: ProcessGroup, path: Path) -> int:
    return group.gather(path.stat().st_size if group.rank == rank else 0)[rank]


def copy_to_all(group: ProcessGroup, path: Path, has_it: bool) -> None:
    """From the main process, to those that lack the file. Each gives its own `path`."""
    if not group.any([not has_it])[0]:
        return
    size = _size_on(0, group, path)

    def copy() -> None:
        if group.is_main_process:
            _send(path, size, group.broadcast)
        else:
            _receive(None if has_it else path, size, group.broadcast)

    group.run_on_all_ranks(copy)


def copy_to_main_process(group: ProcessGroup, rank: int, path: Path, has_it: Callable[[], bool]) -> None:
    """From that rank, unless the main process has the file. Each gives its own `path`."""
    if group.from_main_process(has_it):
        return
    size = _size_on(rank, group, path)

    def copy() -> None:
        if group.is_main_process:
            _receive(path, size, lambda chunk: group.receive(chunk, rank))
        elif group.rank == rank:
            _send(path, size, lambda chunk: group.send(chunk, 0))

    group.run_on_all_ranks(copy)
