"""The training loop: one loop for every back end and any number of processes. It prints nothing."""

import contextlib
import math
import time
from collections.abc import Callable, Iterator

import numpy as np
from torch import Tensor

from splattrain.backends.photometric import LossWeights
from splattrain.events import Control, Listener, Message, Progress, Refined, Score, Scored, requests_of
from splattrain.scene.overlap import overlapping_views
from splattrain.scene.photos.store import ImageStore
from splattrain.scene.photos.strides import strided
from splattrain.support.errors import SplatTrainError, is_out_of_memory
from splattrain.support.system import return_freed_memory
from splattrain.training.cost import forget_peak_memory, memory_used
from splattrain.training.densify import Plan, plan_densification
from splattrain.training.frozen import after_frozen_rows
from splattrain.training.history import LossTally
from splattrain.training.order import ViewOrder
from splattrain.training.output.outputs import RunFiles
from splattrain.training.overfitting import OpacityNoise, shorten_shards
from splattrain.training.parallel.process_group import ProcessGroup
from splattrain.training.parallel.replicas import Replicas
from splattrain.training.recovery import Recovery
from splattrain.training.schedule import Schedule
from splattrain.training.state import RunState
from splattrain.training.step import StepSettings, training_step
from splattrain.training.terms.term import Sample
from splattrain.training.time_left import CPU_COST, GPU_COST, TimeLeft

_BROKEN_LIMIT = 10  # steps with a non-finite loss, not outweighed by good ones, that end a run
_FORGIVEN_AFTER = 100  # good steps that outweigh one such step
_PAUSE_POLL = 0.05  # seconds


class Loop:
    def __init__(
        self,
        state: RunState,
        store: ImageStore,
        group: ProcessGroup,
        outputs: RunFiles | None,
        emit: Listener,
        control: Control,
    ) -> None:
        """Only the main process has `outputs`."""
        self.state = state
        self.config = state.config
        self.backend = state.backend
        self.model = state.backend.model
        self.store = store
        self.group = group
        self.replicas = Replicas(self.model, group)
        self.outputs = outputs
        self.emit = emit
        self.control = control
        self._requests = requests_of(control)

        scene = state.scene
        cameras = [view.camera for view in scene.training_views]
        short_side = int(np.median([min(camera.width, camera.height) for camera in cameras]))
        self.schedule = Schedule(
            self.config,
            scene.extent,
            short_side,
            views=len(cameras),
            overlapping_views=overlapping_views(cameras, scene.points.positions),
            batch=self.replicas.batch,
            first_sh_degree=state.start.first_sh_degree,
        )
        self._order = ViewOrder([view.camera for view in store.views], self.schedule)
        self._noise = OpacityNoise(self.schedule, self.backend.device)
        self._has_constraints = state.terms.constrains(self.config)
        self._tally = LossTally()
        pixels = float(np.mean([camera.width * camera.height for camera in cameras]))
        self._time_left = TimeLeft(self.schedule, pixels, GPU_COST if self.backend.device.type == "cuda" else CPU_COST)
        self._recovery = Recovery(state, store, emit, self._save_what_there_is)
        self._broken = 0.0
        self._checkpointed = time.monotonic()

    @property
    def step(self) -> int:
        return self.state.step

    @property
    def _has_stepped(self) -> bool:
        return self.step > self.state.start.step

    def run(self) -> bool:
        """Train, and write the results. Gives whether there were any to write."""
        state = self.state
        state.launch.clock_at_first_step = time.monotonic()
        forget_peak_memory(self.backend.device)
        try:
            while not state.finished and self._between_steps():
                self._advance()
        except Exception as error:
            if not self._recovery.culled_in_vain:
                self._save_what_there_is()
            if is_out_of_memory(error):
                raise SplatTrainError(
                    f"Out of memory on {self.backend.device} at step {self.step}, with {self.model.count} gaussians. "
                    "Lower --max-gaussians, --image-memory or --sh-degree, raise -d, or use --data-device cpu."
                ) from error
            raise
        state.step = min(state.step, self.config.num_iters)
        if not self._has_stepped and not state.finished:
            return False
        self._requests.has_work_to_save = True
        self.backend.rasterizer.release()
        self.replicas.save(lambda: self.outputs.write_last(state) if self.outputs else None)
        return self.outputs is not None

    def _sample(self) -> Sample:
        step = self.step
        index = self._order.index(step)
        camera, photo = self.store.get(index, upcoming=self._order.index(step + self.replicas.batch))
        view = self.store.views[index]
        progress = self.schedule.progress(step)
        stride = self.schedule.stride(step)
        if min(camera.width, camera.height) < stride or self.state.terms.needs_every_pixel(view, progress):
            stride = 1
        if stride > 1:
            camera, photo = strided(camera, photo, *self.schedule.first_pixel(step))
        background = self.config.background if photo.alpha is None else self.schedule.background_under_alpha(step)
        return Sample(step, progress, view, camera, photo, background, stride)

    def train_step(self) -> None:
        sample = self._sample()
        settings = StepSettings(
            sh_degree=self.schedule.sh_degree(self.step),
            mode=self.state.mode,
            opacity_noise=self._noise.at(self.step, self.model),
            hidden_transmittance=self.config.recipe.hidden_transmittance,
            blur=self.schedule.blur(self.step, sample.stride),
            with_statistics=self.schedule.is_refining(self.step),
            loss_weights=LossWeights(self.config.ssim_weight, self.config.recipe.rms_weight),
            adam=self.schedule.adam(self.step),
        )
        self._tally.add(training_step(self.backend, self.state.terms, self.group, sample, settings))

    def _within_memory(self, work: Callable[[], None]) -> None:
        if self.replicas.can_retry:
            self._recovery.attempt(work)
        else:
            work()

    def _advance(self) -> None:
        schedule = self.schedule
        self._within_memory(lambda: self.store.reduce_by(schedule.reduction(self.step)))
        started = time.perf_counter()
        self._within_memory(self.train_step)
        if self._has_stepped:  # the first step also compiles or loads the kernels
            self._time_left.measure(self.step, self.model.count, time.perf_counter() - started)
        self.state.step += self.replicas.batch
        self._requests.has_work_to_save = True

        step = self.step
        self.state.terms.between_steps(step)
        if schedule.densifies_at(step):
            self._within_memory(self._densify)
        if self._has_constraints and schedule.constrains_at(step):
            self._within_memory(self._constrain)
        if (frozen_rows := self.state.terms.frozen_rows) is not None:
            self.model.write("values", 0, frozen_rows)
        if self._reports_now() or self.state.finished:
            self._report()
        if schedule.passed(step, self.config.eval_every) and not self.state.finished:
            self._within_memory(lambda: self.replicas.with_whole_model(self._score))
        save_every = self.config.save_every
        if schedule.passed(step, save_every) and step <= self.config.num_iters:
            self.replicas.with_whole_model(lambda: self._write_snapshot(step // save_every * save_every))

    def _reports_now(self) -> bool:
        return self.schedule.passed(self.step, self.backend.report_every * self.replicas.batch)

    def _warn(self, text: str) -> None:
        self.emit(Message(text, warning=True))

    def _report(self) -> None:
        state = self.state
        state.launch.peak_memory = max(state.launch.peak_memory, memory_used(self.backend.device))
        everyones_totals = self.group.gather((*self._tally.take(), self.backend.rasterizer.blender.take_overflows()))
        total, finite, skipped, overflows = map(sum, zip(*everyones_totals, strict=True))
        if overflows:
            self._warn(
                f"Skipped {overflows} steps before step {self.step}: their views had more intersections of "
                "Gaussians with tiles than there was room for. There is more room from now on"
            )
        broken = max(0, skipped - overflows)
        self._broken = max(0, self._broken + broken - finite / _FORGIVEN_AFTER)
        if self._broken >= _BROKEN_LIMIT:
            raise SplatTrainError(
                f"The loss on {state.scene.label} keeps coming out not finite (step {self.step}); "
                "the last finite state is kept. Run splattrain doctor, and lower any learning rates that you raised."
            )
        if broken:
            self._warn(f"Skipped {broken} steps before step {self.step}: their loss was not finite")
        step = min(self.step, self.config.num_iters)
        loss = total / finite if finite else math.nan
        state.history.add_loss(step, loss, self.config.num_iters)
        seconds_left = self._time_left.seconds(step, self.model.count, state.start.start_count, state.budget)
        steps = self.config.num_iters
        self.emit(Progress(step, steps, loss, self.model.count, state.snapshot, seconds_left, self._score_some))

    def _score_some(self, views: int) -> list[Score]:
        return [comparison.score for comparison in self.state.compare_held_out(lambda _text: None, views)]

    def _score(self) -> None:
        scores = [comparison.score for comparison in self.state.compare_held_out(self._warn)]
        if scores:
            self.state.history.add_scores(self.step, scores)
            self.emit(Scored(self.step, scores))

    def _limit_shapes(self, geometry: Tensor) -> None:
        self.state.terms.constrain(geometry, self.step)
        shorten_shards(geometry, self.schedule, self.step, self.model)

    def _plan(self, geometry: Tensor, statistics: Tensor) -> Plan:
        state = self.state
        self._limit_shapes(geometry)
        also_cull = state.terms.to_cull(geometry, self.step)
        budget = state.terms.limit_growth(geometry, statistics, state.budget)
        frozen = state.frozen_count
        plan = plan_densification(
            geometry[frozen:],
            statistics[frozen:],
            self.schedule,
            self.step,
            state.start.start_count - frozen,
            budget - frozen,
            None if also_cull is None else also_cull[frozen:],
        )
        return after_frozen_rows(geometry[:frozen], plan)

    @contextlib.contextmanager
    def _in_place_of_the_workspace(self) -> Iterator[None]:
        """A round's copies of the geometry and a step's buffers take turns in memory, so that they do not add up."""
        if not self.backend.keeps_workspace:
            yield
            return
        self.backend.rasterizer.release()
        return_freed_memory()
        yield
        return_freed_memory()

    def _densify(self) -> None:
        with self._in_place_of_the_workspace():
            culled, added = self.replicas.densify(self._plan)
        self.emit(Refined(self.step, culled, added, self.model.count))

    def _constrain(self) -> None:
        with self._in_place_of_the_workspace():
            self.replicas.constrain(self._limit_shapes)

    def _checkpoint_is_due(self) -> bool:
        waited = time.monotonic() - self._checkpointed
        return self.outputs is not None and not self.control.paused and 0 < self.config.checkpoint_every <= waited

    def _between_steps(self) -> bool:
        """Pause, save or stop if someone asked. A group agrees on that only when it reports, and before it starts."""
        if not self.replicas.can_poll_every_step and self._has_stepped and not self._reports_now():
            return True
        while True:
            requests = [self._requests.stop, self.control.paused, self._requests.save, self._checkpoint_is_due()]
            stop, pause, save, due = self.group.any(requests)
            if stop:
                return False
            if self._has_stepped and (save or due):
                self._requests.save = False
                self.replicas.save(self._write_all if save else self._write_checkpoint)
                self._checkpointed = time.monotonic()
            if not pause:
                return True
            time.sleep(_PAUSE_POLL)

    def _write_snapshot(self, step: int) -> None:
        self._write(lambda outputs: outputs.write_snapshot(self.state, step))

    def _write_checkpoint(self) -> None:
        self._write(lambda outputs: outputs.write_checkpoint(self.state))

    def _write_all(self) -> None:
        self._write(lambda outputs: outputs.write_all(self.state))

    def _write_last(self) -> None:
        self._write(lambda outputs: outputs.write_last(self.state))

    def _write(self, write: Callable[[RunFiles], None]) -> None:
        """A failure here does not end the run: there may be room again by the next time."""
        try:
            if self.outputs is not None:
                write(self.outputs)
        except SplatTrainError as error:
            self._warn(str(error))

    def _save_what_there_is(self) -> None:
        """After a fault. If the device is what failed, the earlier files stay as they are."""
        if self._has_stepped:
            with contextlib.suppress(Exception):
                self.backend.rasterizer.release()
                self.replicas.with_whole_model(self._write_last)
