import shutil

import pytest
import torch
from hypothesis import HealthCheck, settings

from tests.support.scenes import make_scene

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
torch.set_num_threads(1)


def pytest_collection_modifyitems(items):
    if not torch.cuda.is_available():
        for item in items:
            if item.get_closest_marker("gpu"):
                item.add_marker(pytest.mark.skip(reason="no GPU"))


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """Ten 48x36 photos and a text model. Read only."""
    return make_scene(tmp_path_factory.mktemp("tiny"))


@pytest.fixture
def scene(tiny, tmp_path):
    """A copy of `tiny` to change."""
    return shutil.copytree(tiny, tmp_path / "scene")


@pytest.fixture
def gsplat_on_cpu():
    pytest.importorskip("gsplat")
    from tests.support import standins

    with standins.installed():
        yield


@pytest.fixture(params=["cpu", "gsplat", pytest.param("gpu", marks=pytest.mark.gpu)])
def new_backend(request):
    """Makes back ends of one kind. "gsplat" is the GPU back end over CPU stand-ins for its kernels."""
    if request.param == "gsplat":
        request.getfixturevalue("gsplat_on_cpu")
        from tests.support import standins

        return standins.backend
    if request.param == "gpu":
        from splattrain.backends.select import gpu_backend

        return lambda optimizer="dense": gpu_backend(torch.device("cuda", 0), optimizer, pytest.fail)
    from splattrain.backends.cpu.backend import cpu_backend

    return lambda optimizer="dense": cpu_backend(optimizer)
