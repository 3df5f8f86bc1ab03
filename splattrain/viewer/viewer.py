"""The viewer: what its page may ask for, and the answers."""

import io
import itertools
import os
import secrets
import time
from collections import deque
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Annotated, Literal

import msgspec
import numpy as np
from PIL import Image

from splattrain.export.page import compose_page, read_static
from splattrain.formats.keyframes import encode_keyframes
from splattrain.formats.pictures import error_picture
from splattrain.formats.splat import stem_of
from splattrain.geometry.camera import Camera
from splattrain.geometry.regions import Box
from splattrain.geometry.splat import Splat
from splattrain.geometry.subject import subject_box
from splattrain.geometry.world import Vector
from splattrain.photo import Colour
from splattrain.rendering.initial_view import InitialView, initial_view
from splattrain.scene.scene import Scene
from splattrain.storage.overwrite import OverwritePolicy
from splattrain.storage.splat_file import SplatFile
from splattrain.support.errors import SplatTrainError
from splattrain.support.shell import command_line
from splattrain.support.text import printable
from splattrain.viewer.edit_history import EditHistory
from splattrain.viewer.photos import Photos
from splattrain.viewer.run_status import RunStatus
from splattrain.viewer.server import Reply, Server, json_reply, text_reply
from splattrain.viewer.snapshot import SplatSnapshot

_SCRIPTS = ("requests.js", "overlay.js", "cameras.js", "crop.js", "editing.js", "keyframes.js", "run.js", "main.js")
_MOST_WARNINGS = 50
_WATCHED_FOR = 5.0  # seconds after a page last asked for the state
_FAREWELL_SECONDS = 3.0  # that a page gets to fetch the last state
_FAREWELL_POLL = 0.1
_FASTEST_COMPRESSION = 1

_Positive = Annotated[float, msgspec.Meta(gt=0)]
_Side = Annotated[int, msgspec.Meta(ge=1, le=2**14)]


class _CameraRequest(msgspec.Struct):
    width: _Side
    height: _Side
    fx: _Positive
    fy: _Positive
    cx: float
    cy: float
    rotation: tuple[Vector, Vector, Vector]
    position: Vector
    near: _Positive

    def camera(self) -> Camera:
        lens = (self.width, self.height, self.fx, self.fy, self.cx, self.cy)
        return Camera(*lens, np.array(self.rotation), np.array(self.position), self.near)


class _PictureRequest(msgspec.Struct):
    index: Annotated[int, msgspec.Meta(ge=0)]
    kind: Literal["photo", "error"]


class _EditRequest(msgspec.Struct):
    action: Literal["level", "clean", "no-sky", "undo"]


class _CropRequest(msgspec.Struct):
    low: Vector
    high: Vector
    axes: tuple[Vector, Vector, Vector]


class _SaveRequest(msgspec.Struct):
    name: str


class _RunRequest(msgspec.Struct):
    action: Literal["pause", "resume", "save"]


def _png_reply(pixels: np.ndarray) -> Reply:
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG", compress_level=_FASTEST_COMPRESSION)
    return Reply(file.getvalue(), "image/png")


class Viewer:
    """`path` is the splat's file, beside which the viewer saves."""

    def __init__(
        self,
        path: Path,
        photos: Photos,
        background: Colour,
        status: RunStatus | None,
        address: tuple[str, int],
        warn: Callable[[str], None],
    ) -> None:
        self.snapshot: SplatSnapshot | None = None
        self._path = path
        self._photos = photos
        self._background = background
        self._status = status
        self._history: EditHistory | None = None
        self._warnings: deque[str] = deque(maxlen=_MOST_WARNINGS)
        self._id = secrets.token_hex(4)
        self._revisions = itertools.count(1)
        self._initial_view: Callable[[], InitialView] | None = None
        self._asked_at = -_WATCHED_FOR
        self._sent_revision = 0
        routes = {
            "GET /": self._page,
            "GET /state": self._state,
            "GET /splat": self._splat,
            "GET /box": self._box,
            "POST /still": self._still,
            "POST /picture": self._picture,
            "POST /edit": self._edit,
            "POST /crop": self._crop,
            "POST /save": self._save,
            "POST /keyframes": self._keyframes,
            "POST /run": self._steer,
        }
        self._server = Server(routes, *address, warn)
        self.url = self._server.url

    @property
    def is_watched(self) -> bool:
        return time.monotonic() - self._asked_at < _WATCHED_FOR

    @property
    def has_sent_snapshot(self) -> bool:
        return self.snapshot is None or self._sent_revision == self.snapshot.revision

    def warn(self, text: str) -> None:
        self._warnings.append(printable(text))

    def show(self, splat: Splat) -> None:
        """The initial view is that of the first splat that is shown."""
        if self._initial_view is None:
            self._initial_view = cache(lambda: initial_view(splat))
        self.snapshot = SplatSnapshot(splat, next(self._revisions), self._background, self._initial_view)

    def show_for_editing(self, opened: SplatFile, scene: Scene | None = None) -> None:
        """Without a `scene`, cleaning looks for the one that the record names."""
        self._history = EditHistory(opened, scene, self._path, self.show, self.warn)
        self._initial_view = None
        self.show(self._history.splat)

    def wait(self) -> None:
        while True:
            time.sleep(1)

    def close(self) -> None:
        """A page that follows a run first gets to see how it ended."""
        closing_at = time.monotonic()
        while self.is_watched and self._status is not None and time.monotonic() - closing_at < _FAREWELL_SECONDS:
            has_seen_all = self._asked_at > closing_at and self.has_sent_snapshot
            time.sleep(_FAREWELL_POLL)
            if has_seen_all:
                break
        self._server.close()

    def _shown(self) -> SplatSnapshot:
        if self.snapshot is None:
            raise SplatTrainError("There is no splat yet. Wait for the first steps.")
        return self.snapshot

    def _edit_history(self) -> EditHistory:
        if self._history is None:
            raise SplatTrainError("The splat is still being trained. Wait until the run has finished.")
        return self._history

    def _page(self, _body: bytes) -> Reply:
        body, style = (read_static(__package__, name) for name in ("panel.html", "panel.css"))
        page = compose_page(self._path.name, body, read_static(__package__, *_SCRIPTS), style, ["connect-src 'self'"])
        return Reply(page, "text/html; charset=utf-8")

    def _state(self, _body: bytes) -> Reply:
        self._asked_at = time.monotonic()
        snapshot = self.snapshot
        state = {
            "server": self._id,
            "name": printable(self._path.name),
            "revision": snapshot and snapshot.revision,
            "count": snapshot and len(snapshot.splat.gaussians),
            "warnings": list(self._warnings),
            "run": self._status and self._status.describe(),
            "editing": self._history and self._history.describe(),
        }
        return json_reply(state)

    def _splat(self, _body: bytes) -> Reply:
        snapshot = self._shown()
        reply = Reply(snapshot.packed, "application/octet-stream")
        self._sent_revision = snapshot.revision
        return reply

    def _still(self, body: bytes) -> Reply:
        return _png_reply(self._shown().draw(msgspec.json.decode(body, type=_CameraRequest).camera()))

    def _picture(self, body: bytes) -> Reply:
        request = msgspec.json.decode(body, type=_PictureRequest)
        snapshot = self._shown()
        cameras = snapshot.splat.cameras
        if request.index >= len(cameras):
            raise ValueError(f"there is no camera {request.index}")
        photo, counts = self._photos.read(cameras, request.index, self._background)
        if request.kind == "photo":
            return _png_reply(photo)
        height, width, _ = photo.shape
        render = snapshot.draw(cameras[request.index].camera.resized(width, height))
        return _png_reply(error_picture(photo, render) * counts[..., None])

    def _box(self, _body: bytes) -> Reply:
        box = subject_box(self._edit_history().splat)
        return json_reply({"low": box.low.tolist(), "high": box.high.tolist(), "axes": box.axes.tolist()})

    def _edit(self, body: bytes) -> Reply:
        history = self._edit_history()
        actions = {"level": history.level, "clean": history.clean, "no-sky": history.remove_sky, "undo": history.undo}
        return text_reply(actions[msgspec.json.decode(body, type=_EditRequest).action]())

    def _crop(self, body: bytes) -> Reply:
        box = msgspec.json.decode(body, type=_CropRequest)
        return text_reply(self._edit_history().crop(Box(np.array(box.low), np.array(box.high), np.array(box.axes))))

    def _save(self, body: bytes) -> Reply:
        return text_reply(self._edit_history().save(msgspec.json.decode(body, type=_SaveRequest).name))

    def _keyframes(self, body: bytes) -> Reply:
        cameras = [each.camera() for each in msgspec.json.decode(body, type=list[_CameraRequest])]
        stem = stem_of(self._path)
        paths = (self._path.with_name(f"{stem}-path-{number}.json") for number in itertools.count(1))
        path = next(each for each in paths if not os.path.lexists(each))
        policy = OverwritePolicy(path, self.warn, only_new=True)
        with policy.writing() as files, files.create(path, lambda _present: False) as file:
            file.write(encode_keyframes(cameras, self._shown().splat))
        command = command_line("splattrain", "render", self._path, "--path", path, "-o", "path.mp4")
        return text_reply(f"Saved {path.name}. For a video: {command}")

    def _steer(self, body: bytes) -> Reply:
        if self._status is None or not self._status.is_live:
            raise SplatTrainError("No run is in progress.")
        self._status.steer(msgspec.json.decode(body, type=_RunRequest).action)
        return text_reply("")
