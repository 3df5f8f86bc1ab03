"""What the benchmarks have in common: timed commands, their command lines, and tables."""

import argparse
import os
import platform
import re
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from llvmlite.binding import get_host_cpu_name

ROOT = Path(__file__).resolve().parents[1]
SPLATTRAIN = [sys.executable, "-m", "splattrain"]
HELD_OUT_PSNR = r"Held out: PSNR (\S+)"
FITTED_PSNR = r"fitted to its photo: (\S+)"
HELD_OUT_SSIM = r"Held out: PSNR .* SSIM (\S+)"
WARM_UP_STEPS = 110  # enough to compile every kernel that a run uses
ERROR_LINES = 20


@dataclass(frozen=True)
class Line:
    seconds: float  # since the command started
    text: str


@dataclass(frozen=True)
class Run:
    lines: list[Line]
    seconds: float
    peak_bytes: int
    processor_seconds: float  # zero on Windows

    def number(self, pattern: str) -> float:
        """The pattern's group in the last line that matches."""
        for line in reversed(self.lines):
            if found := re.search(pattern, line.text):
                return float(found[1])
        sys.exit(f"Error: the command printed nothing like {pattern!r}.")

    @property
    def training_seconds(self) -> float:
        """From the first report of a step to the last."""
        times = [line.seconds for line in self.lines if line.text.startswith("Step ")]
        if len(times) < 2:
            sys.exit("Error: the run was too short to time. Give it more steps.")
        return times[-1] - times[0]


def _peak_bytes(pid: int) -> int:
    """On Linux, and 0 elsewhere. `ru_maxrss` would count this process's memory as its child's."""
    try:
        status = Path(f"/proc/{pid}/status").read_text()
    except OSError:
        return 0
    found = re.search(r"VmHWM:\s+(\d+) kB", status)
    return 1024 * int(found[1]) if found else 0


def _processor_seconds_of_children() -> float:
    times = os.times()
    return times.children_user + times.children_system


def run(*command: object, listen: Callable[[str], None] = lambda _line: None, **variables: str) -> Run:
    """Run a command with further environment variables. If it fails, exit with the end of its output."""
    words = [str(word) for word in command]
    lines = []
    peak_bytes = 0
    started = time.perf_counter()
    processor_before = _processor_seconds_of_children()
    try:
        process = subprocess.Popen(
            words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, env=os.environ | variables
        )
    except FileNotFoundError:
        sys.exit(f"Error: {words[0]} is not on PATH.")
    with process:
        for text in process.stdout:
            lines.append(Line(time.perf_counter() - started, text.rstrip()))
            listen(text.rstrip())
            peak_bytes = max(peak_bytes, _peak_bytes(process.pid))
    if process.returncode != 0:
        sys.exit("\n".join(line.text for line in lines[-ERROR_LINES:]))
    processor_seconds = _processor_seconds_of_children() - processor_before
    return Run(lines, time.perf_counter() - started, peak_bytes, processor_seconds)


def new_parser(description: str) -> argparse.ArgumentParser:
    return argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)


def parse_with_train_flags(parser: argparse.ArgumentParser) -> tuple[argparse.Namespace, list[str]]:
    """The script's own arguments, and those after `--`, which are for `splattrain train`."""
    words = sys.argv[1:]
    split = words.index("--") if "--" in words else len(words)
    return parser.parse_args(words[:split]), words[split + 1 :]


def print_machine() -> None:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    print(f"{platform.machine()} {get_host_cpu_name()}, {cores} cores\n", flush=True)


def print_row(*cells: object) -> None:
    """A row of a Markdown table."""
    print("| " + " | ".join(str(cell) for cell in cells) + " |", flush=True)


def print_header(titles: Sequence[str]) -> None:
    print_row(*titles)
    print_row(*["---"] * len(titles))
