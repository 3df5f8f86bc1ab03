"""Puts the CPU's parts together, around one pool of threads."""

from splattrain.backends.backend import Backend
from splattrain.backends.cpu.blender import CpuBlender
from splattrain.backends.cpu.exposure import CpuExposure
from splattrain.backends.cpu.loss import CpuLoss
from splattrain.backends.cpu.model import CpuModel
from splattrain.backends.cpu.motion import CpuMotion
from splattrain.backends.cpu.pool import Pool
from splattrain.backends.cpu.projector import CpuProjector
from splattrain.backends.model import AdamRule
from splattrain.backends.rasterizer import Rasterizer
from splattrain.support.system import thread_count

_REPORT_EVERY = 10


def _rasterizer(pool: Pool) -> Rasterizer:
    return Rasterizer(CpuProjector(pool), CpuBlender(pool))


def cpu_rasterizer() -> Rasterizer:
    """For drawing."""
    return _rasterizer(Pool(thread_count()))


def cpu_backend(rule: AdamRule = "visible", threads: int | None = None) -> Backend:
    """For training. Its results are the same for any number of threads."""
    pool = Pool(threads or thread_count())
    return Backend(
        name="CPU",
        description="1 thread" if pool.threads == 1 else f"{pool.threads} threads",
        path="Numba",
        model=CpuModel(pool, rule),
        rasterizer=_rasterizer(pool),
        loss=CpuLoss(pool),
        exposure=CpuExposure,
        motion=CpuMotion(pool),
        report_every=_REPORT_EVERY,
        keeps_workspace=True,
    )
