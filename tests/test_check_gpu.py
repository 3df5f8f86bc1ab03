"""`scripts/check-gpu.sh`, over stand-ins for the programs that it runs. They print what they were asked to do."""

import os
import re
import subprocess
import sys
import time
from importlib import metadata
from pathlib import Path

import psutil
import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support.runs import TIMEOUT, succeed

ROOT = Path(__file__).parents[1]
ECHO = "import os, sys, time\nprint(*sys.argv[1:])\n"
PIP = ECHO + "sys.exit(any(word.startswith(os.environ.get('NO_WHEEL', '?')) for word in sys.argv))\n"
SPLATTRAIN = (
    ECHO
    + """
if sys.argv[1] == os.environ.get("HANGS"):
    print("hanging in process", os.getpid())
    open("hanging", "w").close()
    time.sleep(600)
sys.exit(3 if os.environ.get("FAILS") in sys.argv else 0)
"""
)
TORCH = """
from types import SimpleNamespace
__version__ = "2.9"
version = SimpleNamespace(cuda="12.8", hip=None)
cuda = SimpleNamespace(get_device_properties=lambda index: "A card")
"""
SELECT = """
from types import SimpleNamespace
parse_device = lambda *_: None
open_backend = lambda *_: SimpleNamespace(description="A card")
"""
STAND_INS = {
    "splattrain/__init__.py": "",
    "splattrain/__main__.py": SPLATTRAIN,
    "splattrain/backends/select.py": SELECT,
    "splattrain/backends/backend.py": "BackendOptions = dict\n",
    "splattrain/backends/gpu/timing.py": "milliseconds_per_step = lambda _: 1.5\n",
    "splattrain/backends/gpu/devices.py": "import os\ndef gsplat_fault():\n    return os.environ.get('GSPLAT_FAULT')\n",
    "splattrain/scene/synthetic.py": "write_demo_scene = print\n",
    "scripts/benchmark_gpu.py": "import os, time\nprint('timing')\ntime.sleep(600 * ('HANGS' in os.environ))\n",
    "gsplat.py": "",
    "torch.py": TORCH,
    "pip.py": PIP,
    "pytest.py": ECHO,
    "pyproject.toml": (ROOT / "pyproject.toml").read_text(),
    "scripts/check-gpu.sh": (ROOT / "scripts/check-gpu.sh").read_text(),
}

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the script is for Linux")


@pytest.fixture
def start(tmp_path):
    for name, text in STAND_INS.items():
        (tmp_path / name).parent.mkdir(exist_ok=True, parents=True)
        (tmp_path / name).write_text(text)

    def start_script(*flags, **variables):
        variables |= {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "PYTHONPATH": ""}
        command = ["bash", "scripts/check-gpu.sh", *flags]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen(command, cwd=tmp_path, env=os.environ | variables, **pipes)

    return start_script


def results_in(report):
    return dict(re.findall(r"^==== ([a-z-]+) +(passed|FAILED|skipped)", report, re.MULTILINE))


@pytest.fixture
def check(start, tmp_path):
    """Gives the exit status, each part's result, and the report."""

    def run(*flags, **variables):
        script = start(*flags, **variables)
        _, errors = script.communicate(timeout=TIMEOUT)
        report = tmp_path / "gpu-report.txt"
        text = report.read_text() if report.exists() else errors
        return script.returncode, results_in(text), text

    return run


@pytest.mark.scripts
def test_every_path_is_trained_and_wheels_need_no_network(check, tmp_path):
    (tmp_path / "my wheels").mkdir()
    status, results, report = check("--wheels", "my wheels")
    assert status == 0 and list(results.values()) == ["passed"] * 13
    assert list(results)[:3] == ["machine", "install", "check-triton"]
    for words in (
        "--no-index --find-links my wheels",
        "gsplat==1.5.3",
        "plyfile>=",
        "takes 1.5 ms",
        "-m gpu",
        "timing",
    ):
        assert words in report
    assert re.findall(r"^train .*splat.ply (.*)$", report, re.MULTILINE) == [
        "--rasterizer triton",
        "--rasterizer gsplat",
        "--optimizer torch",
    ]


@pytest.mark.scripts
def test_the_check_goes_on_past_parts_that_fail(check):
    status, results, report = check(FAILS="triton", GSPLAT_FAULT="no nvcc", NO_WHEEL="openexr")
    assert status == 1 and "no nvcc" in report
    assert {name for name in results if results[name] == "FAILED"} == {"install", "train-triton", "build-gsplat"}
    assert results["train-gsplat-fused"] == "skipped" and results["benchmark"] == "passed"
    assert re.search(r"^install --quiet --no-compile typer\S+$", report, re.MULTILINE)  # in spite of the missing wheel


@pytest.mark.scripts
def test_a_part_that_hangs_is_stopped_at_its_deadline_and_keeps_its_output(check):
    status, results, report = check(HANGS="benchmark", CHECK_GPU_SECONDS_SPENT="524")
    assert status == 1 and results["benchmark"] == "FAILED" and "timing" in report


@pytest.mark.scripts
def test_a_check_that_is_cut_off_leaves_its_report_and_no_process(start, tmp_path):
    script = start(HANGS="demo")
    while not (tmp_path / "hanging").exists():
        assert script.poll() is None
        time.sleep(0.05)
    report = tmp_path / "gpu-report.txt"
    assert results_in(report.read_text())["train-triton"] == "passed"
    script.terminate()
    script.communicate(timeout=TIMEOUT)
    assert script.returncode == 1 and results_in(report.read_text())["cpu-demo"] == "FAILED"
    assert not psutil.pid_exists(int(re.search(r"hanging in process (\d+)", report.read_text())[1]))


@pytest.mark.scripts
def test_a_missing_folder_is_one_clear_error(check):
    status, _, error = check("--wheels", "nowhere")
    assert status == 2 and "'nowhere' is no folder" in error


def needed_by(requirements):
    """The names of these distributions, and of all that they need in turn."""
    names = set()
    for requirement in map(Requirement, requirements):
        if requirement.marker is None or requirement.marker.evaluate({"extra": ""}):
            names |= {canonicalize_name(requirement.name)} | needed_by(metadata.requires(requirement.name) or ())
    return names


WITHOUT_MODULES = """
import sys
hidden, *sys.argv[1:] = sys.argv[1:]
sys.modules.update(dict.fromkeys(hidden.split()))
import pytest
sys.exit(pytest.main())
"""


@pytest.mark.slow
def test_the_real_pytest_finds_every_gpu_test_with_only_the_dependencies():
    script = (ROOT / "scripts/check-gpu.sh").read_text()
    files = [ROOT / "tests" / name for name in re.search(r"GPU_TESTS=\((.*?)\)", script, re.DOTALL)[1].split()]
    takes_a_gpu = re.compile(r"^@pytest\.mark\.gpu$|^def test_.*\bnew_backend\b", re.MULTILINE)
    assert set(files) == {file for file in ROOT.glob("tests/**/test_*.py") if takes_a_gpu.search(file.read_text())}

    kept = needed_by(["splattrain", "pytest", "triton"])
    hidden = [
        module
        for module, distributions in metadata.packages_distributions().items()
        if module.isidentifier() and kept.isdisjoint(map(canonicalize_name, distributions))
    ]
    assert {"hypothesis", "pycolmap", "gsplat"} <= set(hidden)
    hidden = " ".join(set(hidden) - {"splattrain", "tests", "__pycache__"})
    arguments = ["-m", "gpu", "-q", "-p", "no:cacheprovider", *files]
    variables = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    log = succeed("-c", WITHOUT_MODULES, hidden, *arguments, program=[sys.executable], env=variables, cwd=ROOT)
    assert int(re.search(r"(\d+) skipped", log)[1]) > 100 and "error" not in log
