"""Long work that differs between the processes of a job, while a thread keeps them in touch.

No process then waits on another for more than a moment, so `--rank-timeout` need not outlast the work.
"""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait

from splattrain.events import Control, requests_of
from splattrain.training.parallel.process_group import ProcessGroup

INTERVAL = 0.2  # seconds between two beats


def _beat(group: ProcessGroup, control: Control, is_done: threading.Event, exchange: Callable[[], None]) -> None:
    """Any process can stop all of them, and the main one can pause them."""
    requests = requests_of(control)
    try:
        while True:
            is_busy = not is_done.wait(INTERVAL)
            exchange()
            anyone_is_busy, stop, paused = group.any([is_busy, requests.stop, control.paused and group.is_main_process])
            if stop:
                requests.stop = True
            if not group.is_main_process:
                control.paused = paused
            if not anyone_is_busy:
                return
    except BaseException:
        requests.stop = True
        raise


def keep_in_touch(
    group: ProcessGroup,
    control: Control,
    work: Callable[[], None],
    exchange: Callable[[], None] = lambda: None,
    while_waiting: Callable[[], None] = lambda: None,
) -> None:
    """Do `work`, which must not use `group`, and wait for the others to do theirs. If one fails, all stop and raise.

    The thread calls `exchange` at each beat, in all processes together, and once more after all the work is done.
    """
    if group.world_size == 1:
        work()
        return

    def work_and_wait() -> None:
        is_done = threading.Event()
        with ThreadPoolExecutor(1) as pool:
            beating = pool.submit(_beat, group, control, is_done, exchange)
            try:
                work()
                is_done.set()
                while wait([beating], INTERVAL).not_done:
                    while_waiting()
            except BaseException:
                requests_of(control).stop = True
                is_done.set()
                raise
        beating.result()

    group.run_on_all_ranks(work_and_wait)
