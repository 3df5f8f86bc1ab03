"""A pretend CUDA device that keeps CUDA's rules, for running the real commands on a machine with no GPU.

Inside `installed()`, torch reports a GPU for each process. A "cuda" tensor is a CPU tensor whose storage carries a
mark, and a torch function mode enforces that:

- host and device tensors do not mix, but for copies, indices, and scalars given to elementwise operators;
- a device tensor has no `.numpy()`, takes no host generator, and is not pinned;
- operators that CUDA lacks fail: products of integer matrices, and smooth resizing of integers;
- Triton's kernels, gsplat's, the fused Adams and NCCL get only device tensors;
- moving between host and device copies, and `empty` on the device holds junk;
- a non-blocking copy to the host holds junk until the host has waited for it, or until its event says that it has
  arrived, which is two steps later.

A broken rule raises as CUDA would. The product may catch that and fall back, so it is raised again at the end.
The ledger counts each training step's launches, the places where the host waits, and the device's bytes.

Triton's kernels run compiled, in `tests.support.ptx`. gsplat's kernels and Apex are those of `tests.support.standins`,
and NCCL is gloo. This cannot show CUDA's own operators or their rounding, the order between streams, speed,
or a second GPU's tensors mixed with the first's. An operator that CUDA runs as several kernels, such as a sort, counts
as one launch.

To run one command by hand, see `python -m tests.support.strict_device --help`.
"""

from tests.support.strict_device.installation import installed
from tests.support.strict_device.ledger import BrokenRule, WaitKind
from tests.support.strict_device.placement import GPU

__all__ = ["GPU", "BrokenRule", "WaitKind", "installed"]
