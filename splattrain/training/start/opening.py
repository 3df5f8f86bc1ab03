"""Opening a run's back end. A GPU's kernels are compiled and checked on another thread, beside the rest of set-up."""

from collections.abc import Callable
from concurrent.futures import Executor, Future
from functools import partial

import torch

from splattrain.backends.backend import Backend, BackendOptions
from splattrain.backends.memory_use import CPU, MemoryUse
from splattrain.backends.select import Outline, gpu_outline, parse_device, unused_gpu_note
from splattrain.events import Listener, Message
from splattrain.settings.config import Config
from splattrain.training.parallel.process_group import ProcessGroup, SharedError

Opener = Callable[[torch.device, BackendOptions, Callable[[str], None]], Backend]


class Opening:
    """Every process of a group makes the same calls, from its main thread."""

    def __init__(
        self,
        opener: Opener,
        config: Config,
        group: ProcessGroup,
        emit: Listener,
        terms_add_gradients: bool = False,
        with_motion: bool = False,
    ) -> None:
        self._group = group
        self._emit = emit
        self._warnings: list[str] = []  # they wait here, so that only the main thread emits
        self._opened: Future[Backend] = Future()
        options = BackendOptions(
            config.optimizer,
            config.rasterizer,
            with_exposure=config.exposure,
            in_halves=group.world_size > 1,
            hidden_transmittance=config.recipe.hidden_transmittance,
            sometimes_in_halves=terms_add_gradients,
            with_motion=with_motion,
        )
        self._writes_gradients = options.in_halves or options.sometimes_in_halves
        self.device = group.run_on_all_ranks(lambda: parse_device(config.device, "--device"))
        self._open = partial(opener, self.device, options, self._warnings.append)
        self.outline = group.run_on_all_ranks(
            partial(gpu_outline, self.device, options) if self.is_on_gpu else self._open_cpu
        )
        group.use_device(self.device)
        if not self.is_on_gpu and config.device.lower() == "auto" and (note := unused_gpu_note()):
            self._warn(note.rstrip("."))
        processes = f" in each of {group.world_size} processes" if group.world_size > 1 else ""
        self._say(f"Using {self.outline.name}")
        self._say(f"Device: {self.outline.description}{processes}")
        if not self.is_on_gpu:
            self._report(self._opened.result())

    @property
    def is_on_gpu(self) -> bool:
        return self.device.type == "cuda"

    @property
    def memory_use(self) -> MemoryUse:
        use = self.outline.memory_use
        return use.in_halves() if self._writes_gradients else use

    def _say(self, text: str) -> None:
        self._emit(Message(text))

    def _warn(self, text: str) -> None:
        self._emit(Message(text, warning=True))

    def _open_cpu(self) -> Outline:
        backend = self._open()
        self._opened.set_result(backend)
        return Outline(backend.name, backend.description, backend.rasterizer.blender.tile_size, CPU)

    def _report(self, backend: Backend) -> None:
        for warning in self._warnings:
            self._warn(warning)
        if backend.path_reason:
            self._say(f"Rasterizer: {backend.path}, {backend.path_reason}")
        self._say(f"Optimizer: {backend.model.optimizer_name}")

    def _check_models_agree(self, backend: Backend) -> None:
        """The processes sum gradients in the model's own layout, and must step alike."""
        model = backend.model
        everyone = self._group.gather([type(model).__name__, model.rule, model.optimizer_name])
        for rank, (*kind, name) in enumerate(everyone):
            if kind != everyone[0][:-1]:
                raise SharedError(
                    f"Rank {rank} steps with {name}, and rank 0 with {everyone[0][-1]}. "
                    "Run splattrain doctor on both machines, or give --optimizer torch."
                )

    def _warn_of_other_paths(self, backend: Backend) -> None:
        paths = self._group.gather([backend.path, backend.path_reason])
        for rank, (path, reason) in enumerate(paths):
            if path != paths[0][0]:
                self._warn(
                    f"Rank {rank} trains with {path} ({reason}), and rank 0 with {paths[0][0]}. "
                    "Each step waits for the slower one. Give --rasterizer to choose one for all"
                )
                return

    def begin(self, pool: Executor) -> None:
        if self.is_on_gpu:
            self._say("Checking the GPU's kernels while the photos load. The first run also compiles them")
            self._opened = pool.submit(self._open)

    def raise_if_failed(self) -> None:
        """This one is for a single process, at any time."""
        if self._opened.done():
            self._opened.result()

    def finish(self) -> Backend:
        backend = self._group.run_on_all_ranks(self._opened.result)
        if self.is_on_gpu:
            self._report(backend)
        self._check_models_agree(backend)
        self._warn_of_other_paths(backend)
        return backend
