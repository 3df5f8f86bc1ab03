"""Compiles the kernels for other processors, and prints their counts of vector and scalar multiplies.

It also runs them with the sixteen-lane totals that AVX-512 gets, whatever this processor is.
"""

import json
import os
import re

os.environ |= {"NUMBA_CPU_NAME": "x86-64", "NUMBA_CPU_FEATURES": ""}

import llvmlite.binding as llvm
from llvmlite import ir

from splattrain.backends import selfcheck
from splattrain.backends.cpu import blend, blend_backward, loss_kernels, projection, projection_backward, totals
from splattrain.backends.cpu.backend import cpu_backend
from tests.support.steps import step

TARGETS = {
    "NEON": (
        "aarch64-unknown-linux-gnu",
        "neoverse-n1",
        r"f(?:mul|mla|mls)\s+v\d+\.4s",
        r"f(?:mul|madd|msub)\s+[sd]\d",
    ),
    "AVX2": ("x86_64-unknown-linux-gnu", "haswell", r"v(?:mul|fn?m\w+)ps.*ymm", r"v(?:mul|fn?m\w+)s[sd]"),
    "AVX-512": ("x86_64-unknown-linux-gnu", "skylake-avx512", r"v(?:mul|fn?m\w+)ps.*zmm", r"v(?:mul|fn?m\w+)s[sd]"),
}
KERNELS = (
    projection.project,
    blend.blend,
    blend_backward.blend_backward,
    loss_kernels.loss_sums,
    loss_kernels.loss_gradient,
    projection_backward.backward_and_step,
)

totals._SIZE = 16
totals._TOTAL = ir.VectorType(ir.FloatType(), 16)
backend = cpu_backend()
found = {"error with sixteen-lane totals": max(selfcheck.measure(backend, with_extras=True).values())}
step(backend, selfcheck.fixed_scene()[1])

llvm.initialize_all_targets()
llvm.initialize_all_asmprinters()
for name, (triple, cpu, vector, scalar) in TARGETS.items():
    machine = llvm.Target.from_triple(triple).create_target_machine(cpu=cpu)
    found[name] = {}
    for kernel in KERNELS:
        (code,) = kernel.inspect_llvm().values()
        assert "llvm.x86" not in code
        module = llvm.parse_assembly(code)
        module.triple = triple
        module.data_layout = str(machine.target_data)
        assembly = machine.emit_assembly(module)
        found[name][kernel.__name__] = len(re.findall(vector, assembly)), len(re.findall(scalar, assembly))
print(json.dumps(found))
