"""Long checks that run only when the files that they are about have changed since they last passed.

A test joins a group by carrying the group's marker. `.ci/passed.json` holds a digest of each group's files as they
were when it last passed, so no base commit is needed. While the digest matches, the group is skipped.
`.ci/run record` runs all the groups and rewrites that file.
"""

import hashlib
import json

import pytest

RECORD = ".ci/passed.json"
# Other versions of the libraries, or a release, run every group.
_ALWAYS = [".ci/locks/tested.txt", "splattrain/support/version.py"]
PATTERNS_BY_MARKER = {
    "gpu_code": [
        *_ALWAYS,
        "splattrain/backends/*.py",
        "splattrain/backends/gpu/**/*.py",
        "splattrain/backends/selfcheck/*.py",
        "scripts/benchmark_gpu.py",
        "tests/backends/test_gpu_benchmark.py",
        "tests/backends/test_gpu_commands.py",
        "tests/backends/test_ptx.py",
        "tests/backends/test_triton.py",
        "tests/support/ptx/*.py",
        "tests/support/strict_device/*.py",
        "tests/support/gpu_paths.py",
        "tests/support/standins.py",
        "tests/support/triton_compile.py",
    ],
    "cpu_targets": [
        *_ALWAYS,
        "splattrain/backends/*.py",
        "splattrain/backends/cpu/*.py",
        "splattrain/geometry/gaussians.py",
        "tests/backends/test_cpu.py",
        "tests/backends/test_kernel_cache.py",
        "tests/support/cross_compile.py",
    ],
    "scripts": [
        *_ALWAYS,
        "pyproject.toml",
        "scripts/check-gpu.sh",
        "scripts/constraints.txt",
        "scripts/install-*.sh",
        "tests/test_check_gpu.py",
        "tests/test_install_scripts.py",
    ],
}


def _files_of(root, patterns):
    files = set()
    for pattern in patterns:
        found = list(root.glob(pattern))
        if not found:
            raise pytest.UsageError(f"No file matches {pattern}. Correct it in {__file__}.")
        files.update(found)
    return sorted(files)


def _digest(root, files):
    digest = hashlib.sha256()
    for file in files:
        digest.update(file.relative_to(root).as_posix().encode())
        digest.update(hashlib.sha256(file.read_bytes()).digest())
    return digest.hexdigest()


def pytest_addoption(parser):
    parser.addoption(
        "--record-passed",
        action="store_true",
        help=f"run only the tests that wait for a change, all of them, and rewrite {RECORD} if they pass",
    )


def pytest_configure(config):
    for marker in PATTERNS_BY_MARKER:
        config.addinivalue_line("markers", f"{marker}: runs only when its files have changed; see {__name__}")
    config.pluginmanager.register(_Gate(config))


class _Gate:
    def __init__(self, config):
        self._root = config.rootpath
        self._record = self._root / RECORD
        self._is_recording = config.getoption("--record-passed")
        if self._is_recording and (config.option.file_or_dir or config.option.keyword or config.option.markexpr):
            raise pytest.UsageError("--record-passed chooses the tests itself. Give no paths, -k or -m with it.")
        self._files = {}
        if self._is_recording or self._record.exists():  # the Docker images have no .ci, and skip nothing
            self._files = {marker: _files_of(self._root, patterns) for marker, patterns in PATTERNS_BY_MARKER.items()}
        self._digests = {marker: _digest(self._root, files) for marker, files in self._files.items()}
        self._outcomes = set()

    def _markers_of(self, item):
        markers = [marker for marker in self._files if item.get_closest_marker(marker)]
        for marker in markers:
            if item.path not in self._files[marker]:
                raise pytest.UsageError(f"{item.path} uses the marker {marker}. Add it to that group in {__file__}.")
        return markers

    def pytest_collection_modifyitems(self, items):
        if self._is_recording:
            items[:] = [item for item in items if self._markers_of(item)]
        elif self._record.exists():
            passed = json.loads(self._record.read_text())
            unchanged = {marker for marker, digest in self._digests.items() if passed.get(marker) == digest}
            for item in items:
                markers = self._markers_of(item)
                if markers and unchanged.issuperset(markers):
                    item.add_marker(pytest.mark.skip(reason=f"unchanged since it passed; see {RECORD}"))

    def pytest_collectreport(self, report):
        is_in_a_group = any(self._root / report.nodeid in files for files in self._files.values())
        if report.skipped and is_in_a_group:
            self._outcomes.add("skipped")

    def pytest_runtest_logreport(self, report):
        self._outcomes.add(report.outcome)

    def pytest_sessionfinish(self, session, exitstatus):
        is_worker = hasattr(session.config, "workerinput")  # of xdist, which sees only its own tests
        if not self._is_recording or is_worker or exitstatus != pytest.ExitCode.OK:
            return
        if self._outcomes == {"passed"}:
            self._record.write_text(json.dumps(self._digests, indent=2) + "\n")
        else:
            print(f"\nSome tests were skipped, so {RECORD} stays as it is. It takes Linux, a C compiler and no GPU.")
            session.exitstatus = pytest.ExitCode.TESTS_FAILED
