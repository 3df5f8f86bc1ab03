"""The CPU kernels use raw pointers, so they get hostile values, odd sizes and other processors."""

import json
import platform
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from splattrain.backends import reference, selfcheck
from splattrain.backends.base import TABLES, Rates
from splattrain.backends.cpu.backend import CpuBackend
from splattrain.backends.cpu.totals import register_lanes
from splattrain.photo import Photo
from tests.support.runs import succeed

RATES = Rates(1e-3, 1e-2, 1e-3, 1e-2, 1e-2, 1e-3)
HOSTILE = [np.nan, np.inf, -np.inf, 0.0, 3e38, -3e38, 1e19, -1e19, 1e-40, 88.0, -88.0, 40.0, -40.0, 15.0, 1e6, -3.4]


def step(backend, camera, degree=3):
    image = backend.render(camera, degree, (0.1, 0.2, 0.3), train=True).colour.clone()
    photo = Photo(torch.full((3, camera.height, camera.width), 90, dtype=torch.uint8))
    backend.update(backend.compare(photo, 0.2), RATES)
    return image


def test_results_do_not_depend_on_the_thread_count():
    values, camera = selfcheck.fixed_scene(3000)
    values[:, 3:6] -= 1.5
    values[1000:2000, :3] = values[:1000, :3]  # equal depths
    results = []
    for threads in (1, 2, 7):
        backend = CpuBackend(threads=threads)
        backend.load(values, 3)
        images = [step(backend, camera.resized(200, 141)) for _ in range(3)]
        results.append(
            [*images, *(backend.read(name, 0, 3000) for name in TABLES), torch.tensor(backend.take_losses())]
        )
    assert all(torch.equal(a, b) for other in results[1:] for a, b in zip(results[0], other, strict=True))


@pytest.mark.parametrize("size", [(1, 1), (1, 70), (70, 1), (4, 4), (32, 32), (33, 31), (64, 65)])
def test_any_image_size(size):
    values, camera = selfcheck.fixed_scene(17)
    errors = selfcheck.measure(CpuBackend(), (values, camera.resized(*size)))
    assert max(errors.values()) < 1e-3, errors


@given(
    st.lists(
        st.tuples(st.integers(0, 39), st.integers(0, 58) | st.integers(0, 10), st.sampled_from(HOSTILE)), max_size=60
    ),
    st.sampled_from([(1, 1), (5, 3), (75, 53)]),
    st.sampled_from(["dense", "visible"]),
)
def test_hostile_gaussians_spoil_no_other(changes, size, rule):
    (values, camera), backend = selfcheck.fixed_scene(40), CpuBackend(rule)
    for row, column, value in changes:
        values[row, column] = value
    backend.load(values, 3)
    for _ in range(2):
        assert step(backend, camera.resized(*size)).isfinite().all()
    assert torch.equal(backend.read("values", 0, 40).isfinite(), values.isfinite())
    assert all(backend.read(name, 0, 40).isfinite().all() for name in ("first", "second"))


@pytest.mark.parametrize("fault", ["behind", "nan", "zero quaternion", "infinite scale"])
def test_undrawable_gaussians_are_as_good_as_absent(fault):
    (values, camera), backend = selfcheck.fixed_scene(40), CpuBackend()
    right = reference.render(values[20:].double(), camera, 3, (0, 0, 0))[0]
    columns, value = {
        "behind": (2, -30),
        "nan": (slice(0, 59, 7), np.nan),
        "zero quaternion": (slice(6, 10), 0),
        "infinite scale": (4, np.inf),
    }[fault]
    values[:20, columns] = value
    backend.load(values, 3)
    torch.testing.assert_close(backend.render(camera, 3, (0, 0, 0)).colour, right.float(), atol=1e-4, rtol=0)


@pytest.mark.parametrize("log_scale", [-30.0, 12.0])
def test_tiny_and_huge_gaussians(log_scale):
    (values, camera), backend = selfcheck.fixed_scene(20), CpuBackend()
    values[:, 3:6] = log_scale
    backend.load(values, 3)
    right = reference.render(values.double(), camera, 3, (0, 0, 0))[0]
    torch.testing.assert_close(backend.render(camera, 3, (0, 0, 0)).colour, right.float(), atol=1e-4, rtol=0)


def test_wrong_shapes_are_refused_before_a_kernel_sees_them():
    (values, camera), backend = selfcheck.fixed_scene(), CpuBackend()
    backend.load(values[:, :14], 0)
    with pytest.raises(ValueError, match="SH degree"):
        backend.render(camera, 3, (0, 0, 0))
    backend.render(camera, 0, (0, 0, 0))
    with pytest.raises(ValueError, match="does not fit"):
        backend.compare(Photo(torch.zeros(3, 5, 5, dtype=torch.uint8)), 0.2)
    with pytest.raises(ValueError, match="do not fit"):
        backend.write("values", 90, values[:, :14])


@pytest.mark.skipif(platform.machine() != "x86_64" or register_lanes() < 8, reason="needs an x86 processor with AVX2")
def test_kernels_with_numbas_target_set_to_avx2(tmp_path):
    target = {
        "NUMBA_CPU_NAME": "haswell",
        "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma,+bmi,+bmi2",
        "NUMBA_CACHE_DIR": str(tmp_path),
    }
    here = Path(__file__).parent
    chosen = "not gsplat and not gpu and not target"
    log = succeed(
        here / "test_agreement.py",
        here / "test_cpu.py",
        "-k",
        chosen,
        program=[sys.executable, "-m", "pytest"],
        env=target,
    )
    assert " passed" in log


@pytest.mark.skipif(platform.machine() != "x86_64", reason="starts from code for x86")
def test_kernels_are_vectorised_for_every_target(tmp_path):
    script = Path(__file__).parents[1] / "support" / "cross_compile.py"
    found = json.loads(succeed(script, program=[sys.executable], env={"NUMBA_CACHE_DIR": str(tmp_path)}))
    assert found["error with sixteen-lane totals"] < 1e-4
    for target in ("NEON", "AVX2", "AVX-512"):
        assert len(found[target]) == 6
        assert all(vector > 20 and vector > 4 * scalar for vector, scalar in found[target].values()), found[target]
