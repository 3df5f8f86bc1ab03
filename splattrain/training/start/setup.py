"""Everything before the first step: the device, the size and budget, the photos and the first Gaussians."""

import contextlib
import dataclasses
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from splattrain.backends.model import Model
from splattrain.backends.select import open_backend
from splattrain.events import Event, Listener, Message, Requests
from splattrain.geometry import extent
from splattrain.geometry.gaussians import Gaussians
from splattrain.scene.model import FEW_POINTS
from splattrain.scene.photos.store import ImageStore
from splattrain.scene.scene import Scene
from splattrain.settings.config import Config, settings_to_share, size_cap, to_table
from splattrain.storage import ranges
from splattrain.storage.record import own_record
from splattrain.storage.run import name_digests
from splattrain.support.errors import SplatTrainError
from splattrain.support.files import is_same_file
from splattrain.support.system import local_processes, share_of_cores, size_text, thread_count
from splattrain.training.cost import cost_until
from splattrain.training.custom_loss import CustomLoss, check_resumed_with
from splattrain.training.header import Header
from splattrain.training.history import History
from splattrain.training.output import checkpoint
from splattrain.training.output.block_checkpoint import blocks_to_resume, read_any_header
from splattrain.training.output.outputs import Outputs
from splattrain.training.parallel.process_group import ProcessGroup, SharedError
from splattrain.training.parallel.replicas import Replicas
from splattrain.training.start import initial, photos, resources
from splattrain.training.start.forecast import Forecast, site_line
from splattrain.training.start.opening import Opening
from splattrain.training.state import Launch, RunState
from splattrain.training.terms.motion.term import wants_camera_motion
from splattrain.training.terms.registry import Terms
from splattrain.training.terms.term import Context

Origin = Header | Gaussians | None  # a checkpoint, the splat of `--init`, or else the scene's points


class StoppedEarlyError(Exception):
    """The run was stopped before its first step, so there is nothing to save."""


@dataclass(frozen=True)
class _Given:
    """What is still needed of the splat of `--init`, once the first Gaussians are being taken from it."""

    count: int
    sh_degree: int


@dataclass(frozen=True)
class _Counters:
    step: int
    count: int
    dense_steps: int
    start_count: int
    first_sh_degree: int


@dataclass
class Planned:
    """What is known of a run before any photo is loaded. Only the main process has an `origin`."""

    launch: Launch
    opening: Opening
    origin: Origin
    workload: resources.Workload
    memory: resources.MemoryModel
    plan: resources.Plan
    trained_on: list[str]

    def take_origin(self) -> Origin:
        """It may be the whole splat of `--init`, which must not stay in memory for the run."""
        origin = self.origin
        self.origin = None
        return origin


def _threads(opening: Opening) -> int:
    """For set-up. torchrun sets OMP_NUM_THREADS to 1 unasked, which would leave GPUs waiting for one core."""
    return share_of_cores() if opening.is_on_gpu and local_processes() > 1 else thread_count()


@dataclass
class Setup:
    """`scene` and `config` change if memory calls for a smaller size. Only the main process has `outputs`."""

    scene: Scene
    config: Config
    group: ProcessGroup
    emit: Listener
    requests: Requests
    resume: Path | None
    output: Path | None
    outputs: Outputs | None
    custom_loss: CustomLoss | None = None
    create_terms: Callable[[Context], Terms] = Terms.create

    def say(self, text: str) -> None:
        self.emit(Message(text))

    def warn(self, text: str) -> None:
        self.emit(Message(text, warning=True))

    @property
    def loss_name(self) -> str | None:
        return self.custom_loss.name if self.custom_loss else None

    def _check_agreement(self) -> None:
        names = name_digests(["/".join(view.name for view in self.scene.views)])
        poses = np.round(self.scene.pose_fingerprint, 3).tolist()
        everyone = self.group.gather([[settings_to_share(self.config), self.loss_name], poses, names])
        for rank, theirs in enumerate(everyone):
            if theirs == everyone[0]:
                continue
            same_settings = theirs[0] == everyone[0][0]
            what = f"other photos or poses in {self.scene.label}" if same_settings else "other settings"
            raise SharedError(
                f"Rank {rank} has {what} than rank 0. Give every machine the same command and the same scene."
            )

    def _origin(self) -> Origin:
        """Only the main process needs the files that this reads."""
        if not self.group.is_main_process:
            return None
        if self.config.eval_every and not self.scene.held_out_views:
            raise SplatTrainError(f"--eval-every has no photo of {self.scene.label} to score. Add --eval or --val.")
        if self.resume is None:
            given = initial.given_splat(self.scene, self.config, self.warn)
            if given is not None and given.antialiased and not self.config.antialias:
                self.warn(f"{self.config.init} is antialiased, and this run is not; --antialias keeps its look")
            return given
        header = read_any_header(self.resume)
        checkpoint.check_fits(self.resume, header, self.scene, self.config)
        if dataclasses.replace(header, config=self.config).has_steps_left:
            check_resumed_with(self.custom_loss, header.custom_loss, self.resume, self.warn)
        if self.config.init is not None and self.config.init != header.config.init:
            self.warn(f"--init {self.config.init} has no effect: the run goes on from {self.resume}")
        return header

    def _workload(self, origin: Origin) -> resources.Workload:
        start_count = len(origin) if isinstance(origin, Gaussians) else len(self.scene.points.positions)
        return resources.Workload.of_scene(self.scene, self.config, start_count, self.group.world_size)

    def _block_count(
        self, origin: Origin, workload: resources.Workload, memory: resources.MemoryModel, free: int
    ) -> int:
        if self.resume is not None and isinstance(origin, Header):
            return blocks_to_resume(self.resume, origin, self.config)
        if self.config.blocks == "auto":
            return resources.automatic_blocks(workload, memory, free, self.config.max_gaussians)
        return self.config.blocks

    def _plan_memory(self, origin: Origin, memory: resources.MemoryModel, free: int) -> resources.Plan:
        wanted = self.config.max_gaussians
        if wanted is None and isinstance(origin, Header):
            wanted = origin.budget
        workload = self._workload(origin)
        plan = resources.plan_memory(workload, memory, free, wanted, self._block_count(origin, workload, memory, free))
        if isinstance(origin, Header):
            plan = dataclasses.replace(plan, budget=max(plan.budget, origin.count))
        resources.check_blocks(workload, plan)
        if plan.max_size is not None:
            self.warn(
                f"With {size_text(free)} of memory free, photos are capped at {plan.max_size} pixels a side to leave "
                f"room for the gaussians; --max-size {workload.longest_side} keeps their size, with fewer gaussians"
            )
        if plan.budget < plan.wanted:
            remedy = resources.remedy_for_short_memory(workload, memory, free)
            if plan.max_size is not None or plan.budget >= resources.automatic_budget(workload, memory.on_gpu):
                remedy = "A lower --sh-degree would allow more"
            self.warn(f"Memory allows {plan.budget} gaussians, not {plan.wanted}. {remedy}")
        return plan

    def _settle_size_and_budget(
        self, origin: Origin, device: torch.device, memory: resources.MemoryModel
    ) -> resources.Plan:
        group = self.group
        free = min(group.gather(photos.free_memory(device)))
        planned = group.from_main_process(lambda: dataclasses.asdict(self._plan_memory(origin, memory, free)))
        plan = resources.Plan(**planned)
        # The checkpoint keeps the cap as a number, so that the run resumes at this size on any machine.
        self.config = self.config.replace(max_size=plan.max_size or size_cap(self.config))
        self.scene = group.run_on_all_ranks(lambda: self.scene.with_size_of(self.config))
        return plan

    def _report_plan(self, origin: Origin, plan: resources.Plan, memory: resources.MemoryModel, threads: int) -> None:
        for note in self.scene.report.notes:
            self.say(note)
        for warning in self.scene.report.warnings:
            self.warn(warning)
        self.say(f"Reading {len(self.scene.points.positions)} points")
        if plan.budget < plan.wanted:
            source = ", all that memory allows"
        elif self.config.max_gaussians:
            source = ""
        elif isinstance(origin, Header):
            source = ", as in the checkpoint; --max-gaussians sets another"
        else:
            source = ", chosen from the scene and the device; --max-gaussians sets another"
        self.say(f"Budget: {plan.budget} gaussians{source}")
        if self.group.is_main_process and not isinstance(origin, Header):
            forecast = Forecast.of(self.scene, self._workload(origin), plan, memory, threads)
            for line in [site_line(forecast.workload.site, self.scene.world), *forecast.lines()]:
                self.say(line)

    def _check_outputs(self, origin: Origin) -> None:
        """Say now what would go wrong at the end, and what becomes of an earlier run."""
        if self.outputs is None:
            return
        paths = self.outputs.paths
        cameras = [view.camera for view in self.scene.training_views]
        positions = origin.means if isinstance(origin, Gaussians) else self.scene.points.positions
        distance = extent.subject_distance(cameras, positions)
        pixel_size = distance / float(np.median([camera.fx for camera in cameras]))
        if warning := ranges.range_warning(paths.splat, pixel_size):
            self.warn(warning)
        if warning := ranges.offset_warning(paths.splat, self.scene.offset):
            self.warn(f"--keep-crs has no effect: {warning}" if self.config.keep_crs else warning)

        continued_run = None
        if isinstance(origin, Header) and self.resume is not None and is_same_file(self.resume, paths.checkpoint):
            outlasts_a_result = not origin.has_steps_left and origin.config.num_iters < self.config.num_iters
            continued_run = None if outlasts_a_result else origin.run_id
        self.outputs.earlier_run.find(continued_run, self.config.init)

    def _trained_on(self, origin: Origin) -> list[str]:
        """Digests of the photos that will have shaped the splat, including those behind `--init`."""
        earlier = origin.trained_on if isinstance(origin, Header) else []
        if isinstance(origin, Gaussians) and self.config.init is not None:
            record = own_record(self.config.init)
            run = record.run if record else None
            seen = run.seen_among(view.name for view in self.scene.held_out_views) if run else set()
            earlier = [*run.trained_on, *seen] if run else []
            if seen:
                self.warn(f"{self.config.init} was trained on photos that are now held out, so the scores will flatter")
        return sorted({*earlier, *name_digests(view.name for view in self.scene.training_views)})

    def _load_photos(self, opening: Opening, training_bytes: int, cleanup: contextlib.ExitStack) -> ImageStore:
        group = self.group
        views = photos.share_of(self.scene.training_views, group)
        photo_bytes = resources.photo_bytes(resources.Workload.of(views, self.config, start_count=0))
        scratch = None
        if self.output is not None:
            scratch = next(folder for folder in self.output.absolute().parents if folder.is_dir())
        placement = group.run_on_all_ranks(
            lambda: photos.place_photos(
                self.config, opening.device, photo_bytes, training_bytes, scratch, _threads(opening)
            )
        )
        store = cleanup.enter_context(contextlib.closing(ImageStore(placement)))

        def on_progress(event: Event) -> None:
            opening.raise_if_failed()
            self.emit(event)

        group.run_on_all_ranks(lambda: photos.fill_store(store, views, self.scene, on_progress, self.requests))
        if group.any([self.requests.stop])[0]:
            raise StoppedEarlyError
        photos.check_skipped(store, self.scene, group, self.emit)
        photos.report_store(store, placement, group, self.emit)
        return store

    def _first_gaussians(self, origin: Origin, store: ImageStore, budget: int, threads: int) -> Gaussians | None:
        """None for a run that resumes, and for all but the main process. This emits nothing, and needs no group."""
        if isinstance(origin, Header) or not self.group.is_main_process:
            return None
        return initial.initial_gaussians(self.scene, origin, store, self.config, budget, threads)

    def _fill_main_process(
        self, model: Model, terms: Terms, origin: Origin | _Given, first: Gaussians | None, budget: int
    ) -> _Counters:
        config = self.config
        if self.resume is not None and isinstance(origin, Header):
            checkpoint.load_model(self.resume, origin, model, budget)
            checkpoint.load_terms(self.resume, terms.state())
            self.say(f"Resuming from {self.resume} at step {origin.step}")
            return _Counters(origin.step, origin.count, origin.dense_steps, origin.start_count, origin.first_sh_degree)
        given = origin if isinstance(origin, _Given) else None
        assert first is not None
        if given:
            self.say(f"Starting from {len(first)} of the {given.count} gaussians in {config.init}")
        elif (points := len(self.scene.points.positions)) < FEW_POINTS:
            self.warn(f"{self.scene.label} has {points or 'no'} points, so more were seeded inside the cameras' views")
        first = terms.adjust_start(first, budget)
        model.load(torch.from_numpy(first.table), config.sh_degree, budget)
        first_sh_degree = given.sh_degree if given else 0
        return _Counters(
            step=0, count=len(first), dense_steps=0, start_count=len(first), first_sh_degree=first_sh_degree
        )

    def _fill(
        self, model: Model, terms: Terms, origin: Origin | _Given, first: Future[Gaussians | None], budget: int
    ) -> _Counters:
        counters = self.group.from_main_process(
            lambda: dataclasses.asdict(self._fill_main_process(model, terms, origin, first.result(), budget))
        )
        Replicas(model, self.group).copy_from_main_process(self.config.sh_degree, budget)
        for tensor in terms.state().values():
            self.group.broadcast(tensor)
        return _Counters(**counters)

    def plan(self) -> Planned:
        launch = Launch(self.group.world_size, self.resume)
        terms_add_gradients = Terms.adds_gaussian_gradients(self.config) or self.custom_loss is not None
        with_motion = wants_camera_motion(self.config, self.scene)
        opening = Opening(open_backend, self.config, self.group, self.emit, terms_add_gradients, with_motion)
        self._check_agreement()
        origin = self.group.run_on_all_ranks(self._origin)
        memory = resources.memory_model(opening.is_on_gpu, opening.outline.tile_size, opening.memory_use)
        plan = self._settle_size_and_budget(origin, opening.device, memory)
        self._report_plan(origin, plan, memory, _threads(opening))
        self.group.run_on_all_ranks(lambda: self._check_outputs(origin))
        return Planned(launch, opening, origin, self._workload(origin), memory, plan, self._trained_on(origin))

    def prepare(self, planned: Planned, cleanup: contextlib.ExitStack) -> tuple[RunState, ImageStore]:
        """For a run that is not in blocks. `cleanup` closes the store."""
        opening = planned.opening
        origin = planned.take_origin()
        plan = planned.plan
        training_bytes = resources.training_bytes(planned.workload, planned.memory, plan.budget)
        with ThreadPoolExecutor(2) as pool:  # for the back end and the first Gaussians
            opening.begin(pool)
            store = self._load_photos(opening, training_bytes, cleanup)
            first = pool.submit(self._first_gaussians, origin, store, plan.budget, _threads(opening))
            start_from = _Given(len(origin), origin.sh_degree) if isinstance(origin, Gaussians) else origin
            del origin
            backend = opening.finish()
            terms = self.create_terms(
                Context(
                    self.config,
                    self.scene,
                    store,
                    backend.device,
                    self.group,
                    self.say,
                    self.warn,
                    backend.exposure,
                    self.custom_loss,
                    backend.motion,
                )
            )
            counters = self._fill(backend.model, terms, start_from, first, plan.budget)
        resumed = start_from if isinstance(start_from, Header) else None
        launch = dataclasses.replace(planned.launch, first_step=counters.step)
        if resumed and self.resume is not None:
            launch.earlier_cost = cost_until(self.resume, resumed.run_id, resumed.step)
        start = Header(
            config=self.config,
            budget=max(plan.wanted, plan.budget),
            pose_fingerprint=self.scene.pose_fingerprint,
            trained_on=planned.trained_on,
            run_id=resumed.run_id
            if resumed
            else checkpoint.new_run_id(to_table(self.config), self.scene.pose_fingerprint),
            history=resumed.history if resumed else History(),
            custom_loss=resumed.custom_loss if resumed and resumed.step >= self.config.num_iters else self.loss_name,
            **dataclasses.asdict(counters),
        )
        return RunState(self.scene, backend, terms, launch, start, counters.step, plan.budget), store
