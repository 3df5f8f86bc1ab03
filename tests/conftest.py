import contextlib
import gc
import shutil
import sys

import pytest
import torch

from splattrain.backends.backend import BackendOptions
from splattrain.backends.gpu import devices, trial
from splattrain.backends.gpu.paths import GpuPath, factory_for
from tests.support import gpu_paths, on_change, ptx
from tests.support.scenes import make_scene

with contextlib.suppress(ImportError):  # scripts/check-gpu.sh runs tests without it
    from hypothesis import HealthCheck, settings

    settings.register_profile(
        "seeded",
        derandomize=True,
        database=None,
        deadline=None,
        max_examples=60,
        suppress_health_check=list(HealthCheck),
    )
    settings.load_profile("seeded")
torch.set_num_threads(1)

if sys.platform == "win32":  # these use POSIX's terminals, signals and limits
    collect_ignore = ["cli/test_train.py", "sfm/test_prepare.py", "training/test_distributed.py"]


def pytest_addoption(parser):
    on_change.pytest_addoption(parser)


def pytest_configure(config):
    on_change.pytest_configure(config)


def pytest_collection_modifyitems(items):
    if not torch.cuda.is_available():
        for item in items:
            if item.get_closest_marker("gpu"):
                item.add_marker(pytest.mark.skip(reason="no GPU"))


def pytest_collection_finish():
    gc.collect()
    gc.freeze()  # or each full collection would walk every library that the tests have imported


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """Ten 48x36 photos and a text model. Read only."""
    return make_scene(tmp_path_factory.mktemp("tiny"))


@pytest.fixture
def scene(tiny, tmp_path):
    """A copy of `tiny` to change."""
    return shutil.copytree(tiny, tmp_path / "scene")


@pytest.fixture(scope="session")
def _seeded_vgg_and_digest(tmp_path_factory):
    pytest.importorskip("safetensors")
    from tests.support.vgg import write_seeded_vgg

    folder = tmp_path_factory.mktemp("vgg")
    return folder, write_seeded_vgg(folder)


@pytest.fixture
def seeded_vgg(_seeded_vgg_and_digest, monkeypatch):
    """A folder for `lpips_weights`, which this process takes for the real VGG16. Read only."""
    folder, digest = _seeded_vgg_and_digest
    monkeypatch.setattr("splattrain.rendering.lpips.weights._SHA256", digest)
    return folder


@pytest.fixture
def gsplat_on_cpu():
    pytest.importorskip("gsplat")
    from tests.support import standins

    with standins.installed():
        yield


@pytest.fixture
def triton_on_cpu():
    pytest.importorskip("triton")
    if torch.cuda.is_available():
        pytest.skip(gpu_paths.NEEDS_PTX.kwargs["reason"])
    with ptx.running():
        yield


def _simulated(request, path):
    if path.needs_gsplat:
        request.getfixturevalue("gsplat_on_cpu")
    if path.is_fused:
        request.getfixturevalue("triton_on_cpu")
    return lambda optimizer="dense", whole=False: gpu_paths.backend(path, optimizer, whole and path.is_fused)


def _real(path):
    factory = factory_for(torch.device("cuda", 0))
    if path.needs_gsplat and (hindrance := devices.why_gsplat_is_not_ready(factory.gpu)):
        pytest.skip(hindrance)
    return lambda optimizer="dense", whole=True: trial.with_checked_kernels(
        factory.backend(path, optimizer), BackendOptions(with_exposure=True, with_motion=True), pytest.fail
    )


@pytest.fixture(params=gpu_paths.BACKENDS)
def new_backend(request):
    """Makes back ends of one kind. Without "gpu", a GPU's path runs in the PTX runner and over stand-ins."""
    if request.param == "cpu":
        from splattrain.backends.cpu.backend import cpu_backend

        return lambda optimizer="dense", whole=True: cpu_backend(optimizer)
    path = GpuPath[request.param.removeprefix("gpu-")]
    return _real(path) if request.param.startswith("gpu-") else _simulated(request, path)
