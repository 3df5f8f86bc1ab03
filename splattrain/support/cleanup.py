"""Cleaning up, even before an exit that does not unwind, as after a second Ctrl-C."""

import atexit
import contextlib
from collections.abc import Callable, Iterator

_pending: list[Callable[[], object]] = []


@contextlib.contextmanager
def afterwards(action: Callable[[], object]) -> Iterator[None]:
    """Run `action` when the block ends, or in `clean_up_now`. It may be run twice, and its OSError is ignored."""
    _pending.append(action)
    try:
        yield
    finally:
        with contextlib.suppress(OSError):
            action()
        _pending.remove(action)


def at_exit(action: Callable[[], object]) -> None:
    """Run `action` when the process exits, or in `clean_up_now`."""
    _pending.append(action)
    atexit.register(action)


def clean_up_now() -> None:
    for action in reversed(_pending):
        with contextlib.suppress(OSError):
            action()
