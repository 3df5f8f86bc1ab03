"""The plainest of web servers, on this machine: no ranges and no special headers."""

import contextlib
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer


class _Handler(SimpleHTTPRequestHandler):
    def do_GET(self):
        self.server.requested.append(self.path)
        if self.server.is_held_back(self.path):
            self.server.release.wait()
        with contextlib.suppress(ConnectionError):
            super().do_GET()

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def serving(folder, is_held_back=lambda _path: False):
    """The server has its `url` and the `requested` paths. What is held back waits for its event `release`."""
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(_Handler, directory=folder)) as server:
        server.url = f"http://127.0.0.1:{server.server_port}/"
        server.requested = []
        server.is_held_back = is_held_back
        server.release = threading.Event()
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield server
        finally:
            server.release.set()
            server.shutdown()
