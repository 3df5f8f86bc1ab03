"""Loading each process's share of the photos to the place that suits the device."""

from itertools import groupby
from pathlib import Path

import torch

from splattrain.backends.select import parse_device
from splattrain.events import Listener, Loading, Message, Requests
from splattrain.scene.model import View
from splattrain.scene.photos.store import REDUCED_SHARE, ImageStore, Placement
from splattrain.scene.scene import Scene
from splattrain.settings.config import Config
from splattrain.support.errors import SplatTrainError
from splattrain.support.system import available_memory, local_processes, size_text
from splattrain.support.text import first_few
from splattrain.training.parallel.process_group import ProcessGroup, SharedError
from splattrain.training.start.resources import USABLE_SHARE

_PHOTOS_SHARE = 0.75  # of the memory that training leaves
_FILES_OVER_MODEL = 3  # the scratch file leaves this many times the model's size free, for the run's own files


def free_memory(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0]
    return available_memory() // local_processes()


def share_of(views: list[View], group: ProcessGroup) -> list[View]:
    """Dealt out in turn, each photo with all its views. With more processes than photos, some are shared."""
    photos = [list(of_photo) for _, of_photo in groupby(views, lambda view: view.name)]
    return [view for photo in photos[group.rank % len(photos) :: group.world_size] for view in photo]


def _data_device(config: Config, device: torch.device, needed: float) -> torch.device:
    if config.data_device.lower() == "auto":
        fits = device.type == "cuda" and needed < USABLE_SHARE * free_memory(device)
        return device if fits else torch.device("cpu")
    chosen = parse_device(config.data_device, "--data-device", device.index)
    if chosen.type == "cuda" and chosen != device:
        raise SplatTrainError(
            f"--data-device {config.data_device} is not the training device, {device}. Give that, cpu or auto."
        )
    return chosen


def place_photos(
    config: Config, device: torch.device, photo_bytes: int, training_bytes: int, scratch: Path | None, threads: int
) -> Placement:
    data_device = _data_device(config, device, photo_bytes / (1 - REDUCED_SHARE) + training_bytes)
    if config.image_memory is not None:
        room = config.image_memory * 2**30
    elif data_device == device:
        room = _PHOTOS_SHARE * max(0, free_memory(device) - training_bytes)
    else:
        room = _PHOTOS_SHARE * free_memory(data_device)
    return Placement(data_device, device, int(room), threads, scratch, _FILES_OVER_MODEL * training_bytes)


def fill_store(store: ImageStore, views: list[View], scene: Scene, emit: Listener, requests: Requests) -> None:
    for done in store.fill(views):
        emit(Loading(done, len(views)))
        if requests.stop:
            return
    if not store.views:
        causes = first_few([f"{name} ({why})" for name, why in store.skipped])
        raise SplatTrainError(
            f"None of the training photos of {scene.label} is usable: {causes}. Replace them, or check the masks."
        )


def check_skipped(store: ImageStore, scene: Scene, group: ProcessGroup, emit: Listener) -> None:
    shares = group.gather((len(store.views), store.skipped))
    skipped = [f"{name} ({why})" for _, theirs in shares for name, why in theirs]
    if not skipped:
        return
    emit(Message(f"Skipped {len(skipped)} photos: {first_few(skipped)}", warning=True))
    if sum(count for count, _ in shares) + len(scene.held_out_views) < 2:
        raise SharedError(f"{scene.label} has fewer than two usable photos: {first_few(skipped)}. Replace them.")


def report_store(store: ImageStore, placement: Placement, group: ProcessGroup, emit: Listener) -> None:
    in_memory, on_disk, undecoded = store.summary
    whose = " on rank 0" if group.world_size > 1 else ""
    where = "pinned host memory" if placement.data_device != placement.device else str(placement.data_device)
    text = f"Loaded {len(store.views)} views{whose}: {size_text(in_memory)} on {where}"
    if on_disk:
        text += f", {size_text(on_disk)} in a scratch file in {placement.scratch}"
    emit(Message(text))
    if undecoded:
        text = f"{undecoded} photos fit neither in memory nor on disk, and are decoded at each use, which is slow"
        emit(Message(text, warning=True))
