"""Compiles every Triton kernel for one GPU architecture, and prints the size of each binary."""

import sys

import triton
from triton.backends.compiler import GPUTarget

from splattrain.backends.gpu import triton_kernels as kernels

TARGETS = {"sm_90": ("cuda", 90, 32), "gfx942": ("hip", "gfx942", 64), "gfx1100": ("hip", "gfx1100", 32)}
TYPES = {"keep": "*u8"} | dict.fromkeys(("height", "width", "rows"), "i32")
TYPES |= dict.fromkeys(("l1_weight", "ssim_weight", "rate", "gain1", "gain2", "epsilon"), "fp32")

jobs = [
    (kernel, {"masked": masked}) for kernel in (kernels.loss_forward, kernels.loss_backward) for masked in (False, True)
]
for kernel, constants in [*jobs, (kernels.visible_adam, {"width": 48, "block": kernels.ADAM_BLOCK})]:
    signature = {name: "constexpr" if name in constants else TYPES.get(name, "*fp32") for name in kernel.arg_names}
    built = triton.compile(triton.compiler.ASTSource(kernel, signature, constants), GPUTarget(*TARGETS[sys.argv[1]]))
    print(kernel.__name__, len(built.asm.get("cubin") or built.asm["hsaco"]))
