"""The training loop: one loop for every back end and any number of processes. It prints nothing."""

import contextlib
import dataclasses
import math
import time
from collections.abc import Callable

import numpy as np
import torch

from splattrain.backends.base import Backend, Edit
from splattrain.backends.select import is_out_of_memory
from splattrain.errors import SplatTrainError
from splattrain.events import Control, Listener, Message, Progress, Refined
from splattrain.gaussians import SH, Gaussians
from splattrain.scene.model import Scene
from splattrain.scene.store import ImageStore
from splattrain.training.checkpoint import Header
from splattrain.training.clearance import Clearance
from splattrain.training.noise import OpacityNoise
from splattrain.training.order import ViewOrder
from splattrain.training.outputs import Outputs, sound_chunks
from splattrain.training.refine import Plan, plan_refinement
from splattrain.training.schedule import Schedule
from splattrain.training.team import Team

_BROKEN_LIMIT = 10  # steps with a non-finite loss, not outweighed by good ones, that end a run
_FORGIVEN_AFTER = 100  # good steps that outweigh one such step


def snapshot(backend: Backend, scene: Scene) -> Gaussians:
    table, filled = np.empty((backend.count, backend.columns), np.float32), 0
    for rows in sound_chunks(backend):
        table[filled : filled + len(rows)] = rows
        filled += len(rows)
    return Gaussians(table[:filled], scene.offset.copy())


class Loop:
    def __init__(
        self, scene: Scene, start: Header, backend: Backend, store: ImageStore, team: Team,
        outputs: Outputs | None, emit: Listener, control: Control,
    ) -> None:  # fmt: skip
        """Only the team's leader has `outputs`."""
        self.scene, self.config, self.backend, self.store, self.team = scene, start.config, backend, store, team
        self.outputs, self.emit, self.control = outputs, emit, control
        self.step, self.budget, self._start = start.step, start.budget, start
        short_side = int(np.median([min(view.camera.width, view.camera.height) for view in scene.training_views]))
        self.schedule = Schedule(
            self.config, scene._extent, short_side, len(scene.training_views), team.size, start.first_sh_degree
        )
        self._order = ViewOrder([view.camera for view in store.views], self.schedule)
        self._noise = OpacityNoise(self.schedule, backend.device)
        cameras = [view.camera for view in scene.training_views]
        self._clearance = Clearance.around(cameras, scene._points.positions, self.config.recipe.clearance * team.leads)
        self._broken, self._checkpointed = 0.0, time.monotonic()

    def run(self) -> bool:
        """Train and write the results. False if it was stopped before the end."""
        try:
            while self.step < self.config.num_iters and self._between_steps():
                self.store.reduce_by(self.schedule.reduction(self.step))
                self._step_within_memory()
                self.step += self.team.size
                self._after_step()
        except Exception as error:
            self._save_what_there_is()
            if is_out_of_memory(error):
                raise SplatTrainError(
                    f"Out of memory on {self.backend.device} at step {self.step}, with {self.backend.count} gaussians. "
                    "Lower --max-gaussians, --image-memory or --sh-degree, raise -d, or use --data-device cpu."
                ) from error
            raise
        self.step = min(self.step, self.config.num_iters)
        self._pool_statistics()
        self.backend.release()
        self.team.together(
            lambda: self.outputs.write_last(self.backend, self.scene, self.header()) if self.outputs else None
        )
        return self.step == self.config.num_iters

    def train_step(self) -> None:
        schedule, backend = self.schedule, self.backend
        camera, photo = self.store.get(self._order.index(self.step), self._order.index(self.step + self.team.size))
        background = self.config.background if photo.alpha is None else schedule.random_background(self.step)
        noise = self._noise.at(self.step, backend.count)
        backend.render(camera, schedule.sh_degree(self.step), background, train=True, noise=noise)
        slope = backend.compare(photo, self.config.ssim_weight, self.config.recipe.rms_weight)
        self.team.update(backend, slope, schedule.rates(self.step))

    def _step_within_memory(self) -> None:
        try:
            return self.train_step()
        except Exception as error:
            if not is_out_of_memory(error) or self.team.size > 1:  # the others may be halfway through an exchange
                raise
        self._stop_growing()  # outside the handler, whose traceback holds the step's tensors
        return self.train_step()

    def _stop_growing(self) -> None:
        self.backend.release()
        self.budget = self.backend.count
        self.emit(Message(f"Out of memory at step {self.step}: growth stops at {self.budget} gaussians", warning=True))

    def _after_step(self) -> None:
        schedule, step, total = self.schedule, self.step, self.config.num_iters
        if schedule.refines_at(step):
            self._refine()
        if self._reports_now() or step >= total:
            self._report()
        if schedule.passed(step, every := self.config.save_every) and step <= total:
            self._write(
                lambda outputs: outputs.write_splat(
                    self.backend, self.scene, self.config.keep_crs, step // every * every
                )
            )

    def _reports_now(self) -> bool:
        return self.schedule.passed(self.step, self.backend.report_every * self.team.size)

    def _report(self) -> None:
        total, finite, broken = map(sum, zip(*self.team.gather(tuple(self.backend.take_losses())), strict=True))
        self._broken = max(0, self._broken + broken - finite / _FORGIVEN_AFTER)
        if self._broken >= _BROKEN_LIMIT:
            raise SplatTrainError(
                f"The loss on {self.scene.path} keeps coming out not finite (step {self.step}); "
                "the last finite state is kept. "
                "Run splattrain doctor, and lower any rates that you raised."
            )
        if broken:
            self.emit(
                Message(f"Skipped {broken} steps before step {self.step}: their loss was not finite", warning=True)
            )
        step, loss = min(self.step, self.config.num_iters), total / finite if finite else math.nan
        self.emit(
            Progress(step, self.config.num_iters, loss, self.backend.count, lambda: snapshot(self.backend, self.scene))
        )

    def _pool_statistics(self) -> None:
        """Move all members' sums to the leader."""
        if self.team.size > 1:
            total = self.team.sum(self.backend.read("statistics", 0, self.backend.count))
            self.backend.write("statistics", 0, total if self.team.leads else total.zero_())

    def _plan(self) -> Plan:
        """The leader decides, so that the copies cannot drift apart on machines that round differently."""
        backend, team = self.backend, self.team
        self._pool_statistics()
        if team.leads:
            statistics = backend.read("statistics", 0, backend.count)
            plan = plan_refinement(
                backend.geometry(),
                statistics,
                self.schedule,
                self.step,
                self._start.start_count,
                self.budget,
                self._clearance,
            )
        count = team.gather(len(plan.edit.source) if team.leads else 0)[0]
        if not team.leads:
            shapes = (((count,), torch.int64), ((count, SH), torch.float32), ((count,), torch.bool))
            plan = Plan(Edit(*(torch.empty(shape, dtype=kind, device=backend.device) for shape, kind in shapes)), 0, 0)
        for part in plan.edit:
            team.broadcast(part)
        return plan

    def _refine(self) -> None:
        try:
            plan = self._plan()
            self.backend.edit(plan.edit)
        except Exception as error:
            if not is_out_of_memory(error) or self.team.size > 1:
                raise
        else:
            return self.emit(Refined(self.step, plan.culled, plan.added, self.backend.count))
        return self._stop_growing()

    def _between_steps(self) -> bool:
        """Pause, save or stop if someone asked. A team agrees on that only when it reports."""
        if self.team.size > 1 and not self._reports_now():
            return True
        while True:
            control, every = self.control, self.config.checkpoint_every
            due = self.outputs is not None and not control.paused and 0 < every <= time.monotonic() - self._checkpointed
            stop, pause, save, due = self.team.any([control._stopping, control.paused, control._saving, due])
            if stop:
                return False
            if save or due:
                control._saving = False
                self._pool_statistics()
                if save:
                    self._write(lambda outputs: outputs.write_all(self.backend, self.scene, self.header()))
                else:
                    self._write(lambda outputs: outputs.write_checkpoint(self.backend, self.header()))
                self._checkpointed = time.monotonic()
            if not pause:
                return True
            time.sleep(0.05)

    def _write(self, write: Callable[[Outputs], None]) -> None:
        """A failure here does not end the run: there may be room again by the next time."""
        try:
            if self.outputs is not None:
                write(self.outputs)
        except SplatTrainError as error:
            self.emit(Message(str(error), warning=True))

    def _save_what_there_is(self) -> None:
        """After a fault. If the device is what failed, the earlier files stay as they are."""
        if self.step > self._start.step:
            with contextlib.suppress(Exception):
                self.backend.release()
                self._write(lambda outputs: outputs.write_last(self.backend, self.scene, self.header()))

    def header(self) -> Header:
        step, backend = min(self.step, self.config.num_iters), self.backend
        return dataclasses.replace(
            self._start, step=step, count=backend.count, dense_steps=backend.dense_steps, budget=self.budget
        )
