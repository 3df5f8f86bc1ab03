"""What the benchmarks share."""

import os
import platform
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]
SHARED = ROOT.parent / "shared"  # the real scenes, the sketch and the judge
SPLATTRAIN = [sys.executable, "-m", "splattrain"]

# The sketch and the judge must write nothing beside themselves.
os.environ.setdefault("NUMBA_CACHE_DIR", str(Path(tempfile.gettempdir()) / "splattrain-benchmark-kernels"))
os.environ["PYTHONDONTWRITEBYTECODE"], sys.dont_write_bytecode = "1", True


class Run(NamedTuple):
    lines: list[tuple[float, str]]  # each with the seconds since the start
    seconds: float
    peak_bytes: int

    def number(self, pattern: str) -> float:
        """The group of the last line that matches."""
        return [float(found[1]) for _, line in self.lines if (found := re.search(pattern, line))][-1]

    @property
    def training_seconds(self) -> float:
        """From the first report of a step to the last."""
        times = [when for when, line in self.lines if line.startswith("Step ")]
        return times[-1] - times[0]


def _peak_bytes(pid: int) -> int:
    """On Linux. `ru_maxrss` would count this process's memory as its child's."""
    try:
        return 1024 * int(re.findall(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[0])
    except (OSError, IndexError):
        return 0


def run(*command: object, **variables: str) -> Run:
    started = time.perf_counter()
    process = subprocess.Popen(
        list(map(str, command)), stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, env=os.environ | variables
    )
    lines, peak = [], 0
    for line in process.stdout:
        lines.append((time.perf_counter() - started, line.rstrip()))
        peak = max(peak, _peak_bytes(process.pid))
    if process.wait():
        sys.exit("\n".join(line for _, line in lines[-20:]))
    return Run(lines, time.perf_counter() - started, peak)


def judge(scene: Path, splat: Path, shrink: int = 1) -> float:
    return run(sys.executable, SHARED / "tools/judge.py", scene, splat, "--shrink", shrink).number(r"^([\d.]+)$")


def require_shared() -> None:
    if not (SHARED / "sketch").is_dir():
        sys.exit(f"Error: this benchmark needs the scenes, sketch and judge in {SHARED}.")


def print_machine() -> None:
    from llvmlite.binding import get_host_cpu_name

    from splattrain.backends.cpu.totals import register_lanes
    from splattrain.system import thread_count

    print(f"{platform.machine()} {get_host_cpu_name()}, {register_lanes()} lanes, {thread_count()} threads", flush=True)


def verdict(name: str, value: float, low: float = -float("inf"), high: float = float("inf")) -> None:
    target = f">= {low:g}" if low > -float("inf") else f"<= {high:g}"
    print(f"{name}: {value:.3f} (target {target}: {'met' if low <= value <= high else 'MISSED'})", flush=True)
