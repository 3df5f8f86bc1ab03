"""Printing. A terminal gets progress bars, and a pipe plain lines as they happen."""

import os
import statistics
import sys
import time
from typing import Any, TextIO

from tqdm import tqdm

from splattrain.events import Evaluated, Event, Loading, Message, Progress, Refined, Saved
from splattrain.text import printable

_LINE_EVERY = 2.0  # seconds between two lines of progress in a pipe


def _write(text: str, stream: TextIO | None) -> None:
    if stream is None:
        return
    try:
        encoding = stream.encoding or "ascii"
        tqdm.write(printable(text).encode(encoding, "backslashreplace").decode(encoding), stream)
        stream.flush()
    except OSError:  # the reader left, or the log's disk is full: no reason to lose a run
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def say(text: str = "") -> None:
    _write(text, sys.stdout)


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
        self._job, self._printed, self._done = "", 0.0, -1

    def show(self, job: str, done: int, total: int, unit: str = "photo", detail: str = "") -> None:
        if job != self._job:
            self.close()
            self._job, self._printed, self._done = job, 0.0, -1
            if is_terminal():
                self._bar = tqdm(
                    desc=job, total=total, initial=done, unit=unit, file=sys.stdout, dynamic_ncols=True, smoothing=0.1
                )
        if self._bar is not None:
            self._bar.set_postfix_str(detail, refresh=False)
            self._bar.update(done - self._bar.n)
        elif done != self._done and (done >= total or time.monotonic() - self._printed >= _LINE_EVERY):
            self._printed, self._done = time.monotonic(), done
            say(f"{job}: {done}/{total}")

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
        self._bar, self._job = None, ""


class TrainingLog(Meter):
    """Prints events, in a pipe in the forms that OpenSplat uses."""

    def __call__(self, event: Event) -> None:
        match event:
            case Message(text, warning):
                (warn if warning else say)(text)
            case Loading(done, total):
                self.show("Loading photos", done, total)
                if done == total:
                    self.close()
            case Progress(step, total, loss, count) if is_terminal():
                self.show("Training", step, total, "step", f"loss {loss:.4f}, {count} gaussians")
                if step == total:
                    self.close()
            case Progress(step, total, loss):
                say(f"Step {step}: {loss:.6f} ({100 * step // total}%)")
            case Refined(_, culled, added, count) if not is_terminal():
                say(f"Culled {culled} gaussians, remaining {count - added}")
                say(f"Added {added} gaussians, new count {count}")
            case Saved(path):
                say(f"Wrote {path}")
            case Evaluated(scores):
                psnr, ssim = statistics.fmean(s.psnr for s in scores), statistics.fmean(s.ssim for s in scores)
                say(f"Held out: PSNR {psnr:.2f} dB, SSIM {ssim:.4f} over {len(scores)} view{'s' * (len(scores) > 1)}")
