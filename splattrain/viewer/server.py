"""The viewer's web server, and the checks that keep other users and other web pages from driving it."""

import contextlib
import secrets
import socket
import socketserver
import threading
from collections.abc import Callable, Mapping
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import msgspec

from splattrain.support.errors import SplatTrainError, is_out_of_memory, reason

_SECRET_BYTES = 16
_PORTS_TRIED = 100
_LAST_PORT = 65_535
_ANY_PORT = 0
_LARGEST_REQUEST = 2**20
_IDLE_SECONDS = 60
_SHUTDOWN_POLL = 0.05  # seconds
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class Reply(NamedTuple):
    body: bytes
    content_type: str
    status: HTTPStatus = HTTPStatus.OK
    location: str | None = None


def text_reply(text: str, status: HTTPStatus = HTTPStatus.OK) -> Reply:
    return Reply(text.encode(errors="backslashreplace"), "text/plain; charset=utf-8", status)


def json_reply(value: object) -> Reply:
    return Reply(msgspec.json.encode(value), "application/json")


Routes = Mapping[str, Callable[[bytes], Reply]]  # by "METHOD /path". Each takes the request's body


def _is_ipv6(host: str) -> bool:
    return ":" in host


class _Handler(BaseHTTPRequestHandler):
    server: "Server"
    timeout = _IDLE_SECONDS

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def _is_from_our_page(self) -> bool:
        origin = self.headers["Origin"]
        if site := self.headers["Sec-Fetch-Site"]:
            return site in ("same-origin", "none")
        return origin is None or urlsplit(origin).netloc == self.headers["Host"]

    def _answer(self) -> Reply:
        secret, slash, rest = urlsplit(self.path).path.removeprefix("/").partition("/")
        if not secrets.compare_digest(secret.encode(), self.server.secret.encode()):
            return text_reply("Open the whole address that splattrain printed, with its secret.", HTTPStatus.FORBIDDEN)
        if not slash:  # the page's requests are relative to its address
            return Reply(b"", "text/plain", HTTPStatus.TEMPORARY_REDIRECT, location=f"{secret}/")
        path = f"/{rest}"
        route = self.server.routes.get(f"{self.command} {path}")
        if route is None:
            return text_reply("There is no such page.", HTTPStatus.NOT_FOUND)
        is_plain_form = self.command == "POST" and self.headers.get_content_type() != "application/json"
        if path != "/" and (is_plain_form or not self._is_from_our_page()):
            return text_reply("Only the viewer's own page may ask for this.", HTTPStatus.FORBIDDEN)
        length = int(self.headers["Content-Length"] or 0)
        if not 0 <= length <= _LARGEST_REQUEST:
            return text_reply("The request is too large.", HTTPStatus.REQUEST_ENTITY_TOO_LARGE)
        return route(self.rfile.read(length))

    def do_GET(self) -> None:
        try:
            reply = self._answer()
        except SplatTrainError as error:
            reply = text_reply(str(error), HTTPStatus.CONFLICT)
        except (ValueError, msgspec.DecodeError) as error:
            reply = text_reply(f"The request makes no sense: {reason(error)}.", HTTPStatus.BAD_REQUEST)
        except Exception as error:  # a run must outlive whatever goes wrong in its viewer
            cause = "Out of memory" if is_out_of_memory(error) else reason(error)
            reply = text_reply(f"{cause}.", HTTPStatus.INTERNAL_SERVER_ERROR)
        self.send_response(reply.status)
        for name, value in {**_HEADERS, "Content-Type": reply.content_type, "Content-Length": len(reply.body)}.items():
            self.send_header(name, str(value))
        if reply.location:
            self.send_header("Location", reply.location)
        self.end_headers()
        self.wfile.write(reply.body)

    do_POST = do_GET

    def handle(self) -> None:
        with contextlib.suppress(OSError):  # the tab was closed
            super().handle()


class Server(socketserver.ThreadingTCPServer):
    """Listens from the moment that it is made, at the first free port from `port` on.

    Every path starts with a secret, since the other users of a machine can reach its ports.
    """

    daemon_threads = True

    def __init__(self, routes: Routes, host: str, port: int) -> None:
        self.routes = routes
        self.secret = secrets.token_hex(_SECRET_BYTES)
        super().__init__((host, port), _Handler, bind_and_activate=False)
        self.socket.close()
        self.socket = self._listen(host, port)
        address = f"[{host}]" if _is_ipv6(host) else host
        self.url = f"http://{address}:{self.socket.getsockname()[1]}/{self.secret}/"
        threading.Thread(target=self.serve_forever, args=[_SHUTDOWN_POLL], daemon=True).start()

    @staticmethod
    def _listen(host: str, port: int) -> socket.socket:
        family = socket.AF_INET6 if _is_ipv6(host) else socket.AF_INET
        for candidate in (*range(port, min(port + _PORTS_TRIED, _LAST_PORT + 1)), _ANY_PORT):
            try:
                return socket.create_server((host, candidate), family=family)
            except (OSError, UnicodeError, TypeError) as error:
                cause = reason(error)
        raise SplatTrainError(
            f"The viewer cannot listen on {host}: {cause}. Give --host an address of this machine, such as 127.0.0.1."
        )

    def close(self) -> None:
        self.shutdown()
        self.server_close()
