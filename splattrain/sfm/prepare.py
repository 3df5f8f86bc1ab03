"""Builds a scene in a hidden folder, and gives it its name once it is whole."""

import importlib.util
import os
from collections import defaultdict
from pathlib import Path

from splattrain.scene.diagnostics import doubts
from splattrain.scene.model import Report
from splattrain.scene.readers import colmap
from splattrain.sfm.align import align_model
from splattrain.sfm.gather import Gathered, gather
from splattrain.sfm.lens import Lens, find_lens
from splattrain.sfm.masks import write_masks
from splattrain.sfm.plan import draw_plan
from splattrain.sfm.request import Reporter, Request
from splattrain.sfm.solve import ENOUGH, place_cameras
from splattrain.sfm.steps import CameraGroup
from splattrain.sfm.workspace import workspace
from splattrain.support.errors import SplatTrainError, missing_extra
from splattrain.support.text import counted

PLAN_NAME = "plan.png"
_FEWEST_PHOTOS = 3
_ADVICE = "Take sharp photos of a textured, still subject, moving a little between each."


def _check_paths(request: Request, output: Path) -> None:
    for source in request.sources:
        if not os.path.exists(source):
            raise SplatTrainError(f"{source} does not exist. Give a folder of photos, or a video.")
        if output.resolve().is_relative_to(source.resolve()):
            raise SplatTrainError(
                f"{output} is inside the input {source}, which is never written to. Choose another folder with -o."
            )
    if request.masks and not os.path.exists(request.masks):
        raise SplatTrainError(f"{request.masks} does not exist. Give --masks a folder of masks, or one mask.")


def prepare_scene(request: Request, output: Path, report: Reporter) -> None:
    if importlib.util.find_spec("pycolmap") is None:
        raise missing_extra("pycolmap", "sfm", "splattrain prepare")
    _check_paths(request, output)
    with workspace(output) as work:
        _build(request, work, report)
        for name in ("images", "masks", PLAN_NAME, "sparse"):
            if (work / name).exists():
                (work / name).rename(output / name)


def _group_by_camera(photos: list[Gathered], images: Path, chosen_lens: str, report: Reporter) -> list[CameraGroup]:
    groups = defaultdict(list)
    for photo in photos:
        groups[photo.size, photo.camera].append(photo)
    cameras = []
    for group in groups.values():
        are_panoramas = sum(photo.is_panorama for photo in group) > len(group) / 2
        lens = find_lens([images / photo.name for photo in group], are_panoramas, chosen_lens)
        if chosen_lens == "auto" and lens != Lens("perspective"):
            report.say(f"Found a {lens.kind} lens in {counted(len(group), 'photo')}; --lens overrides that")
        cameras.append(CameraGroup(lens, group))
    return cameras


def _review(model: Path, plan: Path, report: Reporter) -> None:
    files = colmap.model_files(model) or {}
    reconstruction = colmap.read_colmap(files, Report())
    for doubt in doubts(reconstruction.photos, colmap.read_seen_points(files)):
        report.warn(doubt)
    draw_plan(reconstruction, plan)


def _build(request: Request, work: Path, report: Reporter) -> None:
    images = work / "images"
    sources = ", ".join(map(str, request.sources))
    photos = gather(request, images, report)
    if len(photos) < _FEWEST_PHOTOS:
        raise SplatTrainError(
            f"{sources} gives {len(photos)} usable photos. "
            f"Give at least {_FEWEST_PHOTOS} that overlap; 20 or more do much better."
        )
    cameras = _group_by_camera(photos, images, request.lens, report)
    write_masks(request, {photo: camera.lens for camera in cameras for photo in camera.photos}, work / "masks", report)

    model, registered = place_cameras(cameras, work, report)
    if len(registered) < 2:
        raise SplatTrainError(f"No camera poses could be found for {sources}. {_ADVICE}")
    if len(registered) < ENOUGH * len(photos):
        report.warn(f"Keeping the best attempt, with {len(registered)} of {len(photos)} photos. {_ADVICE}")
    if left_out := [photo.name for photo in photos if photo.name not in registered]:
        report.warn(f"These photos did not register, so training will leave them out: {', '.join(left_out)}")
    align_model(model, images, report.say, report.warn)
    _review(model, work / PLAN_NAME, report)
    (work / "sparse").mkdir()
    model.rename(work / "sparse" / "0")
