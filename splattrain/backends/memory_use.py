"""The bytes that each back end takes while it trains. A run plans its budget by them.

`scripts/benchmark_memory.py` measures the bytes for a Gaussian. Those of a GPU are counted on a pretend one.
"""

from dataclasses import dataclass, replace

from splattrain.backends.compact import stored_type, stored_width
from splattrain.backends.model import TABLES, table_width

_FLOAT_BYTES = 4
_GRADIENT_TABLES_IN_HALVES = 2  # the gradients, and the copy that is exchanged or added to them


@dataclass(frozen=True)
class MemoryUse:
    has_compact_moments: bool
    workspace: int  # for each Gaussian: the buffers of a step or of a round of densifying, whichever are larger
    gradient_tables: int  # as large as the values
    per_pixel: int  # of a render
    per_intersection: int  # of a Gaussian with a tile

    def in_halves(self) -> "MemoryUse":
        """For a run that writes its gradients out before Adam's step."""
        return replace(self, gradient_tables=max(self.gradient_tables, _GRADIENT_TABLES_IN_HALVES))

    def per_gaussian(self, sh_degree: int) -> int:
        """Without its tile intersections."""
        if self.has_compact_moments:
            model = sum(stored_width(name, sh_degree) * stored_type(name).itemsize for name in TABLES)
        else:
            model = sum(table_width(name, sh_degree) * _FLOAT_BYTES for name in TABLES)
        gradients = self.gradient_tables * table_width("values", sh_degree) * _FLOAT_BYTES
        return model + gradients + self.workspace


CPU = MemoryUse(has_compact_moments=True, workspace=150, gradient_tables=0, per_pixel=100, per_intersection=80)
FUSED_KERNELS = MemoryUse(
    has_compact_moments=True, workspace=260, gradient_tables=0, per_pixel=400, per_intersection=24
)
GSPLAT_ALONE = MemoryUse(
    has_compact_moments=False, workspace=400, gradient_tables=2, per_pixel=400, per_intersection=24
)
