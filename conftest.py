"""Marks the test files that are slow as a whole. A single slow test carries `pytest.mark.slow` itself."""

import pytest

SLOW_FILES = (
    "tests/backends/test_cpu.py",
    "tests/backends/test_gpu.py",
    "tests/backends/test_kernel_cache.py",
    "tests/backends/test_triton.py",
    "tests/cli/",
    "tests/sfm/",
    "tests/training/test_distributed.py",
    "tests/training/test_faults.py",
    "tests/training/test_runs.py",
    "tests/training/test_size_and_memory.py",
    "tests/viewer/test_browser.py",
)


@pytest.hookimpl(tryfirst=True)  # before -m selects
def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    for item in items:
        if item.nodeid.startswith(SLOW_FILES):
            item.add_marker(pytest.mark.slow)
