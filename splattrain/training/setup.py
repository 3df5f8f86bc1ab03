"""Everything before the first step: the back end, the photos, the budget and the first Gaussians."""

import dataclasses
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

import numpy as np
import torch

from splattrain.backends.base import TABLES, Backend, table_width
from splattrain.backends.select import open_backend, parse_device
from splattrain.config import Config
from splattrain.errors import SplatTrainError
from splattrain.events import Control, Listener, Loading, Message
from splattrain.gaussians import Gaussians
from splattrain.scene.model import Scene, View
from splattrain.scene.store import REDUCED_SHARE, ImageStore, Placement
from splattrain.system import available_memory, local_processes, size_text, thread_count
from splattrain.text import first_few
from splattrain.training import checkpoint, initial, resources
from splattrain.training.checkpoint import CHUNK, Header
from splattrain.training.team import Team


class StoppedEarlyError(Exception):
    """The run was stopped before its first step, so there is nothing to save."""


def share_of(views: list[View], team: Team) -> list[View]:
    """Every size-th photo, with all its views. With more processes than photos, some photos are shared."""
    photos = [list(group) for _, group in groupby(views, lambda view: view.name)]
    return [view for photo in photos[team.rank % len(photos) :: team.size] for view in photo]


def _free_memory(device: torch.device) -> int:
    return torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else available_memory() // local_processes()


@dataclass
class Setup:
    scene: Scene
    config: Config
    team: Team
    emit: Listener
    control: Control
    resume: Path | None
    scratch: Path | None

    def warn(self, text: str) -> None:
        self.emit(Message(text, warning=True))

    def open_backend(self) -> Backend:
        config = self.config
        backend = self.team.together(
            lambda: open_backend(parse_device(config.device, "--device"), config.optimizer, self.warn)
        )
        self.team.use_device(backend.device)
        self.emit(Message(f"Using {backend.name}"))
        self.emit(
            Message(f"Device: {backend.description}" + f" in each of {self.team.size} processes" * (self.team.size > 1))
        )
        self.emit(Message(f"Optimizer: {backend.optimizer_name}"))
        return backend

    def _origin(self) -> Header | Gaussians | None:
        """What the leader starts from, if not the scene's points. Others need no copy of those files."""
        if not self.team.leads:
            return None
        if self.resume is None:
            return initial.given_splat(self.scene, self.config)
        header = checkpoint.read_header(self.resume)
        checkpoint.check_fits(self.resume, header, self.scene, self.config)
        return header

    def _budget(self, origin: Header | Gaussians | None, needs: resources.Needs, device: torch.device) -> int:
        config, on_gpu = self.config, device.type == "cuda"
        spare = _free_memory(device)
        affordable = resources.affordable_gaussians(needs, spare - (0 if on_gpu else min(needs.photos, spare // 4)))
        affordable = min(self.team.gather(affordable))
        if config.max_gaussians is not None:
            wanted = config.max_gaussians
        elif isinstance(origin, Header):
            wanted = origin.budget
        else:
            start = len(origin or self.scene._points.positions)
            wanted = resources.wanted_gaussians(self.scene, config, on_gpu, start)
        budget = self.team.gather(max(min(wanted, affordable), origin.count if isinstance(origin, Header) else 1))[0]
        if budget < wanted:
            self.warn(f"Memory allows {budget} gaussians, not {wanted}; a lower --sh-degree would allow more")
        chosen = "" if config.max_gaussians else ", chosen from the scene and the device; --max-gaussians sets another"
        self.emit(Message(f"Budget: {budget} gaussians{chosen}"))
        return budget

    def _placement(self, needs: resources.Needs, device: torch.device, budget: int) -> Placement:
        config, model = self.config, budget * needs.per_gaussian + needs.workspace
        if config.data_device.lower() == "auto":
            fits = device.type == "cuda" and needs.photos / (1 - REDUCED_SHARE) + model < 0.85 * _free_memory(device)
            data_device = device if fits else torch.device("cpu")
        else:
            data_device = parse_device(config.data_device, "--data-device", device.index)
        if data_device.type == "cuda" and data_device != device:
            raise SplatTrainError(
                f"--data-device {config.data_device} is not the training device, {device}. Give that, cpu or auto."
            )
        room = 0.75 * (_free_memory(data_device) - model * (data_device == device))
        room = max(0, room) if config.image_memory is None else config.image_memory * 2**30
        return Placement(data_device, device, int(room), thread_count(), self.scratch, 3 * budget * needs.per_gaussian)

    def _load_photos(self, views: list[View], placement: Placement) -> ImageStore:
        store = ImageStore(placement)
        try:
            for done in store.fill(views):
                self.emit(Loading(done, len(views)))
                if self.control._stopping:
                    return store
            if not store.views:
                causes = first_few([f"{name} ({why})" for name, why in store.skipped])
                raise SplatTrainError(
                    f"None of the training photos of {self.scene.path} is usable: {causes}. "
                    "Replace them, or check the masks."
                )
        except BaseException:
            store.close()
            raise
        return store

    def _report_photos(self, store: ImageStore, placement: Placement) -> None:
        shares = self.team.gather((len(store.views), store.skipped))
        if skipped := [f"{name} ({why})" for _, theirs in shares for name, why in theirs]:
            self.warn(f"Skipped {len(skipped)} photos: {first_few(skipped)}")
            if sum(count for count, _ in shares) + len(self.scene.held_out_views) < 2:
                raise SplatTrainError(
                    f"{self.scene.path} has fewer than two usable photos: {first_few(skipped)}. Replace them."
                )
        in_memory, on_disk, undecoded = store.summary
        where = "pinned host memory" if placement.data_device != placement.device else str(placement.data_device)
        text = (
            f"Loaded {len(store.views)} views{' on rank 0' * (self.team.size > 1)}: {size_text(in_memory)} on {where}"
        )
        self.emit(Message(text + f", {size_text(on_disk)} in a scratch file in {self.scratch}" * (on_disk > 0)))
        if undecoded:
            self.warn(
                f"{undecoded} photos fit neither in memory nor on disk, and are decoded at each use, which is slow"
            )

    def _start(self, backend: Backend, origin: Header | Gaussians | None, store: ImageStore, budget: int) -> list[int]:
        """Fill the leader's back end. Gives step, count, dense steps, starting count and first SH degree."""
        config = self.config
        if not self.team.leads:
            return []
        if self.resume is not None and isinstance(origin, Header):
            backend.allocate(origin.count, config.sh_degree, budget)
            for name, start, rows in checkpoint.read_tables(self.resume, origin):
                backend.write(name, start, rows)
            self.emit(Message(f"Resuming from {self.resume} at step {origin.step}"))
            return [origin.step, origin.count, origin.dense_steps, origin.start_count, origin.first_sh_degree]
        given = origin if isinstance(origin, Gaussians) else None
        first = initial.initial_gaussians(self.scene, given, store, config, budget, thread_count())
        backend.load(torch.from_numpy(first.table), config.sh_degree, budget)
        if given:
            self.emit(Message(f"Starting from {len(first)} of the {len(given)} gaussians in {config.init}"))
        elif (points := len(self.scene._points.positions)) < initial.FEW_POINTS:
            self.warn(f"{self.scene.path} has {points or 'no'} points, so more were seeded inside the cameras' views")
        return [0, len(first), 0, len(first), given.sh_degree if given else 0]

    def _replicate(self, backend: Backend, count: int, budget: int) -> None:
        if not self.team.leads:
            backend.allocate(count, self.config.sh_degree, budget)
        for name in (name for name in TABLES if name != "statistics"):  # those are summed, so the others start at zero
            for start in range(0, count, CHUNK):
                shape = (min(CHUNK, count - start), table_width(name, backend.columns))
                rows = (
                    backend.read(name, start, start + CHUNK)
                    if self.team.leads
                    else torch.empty(shape, device=backend.device)
                )
                backend.write(name, start, self.team.broadcast(rows))

    def _check_agreement(self) -> None:
        settings = dataclasses.replace(
            self.config, init=None, images=None, model=None, masks=None, device="", data_device="", image_memory=None
        )
        mine = [
            repr(settings),
            np.round(self.scene._landmarks, 3).tolist(),
            checkpoint.name_digests(["/".join(v.name for v in self.scene.views)]),
        ]
        for rank, theirs in enumerate(everyone := self.team.gather(mine)):
            if theirs != everyone[0]:
                what = (
                    "other settings" if theirs[0] != everyone[0][0] else f"other photos or poses in {self.scene.path}"
                )
                raise SplatTrainError(
                    f"Rank {rank} has {what} than rank 0. Give every machine the same command and the same scene."
                )

    def prepare(self, backend: Backend) -> tuple[ImageStore, Header]:
        """Load the photos and fill the back end. The header says where the run stands."""
        team, scene = self.team, self.scene
        self._check_agreement()
        origin, views = team.together(self._origin), share_of(scene.training_views, team)
        self.emit(Message(f"Reading {len(scene._points.positions)} points"))
        needs = resources.estimate(views, self.config, backend.device.type == "cuda")
        budget = self._budget(origin, needs, backend.device)
        placement = team.together(lambda: self._placement(needs, backend.device, budget))
        store = team.together(lambda: self._load_photos(views, placement))
        try:
            if team.any([self.control._stopping])[0]:
                raise StoppedEarlyError
            self._report_photos(store, placement)
            step, count, dense_steps, start, degree = team.gather(
                team.together(lambda: self._start(backend, origin, store, budget))
            )[0]
            if team.size > 1:
                self._replicate(backend, count, budget)
        except BaseException:
            store.close()
            raise
        backend.dense_steps = dense_steps
        names = checkpoint.name_digests([view.name for view in scene.training_views])
        names = sorted({*names, *(origin.trained_on if isinstance(origin, Header) else ())})
        return store, Header(self.config, step, count, dense_steps, start, budget, degree, scene._landmarks, names)
