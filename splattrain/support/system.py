"""The cores and memory that this process may use, inside a container too. Imports no torch."""

import ctypes
import math
import os
import sys
from collections.abc import Iterator
from pathlib import Path

import psutil

CGROUPS = Path("/sys/fs/cgroup")
MEMBERSHIP = Path("/proc/self/cgroup")


def _words(path: Path) -> list[str]:
    try:
        return path.read_text().split()
    except (OSError, UnicodeDecodeError):
        return []


def _numbers(*paths: Path) -> list[int]:
    """The integers in the files; none at all if one says "max" or -1."""
    words = [word for path in paths for word in _words(path)]
    return [int(word) for word in words] if all(word.isdigit() for word in words) else []


def _groups(controller: str) -> Iterator[Path]:
    """This process's cgroup folders and their parents, for both cgroup versions."""
    yield CGROUPS
    yield CGROUPS / controller
    for line in _words(MEMBERSHIP):
        fields = line.split(":", 2)
        if len(fields) != 3:
            continue
        _, controllers, group_path = fields
        if not controllers:  # version 2 has one tree for all controllers
            root = CGROUPS
        elif controller in controllers.split(","):
            root = CGROUPS / controller
        else:
            continue
        own = Path(group_path.lstrip("/"))
        for folder in (own, *own.parents):
            yield root / folder


def _core_limit(group: Path) -> int | None:
    numbers = _numbers(group / "cpu.max") or _numbers(group / "cpu.cfs_quota_us", group / "cpu.cfs_period_us")
    match numbers:
        case [quota, period] if period > 0:
            return math.floor(quota / period)
    return None


def usable_cores() -> int:
    cores = os.cpu_count() or 1
    if hasattr(os, "sched_getaffinity"):
        cores = len(os.sched_getaffinity(0))
    for group in _groups("cpu"):
        limit = _core_limit(group)
        if limit is not None:
            cores = min(cores, limit)
    return max(1, cores)


def _positive_variable(name: str) -> int | None:
    text = os.environ.get(name, "").split(",")[0].strip()
    return int(text) if text.isdecimal() and int(text) > 0 else None


def local_processes() -> int:
    """How many training processes share this machine."""
    return _positive_variable("LOCAL_WORLD_SIZE") or 1


def share_of_cores() -> int:
    return max(1, usable_cores() // local_processes())


def thread_count() -> int:
    """This process's share of the cores, or `OMP_NUM_THREADS` if that is set and they exist."""
    return min(usable_cores(), _positive_variable("OMP_NUM_THREADS") or share_of_cores())


def limit_library_threads() -> None:
    """Size the pools of OpenMP and BLAS. Call it before torch and NumPy are imported."""
    os.environ["OMP_NUM_THREADS"] = str(thread_count())
    for name in ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
        os.environ.setdefault(name, "1")


def _memory_limits() -> dict[Path, int]:
    """Bytes, for each of this process's cgroups that has a limit."""
    limits = {}
    for group in _groups("memory"):
        numbers = _numbers(group / "memory.max") or _numbers(group / "memory.limit_in_bytes")
        if numbers:
            limits[group] = numbers[0]
    return limits


def _anonymous_memory(group: Path) -> int:
    """The bytes in use that the kernel cannot reclaim, as it can the page cache."""
    words = _words(group / "memory.stat")
    used = dict(zip(words[::2], words[1::2], strict=False))
    return int(used.get("anon") or used.get("total_rss") or psutil.Process().memory_info().rss)


def total_memory() -> int:
    """Bytes of host memory within the cgroup's limit."""
    return min([int(psutil.virtual_memory().total), *_memory_limits().values()])


def _left_under_ulimit() -> float:
    """Bytes, under `ulimit -d`, which some clusters set for a job. Only Linux counts all allocations against it."""
    if not psutil.LINUX:
        return math.inf
    process = psutil.Process()
    limit, _ = process.rlimit(psutil.RLIMIT_DATA)
    return math.inf if limit == psutil.RLIM_INFINITY else limit - process.memory_info().data


def available_memory() -> int:
    """Bytes that can still be allocated before the kernel kills the process, or refuses."""
    available = int(min(psutil.virtual_memory().available, _left_under_ulimit()))
    for group, limit in _memory_limits().items():
        available = min(available, limit - _anonymous_memory(group))
    return max(0, available)


def return_freed_memory() -> None:
    """glibc keeps freed blocks of up to 32 MiB for later use, and they count as this process's until it is asked."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


def size_text(size: float) -> str:
    return f"{size / 2**30:.1f} GiB" if size >= 2**30 else f"{size / 2**20:.1f} MiB"
