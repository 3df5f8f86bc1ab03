"""The PTX runner finds what it says it finds: each test spoils the compiled kernels in one way."""

import contextlib
import dataclasses
import re

import pytest

from splattrain.backends import selfcheck
from splattrain.backends.gpu.paths import GpuPath
from tests.support import gpu_paths, ptx
from tests.support.steps import step

pytest.importorskip("triton")

pytestmark = [pytest.mark.slow, pytest.mark.gpu_code, gpu_paths.NEEDS_PTX]

BARRIER = r"bar\.sync\s+0;"
ONLY_IN_THE_FIRST_WARP = "mov.u32 %r99999, %tid.x; setp.lt.u32 %p99999, %r99999, 32; @%p99999 "


def rewriting(kernel, pattern, replacement):
    def change(call):
        return dataclasses.replace(call, ptx=re.sub(pattern, replacement, call.ptx)) if call.name == kernel else call

    return change


def with_half_the_shared_memory(call):
    return dataclasses.replace(call, shared_bytes=call.shared_bytes // 2)


def take_a_step():
    values, camera = selfcheck.fixed_scene()
    backend = gpu_paths.backend(GpuPath.TRITON)
    backend.model.load(values, 3)
    step(backend, camera)


MUTANTS = {
    "no barriers": (rewriting("colour_backward", BARRIER, ""), "a race between warps"),
    "a barrier for one warp": (
        rewriting("colour_backward", BARRIER, ONLY_IN_THE_FIRST_WARP + r"\g<0>"),
        "reach a barrier",
    ),
    "a guarded shuffle": (rewriting("blend_backward", r"shfl\.", ONLY_IN_THE_FIRST_WARP + r"\g<0>"), "part of a warp"),
    "no masks on loads": (rewriting("footprint_backward", r"@%p\d+ ld\.global", "ld.global"), "out of bounds"),
    "too little shared memory": (with_half_the_shared_memory, r"out of bounds \(shared"),
    "odd addresses": (rewriting("project", r"(ld\.global.*) \+ 0 \]", r"\1 + 1 ]"), "misaligned"),
    "stores for atomics": (rewriting("blend_backward", r"atom\.global\S+ %r\d+,", "st.global.b32"), "a race"),
    "one id for all programs": (rewriting("colour_backward", r"%ctaid\.x", "0"), "a race between programs"),
}


@pytest.mark.parametrize(("change", "words"), MUTANTS.values(), ids=MUTANTS)
def test_a_fault_is_reported_even_if_it_is_caught(change, words):
    with pytest.raises(ptx.KernelFault, match=words), ptx.running(change), contextlib.suppress(ptx.KernelFault):
        take_a_step()


def test_an_unknown_instruction_is_an_error():
    with ptx.running(rewriting("blend", r"\bex2\.", "tanh.")), pytest.raises(NotImplementedError, match="tanh"):
        take_a_step()


def test_wrong_arithmetic_fails_the_comparison_with_the_reference():
    with ptx.running(rewriting("blend_backward", r"\bsub(\.rn)?\.f32", "add.f32")):
        errors = selfcheck.measure(gpu_paths.backend(GpuPath.TRITON))
    assert errors["image"] < 1e-5 and not errors["mean gradient"] < selfcheck.TOLERANCE
