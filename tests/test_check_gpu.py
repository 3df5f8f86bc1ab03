"""`scripts/check-gpu.sh`, over stand-ins for the programs that it runs. They print what they were asked to do."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
ECHO = "import sys\nprint(*sys.argv[1:])\n"
PIP = ECHO + "print(open(sys.argv[-1]).read())\n"
SPLATTRAIN = """
import os, sys, time
print(*sys.argv[1:])
if sys.argv[1] == os.environ.get("HANGS"):
    time.sleep(600)
sys.exit(3 if os.environ.get("FAILS") in sys.argv else 0)
"""
TORCH = """
from types import SimpleNamespace
__version__ = "2.9"
version = SimpleNamespace(cuda="12.8", hip=None)
cuda = SimpleNamespace(get_device_properties=lambda index: "A card")
"""
STAND_INS = {
    "splattrain/__init__.py": "",
    "splattrain/__main__.py": SPLATTRAIN,
    "splattrain/backends/gpu/devices.py": "import os\ndef gsplat_fault():\n    return os.environ.get('GSPLAT_FAULT')\n",
    "scripts/benchmark_gpu.py": "import os, time\nprint('timing')\ntime.sleep(600 * ('HANGS' in os.environ))\n",
    "gsplat.py": "",
    "torch.py": TORCH,
    "pip.py": PIP,
    "pytest.py": ECHO,
    "pyproject.toml": (ROOT / "pyproject.toml").read_text(),
    "scripts/check-gpu.sh": (ROOT / "scripts/check-gpu.sh").read_text(),
}

pytestmark = [pytest.mark.scripts, pytest.mark.skipif(sys.platform != "linux", reason="the script is for Linux")]


@pytest.fixture
def check(tmp_path):
    """Gives the exit status, each part's result, and the report."""
    for name, text in STAND_INS.items():
        (tmp_path / name).parent.mkdir(exist_ok=True, parents=True)
        (tmp_path / name).write_text(text)

    def run(*flags, **variables):
        variables |= {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "PYTHONPATH": ""}
        command = ["bash", "scripts/check-gpu.sh", *flags]
        done = subprocess.run(command, cwd=tmp_path, env=os.environ | variables, capture_output=True, text=True)
        report = tmp_path / "gpu-report.txt"
        text = report.read_text() if report.exists() else done.stderr
        return done.returncode, dict(re.findall(r"^([a-z-]+) +(passed|FAILED|skipped)", text, re.MULTILINE)), text

    return run


def test_every_path_is_trained_and_wheels_need_no_network(check, tmp_path):
    (tmp_path / "my wheels").mkdir()
    status, results, report = check("--wheels", "my wheels")
    assert status == 0 and list(results.values()) == ["passed"] * 10
    for words in ("--no-index --find-links my wheels", "gsplat==1.5.3", "plyfile>=", "A card", "-m gpu", "timing"):
        assert words in report
    assert re.findall(r"^train .*splat.ply (.*)$", report, re.MULTILINE) == [
        "--rasterizer triton",
        "--rasterizer gsplat",
        "--optimizer torch",
    ]


def test_the_check_goes_on_past_parts_that_fail(check):
    status, results, report = check(FAILS="triton", GSPLAT_FAULT="no nvcc")
    assert status == 1 and "no nvcc" in report
    assert [name for name in results if results[name] == "FAILED"] == ["train-triton", "build-gsplat"]
    assert results["train-gsplat-fused"] == "skipped" and results["benchmark"] == "passed"


def test_a_part_that_hangs_is_stopped_at_its_deadline_and_keeps_its_output(check):
    status, results, report = check(HANGS="benchmark", CHECK_GPU_SECONDS_SPENT="524")
    assert status == 1 and results["benchmark"] == "FAILED" and "timing" in report


def test_a_missing_folder_is_one_clear_error(check):
    status, _, error = check("--wheels", "nowhere")
    assert status == 2 and "'nowhere' is no folder" in error
