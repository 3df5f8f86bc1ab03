"""Compiles every Triton kernel for one GPU architecture, and prints the size of each binary."""

import sys

import triton
from triton.backends.compiler import GPUTarget

from splattrain.backends.gpu.adam_kernel import row_adam
from splattrain.backends.gpu.loss_kernels import loss_backward, loss_forward

TARGETS = {"sm_90": ("cuda", 90, 32), "gfx942": ("hip", "gfx942", 64), "gfx1100": ("hip", "gfx1100", 32)}
INTEGERS = ("height", "width", "row_count")
FLOATS = ("l1_factor", "ssim_factor", "rms_factor", "learning_rate", "one_minus_beta1", "one_minus_beta2")
TYPES = {"keep": "*u8", "is_finite": "*i1"} | dict.fromkeys(INTEGERS, "i32") | dict.fromkeys(FLOATS, "fp32")
UNWEIGHTED = {"keep": None, "pixel_weights": None}
JOBS = [
    (loss_forward, {}),
    (loss_forward, UNWEIGHTED),
    (loss_backward, {}),
    (loss_backward, UNWEIGHTED),
    (row_adam, {"row_width": 48}),
]

for kernel, constants in JOBS:
    signature = {name: "constexpr" if name in constants else TYPES.get(name, "*fp32") for name in kernel.arg_names}
    built = triton.compile(triton.compiler.ASTSource(kernel, signature, constants), GPUTarget(*TARGETS[sys.argv[1]]))
    print(kernel.__name__, len(built.asm.get("cubin") or built.asm["hsaco"]))
