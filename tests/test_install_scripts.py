"""The install scripts' own decisions, with a stand-in for torch and a pip that only takes notes."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from packaging.requirements import Requirement

SCRIPTS = Path(__file__).parents[1] / "scripts"
STAND_INS = {
    "torch.py": "class version:\n    hip = cuda = None\n",
    "pip.py": "import sys\nprint('torch==2.8.0' if sys.argv[1] == 'list' else ' '.join(['pip', *sys.argv[1:]]))\n",
    "triton.py": "",
    "splattrain/__init__.py": "",
    "splattrain/api.py": "",
    "apex/__init__.py": "",
    "apex/optimizers.py": "",
    "amp_C.py": "def __getattr__(name):\n    return None\n",  # like ROCm's shim, it answers to any name
}
KERNELS = """
#include <Python.h>
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "amp_C"};
PyMODINIT_FUNC PyInit_amp_C(void) {
    PyObject *module = PyModule_Create(&definition);
    PyModule_AddIntConstant(module, "multi_tensor_adam", 1);
    return module;
}
"""

pytestmark = [pytest.mark.scripts, pytest.mark.skipif(sys.platform != "linux", reason="the scripts are for Linux")]


@pytest.fixture
def install(tmp_path):
    """Runs a script. This torch has no GPU build, so Apex cannot be built."""
    for name, text in STAND_INS.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    variables = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "PYTHONPATH": str(tmp_path)}

    def run(script, *steps):
        command = [SCRIPTS / script, *steps]
        return subprocess.run(command, cwd=tmp_path, env=os.environ | variables, capture_output=True, text=True)

    return run


def test_a_shim_is_not_taken_for_apexs_kernels(install):
    done = install("install-apex.sh")
    assert done.returncode == 1 and "not a CUDA build" in done.stderr


@pytest.mark.parametrize("place", ["amp_C.so", "apex/amp_C.so"])
def test_compiled_kernels_are_found_where_either_fork_puts_them(install, tmp_path, place):
    headers = Path(sysconfig.get_path("include"))
    if not shutil.which("cc") or not (headers / "Python.h").exists():
        pytest.skip("needs a C compiler and Python's headers")
    compiler = ["cc", "-shared", "-fPIC", f"-I{headers}", "-o", tmp_path / place, "-x", "c", "-"]
    subprocess.run(compiler, input=KERNELS, text=True, check=True)
    assert "already installed" in install("install-apex.sh").stdout


@pytest.mark.parametrize("platform", ["cuda", "rocm"])
def test_an_images_last_steps_survive_apex_and_install_pytest_but_no_gsplat(install, platform):
    lines = (SCRIPTS.parent / f"Dockerfile.{platform}").read_text().splitlines()
    steps = [step for line in lines if line.startswith("RUN scripts/") for step in line.split()[2:]]
    done = install(f"install-{platform}.sh", *(step for step in steps if step != "gsplat"))
    assert done.returncode == 0 and "torch's fused Adam" in done.stderr
    assert ("its own Triton blend" in done.stderr) == (platform == "rocm")
    assert " pytest " in done.stdout
    assert not any(word in done.stdout for word in (" gsplat", "cuda,", "dev]"))
    assert install(f"install-{platform}.sh", "apex").returncode == 1


@pytest.mark.parametrize(("name", "version"), [("typer", "0.16.0"), ("scipy", "1.15.3")])
def test_the_constraints_admit_releases_for_python_3_10_and_numpy_1_26_2(name, version):
    lines = (SCRIPTS / "constraints.txt").read_text().splitlines()
    requirements = [Requirement(line) for line in lines if not line.startswith("#")]
    (constraint,) = [requirement for requirement in requirements if requirement.name == name]
    assert version in constraint.specifier
