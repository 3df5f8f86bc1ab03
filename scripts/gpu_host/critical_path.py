"""How long a program would take if each of its threads had a core to itself, from the threads' processor times.

Each thread has a clock. Work that is handed to another thread starts at the giver's time, and whoever waits for that
work moves on to the time at which it ended.
"""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any


class _Clock(threading.local):
    waited = 0.0  # seconds, beyond the thread's own processor time


_clock = _Clock()


def now() -> float:
    return time.thread_time() + _clock.waited


def _move_to(seconds: float) -> None:
    _clock.waited = seconds - time.thread_time()


class _Work:
    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._given = now()
        self._ended = 0.0

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        _move_to(self._given)
        try:
            return self._function(*args, **kwargs)
        finally:
            self._ended = now()

    def ending(self, wait: Callable[..., Any]) -> Callable[..., Any]:
        def wait_and_catch_up(*args: Any, **kwargs: Any) -> Any:
            result = wait(*args, **kwargs)
            _move_to(max(now(), self._ended))
            return result

        return wait_and_catch_up


def follow_threads() -> None:
    plain_submit = ThreadPoolExecutor.submit
    plain_start = threading.Thread.start

    def submit(pool: ThreadPoolExecutor, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future:
        work = _Work(function)
        future = plain_submit(pool, work, *args, **kwargs)
        future.result = work.ending(future.result)
        return future

    def start(thread: threading.Thread) -> None:
        thread.run = _Work(thread.run)
        thread.join = thread.run.ending(thread.join)
        plain_start(thread)

    ThreadPoolExecutor.submit = submit
    threading.Thread.start = start
