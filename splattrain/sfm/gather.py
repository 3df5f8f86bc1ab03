"""Filling a scene's folder of photos from folders and videos."""

import shutil
from pathlib import Path, PurePath

from splattrain.scene.names import in_natural_order
from splattrain.sfm.copy_frames import copy_frames
from splattrain.sfm.copy_photos import copy_photos
from splattrain.sfm.gathered import Gathered, utf8_name
from splattrain.sfm.inputs import Photos, Video, find_inputs
from splattrain.sfm.request import Reporter, Request
from splattrain.support.errors import SplatTrainError


def gather(request: Request, images: Path, report: Reporter) -> list[Gathered]:
    """In the order in which they seem to have been taken."""
    images.mkdir()
    inputs = find_inputs(request, report)
    if request.frames and not any(isinstance(each, Video) for each in inputs.values()):
        report.warn("--frames applies only to a video. All of a folder's photos are used.")
    gathered: list[Gathered] = []
    for prefix, each in inputs.items():
        if isinstance(each, Photos):
            gathered += copy_photos(each, images, prefix, request, report)
            continue
        try:
            gathered += copy_frames(each, images, prefix, request, report)
        except SplatTrainError as error:
            if len(inputs) == 1:
                raise
            shutil.rmtree(images / utf8_name(PurePath(prefix)), ignore_errors=True)
            report.warn(f"Skipped a video. {error}")
    return sorted(gathered, key=lambda photo: in_natural_order(photo.name))
