"""The viewer of a run in progress."""

import time

from splattrain.events import Control, Event, Loading, Progress, Saved
from splattrain.gaussians import Gaussians
from splattrain.scene.model import LoadedScene
from splattrain.text import printable
from splattrain.viewer.stage import Stage

_TIME_SHARE = 0.015  # of the run, spent on copying the splat for the browser; sending it costs about as much again
_SHORTEST_GAP = 1.0  # seconds between two copies
_STATUS_GAP = 0.5  # seconds between two updates of the status


class LiveViewer(Stage):
    """Call it with each event. While no browser is connected, it copies nothing."""

    def __init__(self, scene: LoadedScene, control: Control, host: str, port: int) -> None:
        super().__init__([view.camera for view in scene.training_views], scene.points.positions, host, port)
        self._control = control
        self._next_copy = 0.0
        self._next_status = 0.0
        self._pause_wanted = False

        gui = self.server.gui
        self._bar = gui.add_progress_bar(0)
        self._status = gui.add_text("Status", "Starting", multiline=True, disabled=True)
        self._saved = gui.add_text("Saved", "nothing yet", disabled=True)
        self._pause = gui.add_button("Pause")
        self._pause.on_click(lambda _: self._toggle_pause())
        self._save = gui.add_button("Save")
        self._save.on_click(lambda _: control.save())

    def _toggle_pause(self) -> None:
        """A pause begins at the next report, so that the page shows the very state that training waits in."""
        self._pause_wanted = not self._pause_wanted
        self._control.paused = False
        self._pause.label = "Resume" if self._pause_wanted else "Pause"

    def __call__(self, event: Event) -> None:
        now = time.monotonic()
        if isinstance(event, Saved):
            self._saved.value = printable(event.path.name)
        elif isinstance(event, Loading) and now >= self._next_status:
            self._set_status(f"Loading photo {event.done} of {event.total}", now)
        elif isinstance(event, Progress):
            self._show_progress(event, now)

    def _set_status(self, text: str, now: float) -> None:
        self._status.value = text
        self._next_status = now + _STATUS_GAP

    def _show_progress(self, progress: Progress, now: float) -> None:
        pausing = self._pause_wanted  # read once: a click changes it from the server's thread
        if pausing or now >= self._next_status or progress.step == progress.total:
            self._bar.value = 100 * progress.step / progress.total
            status = f"Step {progress.step} of {progress.total}\nLoss {progress.loss:.4f}\n{progress.count} gaussians"
            self._set_status(status, now)
        if pausing or (now >= self._next_copy and self.server.get_clients()):
            self.show(progress.snapshot())
            copy_seconds = time.monotonic() - now
            self._next_copy = now + max(_SHORTEST_GAP, copy_seconds / _TIME_SHARE)
        self._control.paused = pausing and self._pause_wanted

    def finish(self, splat: Gaussians) -> None:
        self._pause.disabled = True
        self._save.disabled = True
        self.show(splat)
        self.server.flush()
