"""Work on several threads, and torch's own threads, which would compete with those."""

import contextlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import torch

T = TypeVar("T")
U = TypeVar("U")


def in_order(work: Callable[[T], U], items: Iterable[T], threads: int) -> Iterator[U]:
    """`map` on several threads, never far ahead of the consumer."""
    with ThreadPoolExecutor(threads) as pool:
        pending: deque[Future[U]] = deque()
        for each in items:
            pending.append(pool.submit(work, each))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


@contextlib.contextmanager
def torch_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def one_torch_thread() -> contextlib.AbstractContextManager[None]:
    """Our own pools fill the cores. This also keeps torch's rounding the same for any thread count."""
    return torch_threads(1)
