"""What `--view` costs training, with a client that takes every update.

    python scripts/benchmark_viewer.py SCENE -- -d 2 --max-gaussians 100000

The flags that follow `--` go to `splattrain train`. The client only asks as the page does: a browser's
drawing is not the trainer's cost.
"""

import contextlib
import json
import sys
import tempfile
import threading
import urllib.request
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarking import SPLATTRAIN, WARM_UP_STEPS, new_parser, parse_with_train_flags, print_machine, run

ANNOUNCEMENT = "Viewer at "
POLL_SECONDS = 0.3
MEGABYTE = 1e6


def watch(url: str, run_is_over: threading.Event) -> int:
    """Fetch each new state of the splat until the run is over, and count the bytes."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def fetch(path: str) -> bytes:
        with opener.open(url + path) as response:
            return response.read()

    received = 0
    shown = None
    while not run_is_over.wait(POLL_SECONDS):
        with contextlib.suppress(OSError):
            revision = json.loads(fetch("state"))["revision"]
            if revision != shown:
                received += len(fetch("splat"))
                shown = revision
    return received


def train(flags: list[object], steps: int, listen: Callable[[str], None] = lambda _line: None) -> float:
    """The seconds of training."""
    with tempfile.TemporaryDirectory() as folder:
        return run(
            *SPLATTRAIN, "train", *flags, "-n", steps, "-o", Path(folder, "splat.ply"), listen=listen
        ).training_seconds


def train_watched(flags: list[object], steps: int) -> tuple[float, int]:
    """The seconds of training, and the bytes that the client got."""
    clients = []
    run_is_over = threading.Event()
    with ThreadPoolExecutor(1) as pool:

        def listen(line: str) -> None:
            if line.startswith(ANNOUNCEMENT):
                clients.append(pool.submit(watch, line.removeprefix(ANNOUNCEMENT), run_is_over))

        try:
            seconds = train([*flags, "--view", "--port", 0], steps, listen)
        finally:
            run_is_over.set()
    received = sum(client.result() for client in clients)
    if received == 0:
        sys.exit("Error: the run ended before the client got anything. Give it more steps.")
    return seconds, received


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument("scene", type=Path)
    parser.add_argument("--steps", type=int, default=500, help="default: %(default)s")
    parser.add_argument("--repeats", type=int, default=2, help="the best time counts; default: %(default)s")
    arguments, train_flags = parse_with_train_flags(parser)
    flags = [arguments.scene, *train_flags]

    print_machine()
    train(flags, WARM_UP_STEPS)
    alone = []
    watched = []
    for _ in range(arguments.repeats):  # in turns, so that a drift of the machine's speed touches both
        alone.append(train(flags, arguments.steps))
        watched.append(train_watched(flags, arguments.steps))
    alone_seconds = min(alone)
    watched_seconds, received = min(watched)
    print(f"Alone: {alone_seconds:.1f} s")
    print(f"Watched: {watched_seconds:.1f} s, with {received / MEGABYTE:.2f} MB sent")
    print(f"Time watched over time alone: {watched_seconds / alone_seconds:.3f}")


if __name__ == "__main__":
    main()
