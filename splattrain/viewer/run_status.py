"""What the viewer says of a run, and the page's buttons for it."""

import math
import time
from dataclasses import dataclass, field

from tqdm import tqdm

from splattrain.events import Control, Score, mean_score
from splattrain.storage.run import Run
from splattrain.support.text import counted

_CURVE_POINTS = 200


def _thinned(curve: list[tuple[int, float]]) -> list[tuple[int, float]]:
    """Evenly by step, since the part of a curve from before a resume has fewer points."""
    drawable = [(step, value) for step, value in curve if 0 < value < math.inf]
    if not drawable:
        return []
    span = math.ceil(drawable[-1][0] / _CURVE_POINTS) or 1
    last_of_each_span = {math.ceil(step / span): (step, value) for step, value in drawable[1:]}
    return [drawable[0], *last_of_each_span.values()]


@dataclass
class RunStatus:
    """Training's thread writes it, and the server's threads read it."""

    total: int
    control: Control | None = None  # None once the run has ended
    state: str = "Loading"
    step: int = 0
    seconds_left: float | None = None
    loss: list[tuple[int, float]] = field(default_factory=list)
    held_out: list[tuple[int, float]] = field(default_factory=list)
    held_out_title: str = "Held-out PSNR"
    score: str = ""
    saved: str = ""
    is_saving: bool = False
    save_failed: bool = False
    pause_wanted: bool = False
    advice: str = ""  # on how to edit the splat
    advice_once_gone: str = ""  # the same, for a page that has lost its server

    @staticmethod
    def of_record(run: Run) -> "RunStatus":
        total = run.settings.get("num_iters")
        status = RunStatus(max(1, run.step, total if isinstance(total, int) else 0))  # blocks take `total` steps each
        status.end("Finished" if run.finished else "Saved before the end", run.step)
        status.loss = run.loss
        status.held_out = [(score.step, score.psnr) for score in run.held_out] if len(run.held_out) > 1 else []
        status.show_scores(run.scores)
        return status

    @property
    def is_live(self) -> bool:
        return self.control is not None

    def end(self, state: str, step: int) -> None:
        self.state = state
        self.step = step
        self.control = None

    def show_scores(self, scores: list[Score]) -> None:
        if scores:
            self.score = f"Held-out PSNR: {mean_score(scores).psnr:.2f} dB over {counted(len(scores), 'view')}"

    def show_saving(self, text: str, failed: bool = False) -> None:
        self.saved = f"{text} ({time.strftime('%H:%M:%S')})"
        self.save_failed = failed
        self.is_saving = False

    def steer(self, action: str) -> None:
        """A pause begins at the next report, so that the page shows the very state that training waits in."""
        control = self.control
        if control is None:
            return
        if action == "save":
            self.saved = "Saving…"
            self.save_failed = False
            self.is_saving = True
            control.save()
            return
        self.pause_wanted = action == "pause"
        if not self.pause_wanted:
            control.paused = False

    def describe(self) -> dict[str, object]:
        control = self.control
        state = self.state
        if control is not None and self.pause_wanted:
            state = "Paused" if control.paused else "Pausing"
        seconds_left = self.seconds_left if state == "Training" else None
        return {
            "state": state,
            "isLive": control is not None,
            "pauseWanted": self.pause_wanted,
            "step": self.step,
            "total": self.total,
            "timeLeft": f", about {tqdm.format_interval(seconds_left)} left" if seconds_left else "",
            "loss": _thinned(self.loss),
            "heldOut": _thinned(self.held_out),
            "heldOutTitle": self.held_out_title,
            "score": self.score,
            "saved": self.saved,
            "saveFailed": self.save_failed,
            "advice": self.advice,
            "adviceOnceGone": self.advice_once_gone,
        }
