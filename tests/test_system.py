import os

import pytest

from splattrain.support import system


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """16 cores in the affinity mask, and a cgroup tree to fill."""
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(16), raising=False)
    monkeypatch.setattr(system, "CGROUPS", tmp_path)
    monkeypatch.setattr(system, "MEMBERSHIP", tmp_path / "membership")
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)

    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)

    return write


@pytest.mark.parametrize(
    ("files", "variables", "threads"),
    [
        ({}, {}, 16),
        ({"cpu.max": "max 100000"}, {}, 16),
        ({"cpu.max": "350000 100000"}, {}, 3),
        ({"cpu.max": "20000 100000"}, {}, 1),
        ({"cpu/cpu.cfs_quota_us": "400000", "cpu/cpu.cfs_period_us": "100000"}, {}, 4),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, {}, 16),
        ({"membership": "0::/a/b", "a/cpu.max": "200000 100000", "a/b/cpu.max": "max 100000"}, {}, 2),
        ({}, {"OMP_NUM_THREADS": "5,2"}, 5),
        ({}, {"OMP_NUM_THREADS": "many"}, 16),
        ({"cpu.max": "200000 100000"}, {"OMP_NUM_THREADS": "64"}, 2),
        ({}, {"LOCAL_WORLD_SIZE": "4"}, 4),
    ],
)
def test_thread_count(machine, monkeypatch, files, variables, threads):
    machine(files)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert system.thread_count() == threads


@pytest.mark.parametrize(
    "files",
    [
        {"memory.max": "5000", "memory.stat": "file 900\nanon 1000"},
        {"memory/memory.limit_in_bytes": "5000", "memory/memory.stat": "total_rss 1000"},
    ],
)
def test_memory_within_a_cgroup(machine, files):
    machine(files)
    assert (system.total_memory(), system.available_memory()) == (5000, 4000)
