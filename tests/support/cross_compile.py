"""Compiles the kernels for other processors, and prints their counts of vector and scalar multiplies.

It also runs them with the sixteen-lane totals that AVX-512 gets, whatever this processor is.
"""

import json
import os
import re

os.environ |= {"NUMBA_CPU_NAME": "x86-64", "NUMBA_CPU_FEATURES": ""}

import llvmlite.binding as llvm
import torch
from llvmlite import ir

from splattrain.backends import selfcheck
from splattrain.backends.base import Rates
from splattrain.backends.cpu import binning, loss, raster, totals, update
from splattrain.backends.cpu.backend import CpuBackend
from splattrain.photo import Photo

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

totals._SIZE, totals._TOTAL = 16, ir.VectorType(ir.FloatType(), 16)
backend, camera = CpuBackend(), selfcheck.fixed_scene()[1]
found = {"error with sixteen-lane totals": max(selfcheck.measure(backend).values())}
backend.update(backend.compare(Photo(torch.zeros(3, camera.height, camera.width).byte()), 0.2), Rates(*[1e-3] * 6))

llvm.initialize_all_targets()
llvm.initialize_all_asmprinters()
for name, (triple, cpu, vector, scalar) in TARGETS.items():
    machine, found[name] = llvm.Target.from_triple(triple).create_target_machine(cpu=cpu), {}
    for kernel in (
        binning.project,
        raster.composite,
        raster.composite_backward,
        loss.ssim_terms,
        loss.loss_slope,
        update.update,
    ):
        (code,) = kernel.inspect_llvm().values()
        assert "llvm.x86" not in code
        module = llvm.parse_assembly(code)
        module.triple, module.data_layout = triple, str(machine.target_data)
        assembly = machine.emit_assembly(module)
        found[name][kernel.__name__] = len(re.findall(vector, assembly)), len(re.findall(scalar, assembly))
print(json.dumps(found))
