"""What `--view` costs training, with a client that takes every update.

    python scripts/benchmark_viewer.py

The client is a bare websocket: a browser's drawing is not the trainer's cost.
"""

import contextlib
import socket
import tempfile
import threading
import time
from pathlib import Path

import msgspec
import viser
from benchmarking import SHARED, SPLATTRAIN, print_machine, require_shared, run, verdict
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect


def watch(port: int, received: list[int]) -> None:
    camera = {
        "type": "ViewerCameraMessage",
        "wxyz": (1, 0, 0, 0),
        "position": (0, 0, 1),
        "look_at": (0, 0, 0),
        "up_direction": (0, 1, 0),
    }
    camera |= {"fov": 1.0, "near": 0.1, "far": 100.0, "image_height": 600, "image_width": 800}
    for _ in range(600):
        with (
            contextlib.suppress(OSError),
            connect(
                f"ws://127.0.0.1:{port}", subprotocols=[f"viser-v{viser.__version__}"], max_size=None, proxy=None
            ) as client,
        ):
            client.send(msgspec.msgpack.encode(camera))  # viser counts a client once it has a camera
            with contextlib.suppress(ConnectionClosed):
                received.extend(len(message) for message in client)
            return
        time.sleep(0.1)


def main() -> None:
    require_shared()
    print_machine()
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    plain, watched, received = [], [], []
    with tempfile.TemporaryDirectory() as folder:
        command = [
            *SPLATTRAIN,
            "train",
            SHARED / "scenes/fox",
            "-n",
            500,
            "-d",
            2,
            "--max-gaussians",
            100_000,
            "-o",
            Path(folder, "a.ply"),
        ]
        for _ in range(2):
            plain.append(run(*command).training_seconds)
            client = threading.Thread(target=watch, args=(port, received))
            client.start()
            watched.append(run(*command, "--view", "--port", port).training_seconds)
            client.join()
    print(
        f"best of two: {min(plain):.1f} s alone, {min(watched):.1f} s watched; "
        f"{sum(size > 100_000 for size in received) / 2:.0f} splat updates a run"
    )
    verdict("cost of the viewer, in percent", 100 * (min(watched) / min(plain) - 1), high=5)


if __name__ == "__main__":
    main()
