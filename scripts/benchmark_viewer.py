"""What `--view` costs training, with a client that takes every update.

    python scripts/benchmark_viewer.py SCENE -- -d 2 --max-gaussians 100000

The flags that follow `--` go to `splattrain train`. The client is a bare websocket: a browser's
drawing is not the trainer's cost.
"""

import contextlib
import socket
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgspec
import viser
from benchmarking import SPLATTRAIN, WARM_UP_STEPS, new_parser, parse_with_train_flags, print_machine, run
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

HOST = "127.0.0.1"
RETRY_SECONDS = 0.1
MEGABYTE = 1e6
# viser counts a client once it has a camera.
CAMERA_MESSAGE = {
    "type": "ViewerCameraMessage",
    "wxyz": (1, 0, 0, 0),
    "position": (0, 0, 1),
    "look_at": (0, 0, 0),
    "up_direction": (0, 1, 0),
    "fov": 1.0,
    "near": 0.1,
    "far": 100.0,
    "image_height": 600,
    "image_width": 800,
}


def free_port() -> int:
    with socket.create_server((HOST, 0)) as probe:
        return probe.getsockname()[1]


def watch(port: int, run_is_over: threading.Event) -> int:
    """Connect as soon as the viewer is up, and count the bytes that it sends until it closes."""
    protocol = f"viser-v{viser.__version__}"
    while not run_is_over.wait(RETRY_SECONDS):
        try:
            client = connect(f"ws://{HOST}:{port}", subprotocols=[protocol], max_size=None, proxy=None)
        except OSError:
            continue
        received = 0
        with client, contextlib.suppress(ConnectionClosed):
            client.send(msgspec.msgpack.encode(CAMERA_MESSAGE))
            for message in client:
                received += len(message)
        return received
    return 0


def train(flags: list[object], steps: int) -> float:
    """The seconds of training."""
    with tempfile.TemporaryDirectory() as folder:
        return run(*SPLATTRAIN, "train", *flags, "-n", steps, "-o", Path(folder, "splat.ply")).training_seconds


def train_watched(flags: list[object], steps: int) -> tuple[float, int]:
    """The seconds of training, and the bytes that the client got."""
    port = free_port()
    run_is_over = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        client = pool.submit(watch, port, run_is_over)
        try:
            seconds = train([*flags, "--view", "--host", HOST, "--port", port], steps)
        finally:
            run_is_over.set()
    received = client.result()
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
