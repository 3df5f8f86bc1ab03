"""Copying a video's frames into a new scene, with their GPS, and one for each lens."""

from collections.abc import Iterator
from pathlib import Path, PurePath

from PIL import Image

from splattrain.scene.gps import gps_exif
from splattrain.scene.video_frames import note_video_frame
from splattrain.sfm.dual_fisheye import circles_for, cut, is_lens_picture
from splattrain.sfm.frames import Picks, pick_frames, picked_frames
from splattrain.sfm.gathered import (
    Gathered,
    RigPart,
    is_taken_as_panorama,
    longest_side,
    name_in_scene,
    save,
    shrink,
    utf8_name,
)
from splattrain.sfm.inputs import Video
from splattrain.sfm.request import DEFAULT_FRAMES, Reporter, Request
from splattrain.sfm.subtitles import find_flight
from splattrain.sfm.video import Shown, Track, video_tracks
from splattrain.support.errors import SplatTrainError
from splattrain.support.text import first_few

_Moment = tuple[Shown, list[tuple[Image.Image, RigPart | None]]]  # its frame, and what each lens saw


def _second_lens(video: Video, tracks: list[Track], picks: Picks, request: Request, report: Reporter) -> Track | None:
    first, *others = tracks
    twins = [track for track in others if track.size == first.size]
    second = None
    if video.second_lens:
        second = video_tracks(video.second_lens)[0]
    elif len(twins) == 1 and is_lens_picture(picks.mean, video.source, request.lens):
        second = twins[0]
    if unused := [str(track) for track in others if track != second]:
        report.warn(f"{video.source} has several video tracks. Using {first}, and not {first_few(unused)}")
    return second


def _moments(first: Track, second: Track | None, picks: Picks, request: Request) -> Iterator[_Moment]:
    if second:
        for one, other in zip(picked_frames(first, picks), picked_frames(second, picks), strict=False):
            yield one, [(one.picture, RigPart(0, None)), (other.picture, RigPart(1, None))]
        return
    boxes = circles_for(picks.mean, first.path, request.lens)
    for shown in picked_frames(first, picks):
        halves = [(cut(shown.picture, box), RigPart(index, box)) for index, box in enumerate(boxes or ())]
        yield shown, [*halves] or [(shown.picture, None)]


def copy_frames(video: Video, images: Path, prefix: str, request: Request, report: Reporter) -> list[Gathered]:
    if video.source.suffix.lower() == ".360":
        raise SplatTrainError(
            f"{video.source} is in GoPro's own layout of two tracks. Stitch it in GoPro's app, and give the 360° video."
        )
    tracks = video_tracks(video.source)
    picks = pick_frames(tracks[0], request.frames or DEFAULT_FRAMES, report.progress)
    second = _second_lens(video, tracks, picks, request, report)
    flight = find_flight(video.source, report)
    frames: list[Gathered] = []
    for number, (shown, pictures) in enumerate(_moments(tracks[0], second, picks, request), 1):
        fix = flight.at(shown.time) if flight else None
        exif = gps_exif(fix) if fix else Image.Exif()
        note_video_frame(exif, shown.turn)
        frame_name = PurePath(f"{number:05d}.jpg")
        for picture, part in pictures:
            as_panorama = not part and is_taken_as_panorama(picture, request)
            shrink(picture, longest_side(request, frames[0].is_panorama if frames else as_panorama))
            name = name_in_scene(prefix, frame_name, part)
            save(picture, images / name, exif.tobytes())
            source_name = utf8_name(prefix / frame_name)
            frames.append(Gathered(name, picture.size, video.source, as_panorama, source_name, part=part))
        report.progress("Extracting frames", number, len(picks.indices), "frame")
    return frames
