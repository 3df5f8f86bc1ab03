"""The viewer: what its page may ask for, and the answers."""

import glob
import io
import itertools
import time
from collections import deque
from collections.abc import Callable
from functools import cache
from pathlib import Path

import msgspec
import numpy as np
from msgspec.json import decode
from PIL import Image

from splattrain.export.page import compose_page, read_static
from splattrain.formats.keyframes import encode_keyframes
from splattrain.formats.pictures import error_picture
from splattrain.formats.splat import stem_of
from splattrain.geometry.presentation import PLAIN_PRESENTATION
from splattrain.geometry.splat import Splat
from splattrain.geometry.subject import subject_box
from splattrain.photo import Colour
from splattrain.rendering.navigation.kinds import camera_limits
from splattrain.rendering.navigation.limits import CameraLimits
from splattrain.scene.scene import Scene
from splattrain.storage.overwrite import OverwritePolicy
from splattrain.storage.splat_file import SplatFile
from splattrain.support.errors import SplatTrainError
from splattrain.support.shell import command_line
from splattrain.support.text import printable
from splattrain.viewer.edit_history import EditHistory
from splattrain.viewer.photos import Photos
from splattrain.viewer.requests import (
    CameraRequest,
    CropRequest,
    EditRequest,
    KeyframesRequest,
    PictureRequest,
    RunRequest,
    SaveRequest,
    ScaleRequest,
    UpRequest,
    Work,
)
from splattrain.viewer.run_status import RunStatus
from splattrain.viewer.server import Reply, Server, json_reply, text_reply
from splattrain.viewer.snapshot import SplatSnapshot

_SCRIPTS = (
    "requests.js",
    "keeping.js",
    "cameras.js",
    "crop.js",
    "editing.js",
    "scaling.js",
    "presenting.js",
    "keyframes.js",
    "run.js",
    "main.js",
)
_MOST_WARNINGS = 50
_WATCHED_FOR = 5.0  # seconds after a page last asked for the state
_FAREWELL_SECONDS = 3.0  # that a page gets to fetch the last state
_FAREWELL_POLL = 0.1
_FASTEST_COMPRESSION = 1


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
    ) -> None:
        self.snapshot: SplatSnapshot | None = None
        self._path = path
        self._photos = photos
        self._background = background
        self._status = status
        self._history: EditHistory | None = None
        self._warnings: deque[str] = deque(maxlen=_MOST_WARNINGS)
        self._work = Work(PLAIN_PRESENTATION)
        self._revisions = itertools.count(1)
        self._limits: Callable[[], CameraLimits] | None = None
        self._asked_at = -_WATCHED_FOR
        self._sent_revision = 0
        routes = {
            "GET /": self._page,
            "GET /state": self._state,
            "GET /splat": self._splat,
            "GET /box": self._box,
            "POST /still": self._still,
            "POST /picture": self._picture,
            "POST /photo-check": self._check_photo,
            "POST /work": self._change_work,
            "POST /up": self._set_up,
            "POST /edit": self._edit,
            "POST /crop": self._crop,
            "POST /scale": self._set_scale,
            "POST /save": self._save,
            "POST /keyframes": self._keyframes,
            "POST /run": self._steer,
        }
        self._server = Server(routes, *address)
        self.url = self._server.url

    @property
    def is_watched(self) -> bool:
        return time.monotonic() - self._asked_at < _WATCHED_FOR

    @property
    def has_sent_snapshot(self) -> bool:
        return self.snapshot is None or self._sent_revision == self.snapshot.revision

    @property
    def _shown_background(self) -> Colour:
        return self._work.presentation.background or self._background

    def warn(self, text: str) -> None:
        if printable(text) not in self._warnings:
            self._warnings.append(printable(text))

    def withdraw_warnings(self, start: str) -> None:
        """Those that start so, once they no longer hold."""
        self._warnings = deque(
            (each for each in self._warnings if not each.startswith(printable(start))), _MOST_WARNINGS
        )

    def show(self, splat: Splat, keeps_limits: bool = False) -> None:
        """Working out the camera's limits takes a while, so a run does not ask for that each time."""
        if self._limits is None or not keeps_limits:
            self._limits = cache(lambda: camera_limits(splat))
        self.snapshot = SplatSnapshot(splat, next(self._revisions), self._background, self._limits)

    def show_for_editing(self, opened: SplatFile, scene: Scene | None = None) -> None:
        """Without a `scene`, cleaning looks for the one that the record names."""
        if opened.splat.presentation != PLAIN_PRESENTATION:
            self._keep(Work(opened.splat.presentation))
        self._history = EditHistory(opened, scene, self._path, self.show, self.warn)
        self.show(self._history.splat)

    def _keep(self, work: Work) -> int:
        revision = next(self._revisions)
        self._work = msgspec.structs.replace(work, revision=revision)
        return revision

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
        page = compose_page(
            printable(self._path.name),
            read_static(__package__, *_SCRIPTS),
            controls=read_static(__package__, "panel.html"),
            style=read_static(__package__, "panel.css"),
            allowed=["connect-src 'self'"],
        )
        return Reply(page, "text/html; charset=utf-8")

    def _state(self, _body: bytes) -> Reply:
        self._asked_at = time.monotonic()
        snapshot = self.snapshot
        state = {
            "name": printable(self._path.name),
            "revision": snapshot and snapshot.revision,
            "count": snapshot and len(snapshot.splat.gaussians),
            "warnings": list(self._warnings),
            "work": self._work,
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
        return _png_reply(self._shown().draw(decode(body, type=CameraRequest).camera(), self._shown_background))

    def _photo(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        cameras = self._shown().splat.cameras
        if index >= len(cameras):
            raise ValueError(f"there is no camera {index}")
        return self._photos.read(cameras, index, self._background)

    def _check_photo(self, body: bytes) -> Reply:
        """Says what is wrong with it, if anything."""
        try:
            self._photo(decode(body, type=PictureRequest).index)
        except SplatTrainError as error:
            return text_reply(str(error))
        return text_reply("")

    def _picture(self, body: bytes) -> Reply:
        request = decode(body, type=PictureRequest)
        photo, counts = self._photo(request.index)
        if request.kind == "photo":
            return _png_reply(photo)
        height, width, _ = photo.shape
        snapshot = self._shown()
        render = snapshot.draw(snapshot.splat.cameras[request.index].camera.resized(width, height), self._background)
        return _png_reply(error_picture(photo, render) * counts[..., None])

    def _box(self, _body: bytes) -> Reply:
        box = subject_box(self._edit_history().splat)
        return json_reply({"low": box.low.tolist(), "high": box.high.tolist(), "axes": box.axes.tolist()})

    def _edit(self, body: bytes) -> Reply:
        history = self._edit_history()
        actions = {
            "level": history.level,
            "clean": history.clean,
            "no-sky": history.remove_sky,
            "object": history.cut_out_object,
            "undo": history.undo,
            "redo": history.redo,
        }
        return text_reply(actions[decode(body, type=EditRequest).action]())

    def _set_up(self, body: bytes) -> Reply:
        return text_reply(self._edit_history().set_up(np.array(decode(body, type=UpRequest).direction)))

    def _crop(self, body: bytes) -> Reply:
        return text_reply(self._edit_history().crop(decode(body, type=CropRequest).box()))

    def _set_scale(self, body: bytes) -> Reply:
        request = decode(body, type=ScaleRequest)
        return text_reply(self._edit_history().set_scale(request.distance, request.length))

    def _change_work(self, body: bytes) -> Reply:
        return json_reply(self._keep(decode(body, type=Work)))

    def _save(self, body: bytes) -> Reply:
        return text_reply(self._edit_history().save(decode(body, type=SaveRequest).name, self._work.presentation))

    def _unused_path_name(self) -> str:
        """For keyframes, and for the splat and the video that go with them."""
        stems = (f"{stem_of(self._path)}-path-{number}" for number in itertools.count(1))
        return next(stem for stem in stems if not any(self._path.parent.glob(f"{glob.escape(stem)}.*")))

    def _keyframes(self, body: bytes) -> Reply:
        """The command that it offers renders what is on screen, so an edited splat is saved too."""
        cameras = [each.camera() for each in decode(body, type=KeyframesRequest)]
        stem = self._unused_path_name()
        path = self._path.with_name(f"{stem}.json")
        saved = [path.name]
        splat_path = self._path if self._history is None else self._history.file_on_disk()
        if splat_path is None:
            splat_path = self._path.with_name(f"{stem}.ply")
            self._edit_history().save(splat_path.name, self._work.presentation)
            saved.append(f"the edited splat as {splat_path.name}")
        policy = OverwritePolicy(path, self.warn, only_new=True)
        with policy.writing() as files, files.create(path, lambda _present: False) as file:
            file.write(encode_keyframes(cameras, self._shown().splat))
        colour = "#" + bytes(round(255 * value) for value in self._shown_background).hex()
        video = self._path.with_name(f"{stem}.mp4")
        command = command_line("splattrain", "render", splat_path, "--path", path, "--background", colour, "-o", video)
        return text_reply(f"Saved {', and '.join(saved)}. For a video: {command}")

    def _steer(self, body: bytes) -> Reply:
        if self._status is None or not self._status.is_live:
            raise SplatTrainError("No run is in progress.")
        self._status.steer(decode(body, type=RunRequest).action)
        return text_reply("")
