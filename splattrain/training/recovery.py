"""Making room when a device runs out of memory in the middle of a run."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from splattrain.events import Listener, Message
from splattrain.geometry.gaussians import OPACITY, ROTATION, SCALE
from splattrain.scene.photos.store import ImageStore
from splattrain.support.errors import is_out_of_memory
from splattrain.training.state import RunState

_MOST_CULLS = 4  # for one piece of work
_FAINTEST_SHARE = 0.15
_LARGEST_SHARE = 0.001  # these few can cause most of the tile intersections


def _rows_to_keep(geometry: Tensor) -> Tensor:
    keep = torch.ones(len(geometry), dtype=torch.bool)
    lengths = geometry[:, SCALE:ROTATION].amax(1)
    keep[geometry[:, OPACITY].topk(math.floor(_FAINTEST_SHARE * len(keep)), largest=False).indices] = False
    keep[lengths.topk(math.floor(_LARGEST_SHARE * len(keep))).indices] = False
    return keep


class Recovery:
    """Photos leave the GPU first, since that costs only speed. Then the room to grow shrinks, and Gaussians go last."""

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
            self._state.backend.rasterizer.release()
            if not self._move_photos() and not self._halve_reserve():
                self._cull(is_first=culls == 0)
                culls += 1

    def _warn(self, text: str) -> None:
        self._emit(Message(f"Out of memory at step {self._state.step}: {text}", warning=True))

    def _move_photos(self) -> bool:
        moved = self._store.move_to_host()
        if moved:
            self._state.backend.rasterizer.release()
            self._warn("the photos move from the GPU to host memory")
        return moved

    def _halve_reserve(self) -> bool:
        state = self._state
        model = state.model
        if model.reserved_rows <= _FAINTEST_SHARE * model.count:  # a cull frees more
            return False
        state.budget = min(state.budget, model.count + model.reserved_rows // 2)
        model.keep_rows(torch.ones(model.count, dtype=torch.bool), state.budget)
        self._warn(f"growth stops at {state.budget} gaussians")
        return True

    def _cull(self, is_first: bool) -> None:
        state = self._state
        if is_first:
            self._save()
            self.culled_in_vain = True
        before = state.model.count
        keep = _rows_to_keep(state.model.geometry().cpu())
        keep[: state.frozen_count] = True
        state.model.keep_rows(keep)
        state.budget = state.model.count
        self._warn(f"culled {before - state.budget} gaussians, and growth stops at {state.budget}")
