"""Printing. A terminal gets progress bars, and a pipe plain lines as they happen."""

import io
import os
import sys
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TextIO

from tqdm import tqdm

from splattrain.events import (
    LPIPS_CONVENTION,
    Evaluated,
    Event,
    Loading,
    Message,
    Progress,
    Refined,
    Saved,
    Score,
    Scored,
    mean_score,
)
from splattrain.support.text import counted, printable

_LINE_EVERY = 2.0  # seconds between two lines of progress in a pipe
_TIME_LEFT_EVERY = 30.0  # the same, for the time left
# tqdm's own layout, but with a time left that is ours.
_BAR_WITH_TIME_LEFT = "{{l_bar}}{{bar}}| {{n_fmt}}/{{total_fmt}} [{{elapsed}}<{}, {{rate_fmt}}{{postfix}}]"

# Escape what the output's encoding lacks, as Python does on standard error.
if isinstance(sys.stdout, io.TextIOWrapper):
    sys.stdout.reconfigure(errors="backslashreplace")


def _write(text: str, stream: TextIO | None) -> None:
    if stream is None:
        return
    try:
        tqdm.write(printable(text), stream)
        stream.flush()
    except OSError:  # the reader left, or the log's disk is full: no reason to lose a run
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def say(text: str = "") -> None:
    _write(text, sys.stdout)


def say_lines(text: str) -> None:
    for line in text.splitlines():
        say(line)


def say_written(paths: Iterable[Path]) -> None:
    for path in paths:
        say(f"Wrote {path}")


def warn(text: str) -> None:
    _write(f"Warning: {text}", sys.stderr)


def fail(text: str) -> None:
    _write(f"Error: {text}", sys.stderr)


def is_terminal() -> bool:
    return sys.stdout is not None and sys.stdout.isatty()


class Meter:
    """The progress of one job after another."""

    def __init__(self) -> None:
        self._bar: Any = None
        self._job = ""
        self._printed_at = 0.0
        self._printed_done: int | None = None

    def show(
        self, job: str, done: int, total: int, unit: str = "photo", detail: str = "", layout: str | None = None
    ) -> None:
        if job != self._job:
            self._start(job, done, total, unit, layout)
        if self._bar is None:
            self._print_line(done, total)
            return
        self._bar.bar_format = layout
        self._bar.set_postfix_str(detail, refresh=False)
        self._bar.update(done - self._bar.n)

    def _start(self, job: str, done: int, total: int, unit: str, layout: str | None) -> None:
        self.close()
        self._job = job
        self._printed_at = 0.0
        self._printed_done = None
        if is_terminal():
            self._bar = tqdm(
                desc=job,
                total=total,
                initial=done,
                unit=unit,
                file=sys.stdout,
                dynamic_ncols=True,
                smoothing=0.1,
                bar_format=layout,
            )

    def _print_line(self, done: int, total: int) -> None:
        is_due = done >= total or time.monotonic() - self._printed_at >= _LINE_EVERY
        if is_due and done != self._printed_done:
            self._printed_at = time.monotonic()
            self._printed_done = done
            say(f"{self._job}: {done}/{total}")

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
        self._bar = None
        self._job = ""


def say_adjusted_scores(mean: Score) -> None:
    say(f"Those are raw scores. With each render's colours fitted to its photo: {mean.fitted_psnr:.2f} dB")
    if mean.aligned_psnr is not None:
        say(f"They are from the cameras as given. With each camera aligned to its photo: {mean.aligned_psnr:.2f} dB")
    if mean.lpips is not None:
        say(f"LPIPS is by {LPIPS_CONVENTION}")


def _scores_text(scores: list[Score]) -> str:
    mean = mean_score(scores)
    lpips = "" if mean.lpips is None else f", LPIPS {mean.lpips:.4f}"
    return f"PSNR {mean.psnr:.2f} dB, SSIM {mean.ssim:.4f}{lpips} over {counted(len(scores), 'view')}"


class TrainingLog(Meter):
    """Prints events, in a pipe in the forms that OpenSplat uses."""

    def __init__(self) -> None:
        super().__init__()
        self._next_time_left = 0.0

    def _show_bar(self, progress: Progress) -> None:
        detail = f"loss {progress.loss:.4f}, {progress.count} gaussians"
        time_left = "?" if progress.seconds_left is None else tqdm.format_interval(progress.seconds_left)
        self.show("Training", progress.step, progress.total, "step", detail, _BAR_WITH_TIME_LEFT.format(time_left))
        if progress.step == progress.total:
            self.close()

    def show_pause(self, step: int) -> None:
        """The next progress starts a new bar, whose speed leaves the pause out."""
        self.close()
        say(f"Paused at step {step}. Press Resume in the viewer to go on")

    def _print_progress(self, progress: Progress) -> None:
        say(f"Step {progress.step}: {progress.loss:.6f} ({100 * progress.step // progress.total}%)")
        if progress.seconds_left and time.monotonic() >= self._next_time_left:
            self._next_time_left = time.monotonic() + _TIME_LEFT_EVERY
            say(f"Time left: about {tqdm.format_interval(progress.seconds_left)}")

    def __call__(self, event: Event) -> None:
        match event:
            case Message(text, warning=True):
                warn(text)
            case Message(text):
                say(text)
            case Loading(done, total):
                self.show("Loading photos", done, total)
                if done == total:
                    self.close()
            case Progress() if is_terminal():
                self._show_bar(event)
            case Progress():
                self._print_progress(event)
            case Refined(_, culled, added, count) if not is_terminal():
                say(f"Culled {culled} gaussians, remaining {count - added}")
                say(f"Added {added} gaussians, new count {count}")
            case Saved(path):
                say(f"Wrote {path}")
            case Scored(step, scores):
                say(f"Held out at step {step}: {_scores_text(scores)}")
            case Evaluated(scores):
                say(f"Held out: {_scores_text(scores)}")
                say_adjusted_scores(mean_score(scores))
