"""The threads that run kernels.

`ThreadPoolExecutor` is too slow for this. It makes a future for each thread in each launch, under the GIL, and a step
has eight launches. That costs a step about 0.1 ms more on 2 threads, 0.7 ms on 8 and 1 to 3 ms on 16, where a small
step takes 10 ms.
"""

import time
import weakref
from collections import defaultdict
from collections.abc import Callable
from queue import SimpleQueue
from threading import Thread
from typing import Any

import numpy as np


def _serve(jobs: SimpleQueue[Any], results: SimpleQueue[Exception | None]) -> None:
    while (job := jobs.get()) is not None:
        try:
            job()
            results.put(None)
        except Exception as error:
            results.put(error)
        del job  # it holds the kernel's arrays


def _dismiss(jobs: SimpleQueue[Any], helpers: int) -> None:
    for _ in range(helpers):
        jobs.put(None)


class Pool:
    """Runs one kernel on all threads at once, the caller's among them. Idle threads sleep."""

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self.seconds: defaultdict[str, float] = defaultdict(float)  # wall time by kernel
        self._jobs: SimpleQueue[Any] = SimpleQueue()
        self._results: SimpleQueue[Exception | None] = SimpleQueue()
        for _ in range(threads - 1):
            Thread(target=_serve, args=(self._jobs, self._results), daemon=True).start()
        weakref.finalize(self, _dismiss, self._jobs, threads - 1)

    def run(self, kernel: Callable[..., None], *args: Any) -> None:
        """Call `kernel(ticket, *args)` on every thread; they share out the work with `claims`."""
        started = time.perf_counter()
        ticket = np.zeros(1, np.int64)
        for _ in range(self.threads - 1):
            self._jobs.put(lambda: kernel(ticket, *args))
        try:
            kernel(ticket, *args)
        finally:
            errors = [self._results.get() for _ in range(self.threads - 1)]
        self.seconds[kernel.__name__] += time.perf_counter() - started
        for error in errors:
            if error is not None:
                raise error
