"""The cores and memory that this process may use, inside a container too. Imports no torch."""

import math
import os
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
    yield from (CGROUPS, CGROUPS / controller)
    for line in _words(MEMBERSHIP):
        fields = line.split(":", 2)
        if len(fields) == 3 and (not fields[1] or controller in fields[1].split(",")):
            root, own = CGROUPS / controller if fields[1] else CGROUPS, Path(fields[2].lstrip("/"))
            yield from (root / folder for folder in (own, *own.parents))


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for group in _groups("cpu"):
        quota = _numbers(group / "cpu.max") or _numbers(group / "cpu.cfs_quota_us", group / "cpu.cfs_period_us")
        if len(quota) == 2 and quota[1]:
            cores = min(cores, math.floor(quota[0] / quota[1]))
    return max(1, cores)


def _positive_variable(name: str) -> int | None:
    text = os.environ.get(name, "").split(",")[0].strip()
    return int(text) if text.isdecimal() and int(text) > 0 else None


def local_processes() -> int:
    """How many training processes share this machine."""
    return _positive_variable("LOCAL_WORLD_SIZE") or 1


def thread_count() -> int:
    """This process's share of the cores, or `OMP_NUM_THREADS` if that is set and they exist."""
    cores = usable_cores()
    return min(cores, _positive_variable("OMP_NUM_THREADS") or max(1, cores // local_processes()))


def limit_library_threads() -> None:
    """Size the pools of OpenMP and BLAS. Call it before torch and NumPy are imported."""
    os.environ["OMP_NUM_THREADS"] = str(thread_count())
    for name in ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
        os.environ.setdefault(name, "1")


def total_memory() -> int:
    """Bytes of host memory within the cgroup's limit."""
    limits = [limit for group in _groups("memory") for limit in _memory_limit(group)]
    return min([int(psutil.virtual_memory().total), *limits])


def _memory_limit(group: Path) -> list[int]:
    return _numbers(group / "memory.max") or _numbers(group / "memory.limit_in_bytes")


def available_memory() -> int:
    """Bytes that can still be allocated before the kernel kills the process."""
    available = int(psutil.virtual_memory().available)
    for group in _groups("memory"):
        for limit in _memory_limit(group):
            words = _words(group / "memory.stat")
            used = dict(zip(words[::2], words[1::2], strict=False))
            anonymous = used.get("anon") or used.get("total_rss") or psutil.Process().memory_info().rss
            available = min(available, limit - int(anonymous))
    return max(0, available)


def size_text(size: float) -> str:
    return f"{size / 2**30:.1f} GiB" if size >= 2**30 else f"{size / 2**20:.1f} MiB"
