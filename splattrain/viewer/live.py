"""The viewer of a run in progress."""

import time

from splattrain.events import Control, Event, Loading, Progress, Saved
from splattrain.gaussians import Gaussians
from splattrain.scene.model import LoadedScene
from splattrain.text import printable
from splattrain.viewer.stage import Stage

_TIME_SHARE = 0.015  # of the run, spent on copying the splat for the browser; sending it costs about as much again
_SHORTEST_GAP = 1.0  # seconds between two copies


class LiveViewer(Stage):
    """Call it with each event. While no browser is connected, it copies nothing."""

    def __init__(self, scene: LoadedScene, control: Control, host: str, port: int) -> None:
        super().__init__([view.camera for view in scene.training_views], scene.points.positions, host, port)
        gui, self._control = self.server.gui, control
        self._bar, self._status = (
            gui.add_progress_bar(0),
            gui.add_text("Status", "Starting", multiline=True, disabled=True),
        )
        self._saved = gui.add_text("Saved", "nothing yet", disabled=True)
        self._pause, self._save = gui.add_button("Pause"), gui.add_button("Save")
        self._pause.on_click(lambda _: self._toggle_pause())
        self._save.on_click(lambda _: control.save())
        self._next_copy = self._next_status = 0.0
        self._pausing = False

    def _toggle_pause(self) -> None:
        """A pause begins at the next report, so that the page shows the very state that training waits in."""
        self._pausing, self._control.paused = not self._pausing, False
        self._pause.label = "Resume" if self._pausing else "Pause"

    def __call__(self, event: Event) -> None:
        now = time.monotonic()
        if isinstance(event, Saved):
            self._saved.value = printable(event.path.name)
        elif isinstance(event, Loading) and now >= self._next_status:
            self._status.value, self._next_status = f"Loading photo {event.done} of {event.total}", now + 0.5
        elif isinstance(event, Progress):
            pausing = self._pausing
            if pausing or now >= self._next_status or event.step == event.total:
                self._bar.value, self._next_status = 100 * event.step / event.total, now + 0.5
                self._status.value = (
                    f"Step {event.step} of {event.total}\nLoss {event.loss:.4f}\n{event.count} gaussians"
                )
            if pausing or (now >= self._next_copy and self.server.get_clients()):
                self.show(event.snapshot())
                self._next_copy = now + max(_SHORTEST_GAP, (time.monotonic() - now) / _TIME_SHARE)
            self._control.paused = self._pausing and pausing

    def finish(self, splat: Gaussians) -> None:
        self._pause.disabled = self._save.disabled = True
        self.show(splat)
        self.server.flush()
