"""The viewer of a run in progress."""

import contextlib
import time
from collections.abc import Callable
from pathlib import Path

from splattrain.events import (
    Control,
    Evaluated,
    Event,
    Loading,
    Message,
    Progress,
    Saved,
    Scored,
    mean_score,
    score_some,
    snapshot_within,
)
from splattrain.formats.cameras_json import from_entries
from splattrain.formats.splat import is_splat_name
from splattrain.geometry.gaussians import Gaussians
from splattrain.geometry.splat import Splat
from splattrain.storage.record import Record, read_record, record_path
from splattrain.storage.splat_file import SplatFile
from splattrain.support.errors import SplatTrainError, reason
from splattrain.support.shell import command_line
from splattrain.support.text import counted, printable
from splattrain.training.output.block_checkpoint import read_any_header
from splattrain.training.output.paths import DEFAULT_OUTPUT
from splattrain.training.run import Job, Outcome
from splattrain.viewer.photos import Photos
from splattrain.viewer.run_status import RunStatus
from splattrain.viewer.viewer import Viewer

_COPYING_SHARE = 0.015  # of the run's time, for copying the splat for the browser
_SCORING_SHARE = 0.015  # and for the held-out curve
_MOST_COPIED_BYTES = 2**29  # past 2.2 million Gaussians, a copy has fewer degrees of view-dependent colour
_SHORTEST_GAP = 1.0  # seconds between two copies, or two scores
_FIRST_SCORING_SECONDS = 0.1  # the most that counts of the first, which may also load kernels
_SCORED_VIEWS = 2
_LIMITS_RENEWAL = 4  # the camera's limits are worked out anew once the step has grown by this factor


class LiveViewer:
    """Call it with each event. While no browser is connected, it copies and scores nothing."""

    def __init__(
        self,
        job: Job,
        control: Control,
        address: tuple[str, int],
        stays_open: bool,
        show_pause: Callable[[int], None],
    ) -> None:
        """`stays_open` is for editing, if the run finishes. `show_pause` gets the step at which a pause begins."""
        scene = job.scene
        config = job.config or scene.config
        output = job.output or DEFAULT_OUTPUT
        self.view_command = command_line("splattrain", "view", output)
        self._show_pause = show_pause
        self._scene = scene
        self._config = config
        self._control = control
        self._status = RunStatus(config.num_iters, control)
        self._status.advice = (
            "Editing starts when the run has finished" if stays_open else f"To edit it afterwards: {self.view_command}"
        )
        if job.resume is not None:
            self._show_earlier_steps(job.resume)
        self._scores_itself = bool(scene.held_out_views) and not config.eval_every
        if not scene.held_out_views:
            self._status.score = "Train with --eval for a held-out curve"
        self._record: Record | None = None
        self._cameras = scene.named_cameras()
        self._copied_at = 0.0
        self._copying_seconds = 0.0
        self._next_score = 0.0
        self._has_scored = False
        self._next_limits_step = 0
        self.viewer = Viewer(output, Photos(lambda: scene), config.background, self._status, address)

    def _show_earlier_steps(self, checkpoint: Path) -> None:
        header = read_any_header(checkpoint)
        self._status.total = max(self._status.total, header.total_steps)
        self._status.step = header.step
        self._status.loss = header.history.loss_curve()
        self._status.held_out = [(score.step, score.psnr) for score in header.history.held_out]

    def __call__(self, event: Event) -> None:
        status = self._status
        match event:
            case Loading(done, total):
                status.state = f"Loading photo {done} of {total}" if done < total else "Preparing"
            case Message(text, warning=True):
                self.viewer.warn(text)
                if status.is_saving:
                    status.show_saving(f"Not saved. {printable(text)}", failed=True)
            case Saved(path):
                self.viewer.withdraw_warnings(f"Cannot write {path}:")
                if is_splat_name(path.name):
                    self._show_saved(path)
            case Scored(step, scores):
                status.held_out.append((step, mean_score(scores).psnr))
            case Evaluated(scores):
                status.show_scores(scores)
            case Progress():
                self._show_progress(event)

    def _show_saved(self, path: Path) -> None:
        step = self._status.step
        with contextlib.suppress(SplatTrainError):
            self._record = read_record(record_path(path))
            step = self._record.run.step if self._record.run else step
        self._status.show_saving(f"Saved {printable(path.name)} at step {step:,}")
        self._status.advice_once_gone = f"To see and edit it: {self.view_command}"

    def _with_cameras(self, gaussians: Gaussians) -> Splat:
        return Splat(gaussians, self._cameras)

    def _copy_is_due(self) -> bool:
        snapshot = self.viewer.snapshot
        seconds = self._copying_seconds + (snapshot.packing_seconds if snapshot else 0)
        has_waited = time.monotonic() - self._copied_at >= max(_SHORTEST_GAP, seconds / _COPYING_SHARE)
        return self.viewer.is_watched and self.viewer.has_sent_snapshot and has_waited

    def _copy(self, progress: Progress) -> None:
        self._copied_at = time.monotonic()
        gaussians = snapshot_within(progress, _MOST_COPIED_BYTES)
        if len(gaussians):
            keeps_limits = progress.step < self._next_limits_step
            self.viewer.show(self._with_cameras(gaussians), keeps_limits)
            if not keeps_limits:
                self._next_limits_step = _LIMITS_RENEWAL * progress.step
        self._copying_seconds = time.monotonic() - self._copied_at

    def _score(self, progress: Progress) -> None:
        status = self._status
        started = time.monotonic()
        scores = score_some(progress, _SCORED_VIEWS)
        seconds = time.monotonic() - started
        if not self._has_scored:
            seconds = min(seconds, _FIRST_SCORING_SECONDS)
            status.held_out.clear()  # those of a checkpoint are of other views
        self._has_scored = True
        self._next_score = started + max(_SHORTEST_GAP, seconds / _SCORING_SHARE)
        self._scores_itself = bool(scores)
        if scores:
            status.held_out_title = f"PSNR of {counted(len(scores), 'held-out view')}"
            status.held_out.append((progress.step, mean_score(scores).psnr))

    def _show_progress(self, progress: Progress) -> None:
        status = self._status
        status.state = "Training" if progress.step < progress.total else "Saving and scoring"
        status.step = progress.step
        status.total = progress.total
        status.seconds_left = progress.seconds_left
        status.loss.append((progress.step, progress.loss))
        pausing = status.pause_wanted  # read once: a click changes it from the server's thread
        try:
            if pausing or self._copy_is_due():
                self._copy(progress)
            score_is_due = time.monotonic() >= self._next_score or progress.step == progress.total
            if self._scores_itself and self.viewer.is_watched and score_is_due:
                self._score(progress)
        except (MemoryError, RuntimeError) as error:  # a picture is not worth a run
            self.viewer.warn(f"The viewer missed step {progress.step}: {reason(error)}")
        self._control.paused = pausing and status.pause_wanted
        if self._control.paused:
            self._show_pause(progress.step)

    def finish(self, outcome: Outcome, stays_open: bool) -> None:
        self._status.end("Finished" if outcome.finished else "Stopped", outcome.step)
        self._status.advice = "" if stays_open else self._status.advice_once_gone
        if not (stays_open or self.viewer.is_watched) or not len(gaussians := outcome.read_gaussians()):
            return
        if self._record is not None:
            self._cameras = from_entries(self._record.cameras)  # training may have refined them
        if stays_open:
            run = self._record.run if self._record else None
            self.viewer.show_for_editing(SplatFile(self._with_cameras(gaussians), run, self._config), self._scene)
        else:
            self.viewer.show(self._with_cameras(gaussians))

    def __enter__(self) -> "LiveViewer":
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        if self._status.is_live:
            self._status.end("Failed" if isinstance(error, Exception) else "Stopped", self._status.step)
            if isinstance(error, Exception):
                self.viewer.warn(str(error))
        self.viewer.close()
