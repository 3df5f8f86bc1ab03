"""Making room when a device runs out of memory in the middle of a run."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from splattrain.backends.base import TABLES, Backend, Edit
from splattrain.errors import is_out_of_memory
from splattrain.events import Listener, Message
from splattrain.gaussians import OPACITY, ROTATION, SCALE
from splattrain.scene.store import ImageStore
from splattrain.training.checkpoint import CHUNK
from splattrain.training.state import RunState

_MOST_CULLS = 4  # for one piece of work
_FAINTEST_SHARE = 0.15
_LARGEST_SHARE = 0.001  # these few can cause most of the overlaps with tiles


def _rows_to_keep(geometry: Tensor) -> Tensor:
    keep = torch.ones(len(geometry), dtype=torch.bool)
    lengths = geometry[:, SCALE:ROTATION].amax(1)
    keep[geometry[:, OPACITY].topk(math.floor(_FAINTEST_SHARE * len(keep)), largest=False).indices] = False
    keep[lengths.topk(math.floor(_LARGEST_SHARE * len(keep))).indices] = False
    return keep


def _shrink_through_host(backend: Backend, keep: Tensor, sh_degree: int) -> None:
    """An edit on a GPU needs room for a second model, which is what is lacking."""
    starts = range(0, backend.count, CHUNK)
    kept = {
        name: [backend.read(name, start, start + CHUNK).cpu()[keep[start : start + CHUNK]] for start in starts]
        for name in TABLES
    }
    dense_steps = backend.dense_steps
    backend.allocate(0, sh_degree)
    backend.release()
    backend.allocate(int(keep.sum()), sh_degree)
    backend.dense_steps = dense_steps
    for name, chunks in kept.items():
        start = 0
        for rows in chunks:
            backend.write(name, start, rows)
            start += len(rows)


def cull_for_memory(backend: Backend, sh_degree: int) -> None:
    geometry = backend.geometry().cpu()
    keep = _rows_to_keep(geometry)
    if backend.name == "CPU":
        source = keep.nonzero()[:, 0]
        backend.edit(Edit(source, geometry[source], torch.zeros(len(source), dtype=torch.bool)))
    else:
        _shrink_through_host(backend, keep, sh_degree)


class Recovery:
    """Photos leave the GPU first, since that costs only speed. After that, Gaussians are culled."""

    def __init__(self, state: RunState, store: ImageStore, emit: Listener, save: Callable[[], None]) -> None:
        self._state = state
        self._store = store
        self._emit = emit
        self._save = save
        self.culled_in_vain = False
        """If true, the files on disk are better than the state."""

    def attempt(self, work: Callable[[], None]) -> None:
        culls = 0
        while True:
            try:
                work()
            except Exception as error:
                if not is_out_of_memory(error) or culls == _MOST_CULLS:
                    raise
            else:
                self.culled_in_vain = False
                return
            # Outside the handler, whose traceback holds the tensors of the failed work.
            self._state.backend.release()
            if not self._move_photos():
                self._cull(is_first=culls == 0)
                culls += 1

    def _warn(self, text: str) -> None:
        self._emit(Message(f"Out of memory at step {self._state.step}: {text}", warning=True))

    def _move_photos(self) -> bool:
        moved = self._store.move_to_host()
        if moved:
            self._state.backend.release()
            self._warn("the photos move from the GPU to host memory")
        return moved

    def _cull(self, is_first: bool) -> None:
        state = self._state
        if is_first:
            self._save()
            self.culled_in_vain = True
        before = state.backend.count
        cull_for_memory(state.backend, state.config.sh_degree)
        state.budget = state.backend.count
        self._warn(f"culled {before - state.budget} gaussians, and growth stops at {state.budget}")
