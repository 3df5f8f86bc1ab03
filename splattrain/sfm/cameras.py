"""Which photos share a camera, what lens it has, and which two cameras are the halves of a 360° camera."""

from collections import defaultdict
from collections.abc import Hashable
from pathlib import Path
from typing import NamedTuple

from splattrain.sfm.dual_fisheye import measure_rig
from splattrain.sfm.exif import CameraTags
from splattrain.sfm.gathered import Gathered
from splattrain.sfm.lens import Lens, find_lens
from splattrain.sfm.request import Reporter
from splattrain.support.sampling import spaced
from splattrain.support.text import counted

_MOMENTS_SAMPLED = 12


class CameraGroup(NamedTuple):
    """The photos that one camera took, at one size and zoom."""

    lens: Lens
    photos: list[Gathered]
    focal_correction: float = 1  # what COLMAP's guess from the EXIF is to be multiplied by


class Rig(NamedTuple):
    """Two lenses, back to back."""

    moments: list[tuple[str, str]]  # the names of the photos that were taken together
    roll: float


class Cameras(NamedTuple):
    groups: list[CameraGroup]
    rigs: list[Rig]

    @property
    def photos(self) -> list[Gathered]:
        return [photo for group in self.groups for photo in group.photos]


def _single_camera(photos: list[Gathered], images: Path, chosen_lens: str, report: Reporter) -> CameraGroup:
    are_panoramas = sum(photo.is_panorama for photo in photos) > len(photos) / 2
    lens = find_lens([images / photo.name for photo in photos], are_panoramas, chosen_lens)
    if chosen_lens == "auto" and lens != Lens("perspective"):
        report.say(f"Found a {lens.kind} lens in {counted(len(photos), 'photo')}; --lens overrides that")
    return CameraGroup(lens, photos)


def _dual_camera(photos: list[Gathered], images: Path, report: Reporter) -> Cameras:
    halves = [[photo for photo in photos if photo.part and photo.part.lens == index] for index in (0, 1)]
    moments = [(first.name, second.name) for first, second in zip(*halves, strict=True)]
    side = min(photos[0].size)
    circle = find_lens([images / photo.name for photo in photos], False, "fisheye").circle or side / 2
    sampled = [moments[index] for index in spaced(len(moments), _MOMENTS_SAMPLED)]
    rig = measure_rig([(images / first, images / second) for first, second in sampled], side, min(circle, side / 2))
    lens = Lens("fisheye", circle, rig and rig.seam)
    groups = [CameraGroup(lens, half) for half in halves]
    found = f"Found two fisheye lenses in {counted(len(moments), 'picture')}"
    if rig is None:
        report.say(f"{found}. They do not seem to be back to back, so each is placed by itself")
        return Cameras(groups, [])
    report.say(f"{found}, back to back; --lens overrides that")
    return Cameras(groups, [Rig(moments, rig.roll)])


def find_cameras(photos: list[Gathered], images: Path, chosen_lens: str, report: Reporter) -> Cameras:
    by_camera: dict[Hashable, list[Gathered]] = defaultdict(list)
    for photo in photos:
        by_camera[photo.size, photo.camera, photo.part is not None].append(photo)
    all_tags = {photo.camera for photo in photos if isinstance(photo.camera, CameraTags)}
    cameras = Cameras([], [])
    for group in by_camera.values():
        if group[0].part:
            dual = _dual_camera(group, images, report)
            cameras.groups.extend(dual.groups)
            cameras.rigs.extend(dual.rigs)
            continue
        camera = _single_camera(group, images, chosen_lens, report)
        if isinstance(tags := group[0].camera, CameraTags) and camera.lens.kind == "perspective":
            camera = camera._replace(focal_correction=tags.focal_correction(all_tags))
        cameras.groups.append(camera)
    return cameras
