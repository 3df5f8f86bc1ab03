"""Builds a scene in a hidden folder, and gives it its name once it is whole."""

import importlib.util
import os
from collections.abc import Callable
from pathlib import Path

from splattrain.scene.archive import is_archive, unpacked
from splattrain.scene.diagnostics import doubts
from splattrain.scene.model import Report
from splattrain.scene.names import in_natural_order
from splattrain.scene.readers import colmap
from splattrain.scene.readers.faults import FEWEST_PHOTOS
from splattrain.sfm.align import align_model
from splattrain.sfm.cameras import Cameras, find_cameras
from splattrain.sfm.gather import gather
from splattrain.sfm.inputs import unwrapped
from splattrain.sfm.masks import write_masks
from splattrain.sfm.plan import draw_plan
from splattrain.sfm.request import Reporter, Request
from splattrain.sfm.solve import ENOUGH, Solver
from splattrain.sfm.steps import Model
from splattrain.sfm.workspace import workspace
from splattrain.support.errors import SplatTrainError, missing_extra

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
    """If it is stopped once it has a model, it still writes the scene, with that model."""
    if importlib.util.find_spec("pycolmap") is None:
        raise missing_extra("pycolmap", "sfm", "splattrain prepare")
    _check_paths(request, output)
    with workspace(output) as work:
        folders = {source: unpacked(source) for source in request.sources if is_archive(source)}

        def as_given(text: str) -> str:
            for archive, folder in folders.items():
                text = text.replace(str(folder), str(archive))
            return text

        def renaming(tell: Callable[[str], None]) -> Callable[[str], None]:
            return lambda text: tell(as_given(text))

        sources = [unwrapped(folders[source]) if source in folders else source for source in request.sources]
        renamed_report = Reporter(renaming(report.say), renaming(report.warn), report.progress)
        try:
            _build(request._replace(sources=sources), work, output, renamed_report)
        except SplatTrainError as error:
            raise SplatTrainError(as_given(str(error))) from error


def _review(model: Path, plan: Path, report: Reporter) -> None:
    files = colmap.model_files(model) or {}
    reconstruction = colmap.read_colmap(files, Report())
    for doubt in doubts(reconstruction.photos, colmap.read_seen_points(files)):
        report.warn(doubt)
    draw_plan(reconstruction, plan)


def _finish(model: Model, cameras: Cameras, work: Path, report: Reporter) -> None:
    """Make the scene's own model and its plan. This may be cut short, and done again."""
    photos = cameras.photos
    if len(model.names) < ENOUGH * len(photos):
        report.warn(f"Keeping the best attempt, with {len(model.names)} of {len(photos)} photos. {_ADVICE}")
    if left_out := sorted({photo.name for photo in photos} - model.names, key=in_natural_order):
        report.warn(f"These photos did not register, so training will leave them out: {', '.join(left_out)}")
    align_model(model.folder, work / "sparse/0", work / "images", report.say, report.warn)
    _review(work / "sparse/0", work / PLAN_NAME, report)


def _move_out(work: Path, output: Path) -> None:
    for name in ("images", "masks", PLAN_NAME, "sparse"):
        if (work / name).exists():
            (work / name).rename(output / name)


def _build(request: Request, work: Path, output: Path, report: Reporter) -> None:
    images = work / "images"
    sources = ", ".join(map(str, request.sources))
    photos = gather(request, images, report)
    if len(photos) < _FEWEST_PHOTOS:
        raise SplatTrainError(
            f"{sources} gives {len(photos)} usable photos. "
            f"Give at least {_FEWEST_PHOTOS} that overlap; 20 or more do much better."
        )
    cameras = find_cameras(photos, images, request.lens, report)
    lenses = {photo: group.lens for group in cameras.groups for photo in group.photos}
    write_masks(request, lenses, work / "masks", report)

    solver = Solver(cameras, work, report)
    try:
        solver.solve()
        if len(solver.best.names) < FEWEST_PHOTOS:
            raise SplatTrainError(f"No camera poses could be found for {sources}. {_ADVICE}")
        _finish(solver.best, cameras, work, report)
    except (KeyboardInterrupt, SystemExit):
        placed = len(solver.best.names)
        if placed >= FEWEST_PHOTOS:
            report.say(f"Stopping. Writing the model so far, of {placed} photos; stop again to write nothing")
            _finish(solver.best, cameras, work, report)
            _move_out(work, output)
            report.say(f"Wrote {output}, with {placed} of {len(photos)} photos")
        raise
    _move_out(work, output)
