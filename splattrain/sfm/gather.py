"""Filling a scene's folder of photos from folders and videos: upright, in sRGB, and within a size."""

import os
import re
import shutil
from collections import Counter
from collections.abc import Hashable, Iterator
from pathlib import Path, PurePath
from typing import NamedTuple

from PIL import ExifTags, Image, ImageOps

from splattrain.scene.names import DECODED, VIDEOS, folded, in_natural_order, matching
from splattrain.scene.orientation import UPRIGHT, exif_orientation
from splattrain.scene.photos.colour_profiles import in_srgb, is_srgb
from splattrain.scene.photos.photo_files import UnreadablePhotoError, open_image
from splattrain.scene.search import search
from splattrain.sfm.frames import pick_frames
from splattrain.sfm.lens import is_panorama
from splattrain.sfm.request import DEFAULT_FRAMES, Reporter, Request
from splattrain.support.errors import SplatTrainError, reason
from splattrain.support.text import counted, first_few

_DEFAULT_SIZE = 1600
_DEFAULT_PANORAMA_SIZE = 3200  # each of its six views gets a quarter of this
_JPEG_QUALITY = 95
_FULL_CHROMA = 0  # Pillow's number for 4:4:4
_STRAY_BYTE = re.compile("[\udc80-\udcff]")  # how Python holds a byte of a file name that is not UTF-8
_NOT_PHOTOS = ("mask", "masks", "depth", "depths", "confidence")  # folders


class Gathered(NamedTuple):
    name: str  # within the scene's folder of photos
    size: tuple[int, int]
    camera: Hashable  # with the size, what tells its camera from the others
    is_panorama: bool
    origin: Path | None = None  # the file that it is a copy of; None for a video's frame
    orientation: int = UPRIGHT  # the EXIF turn that was applied


def _longest_side(request: Request, as_panorama: bool) -> int:
    if request.max_size is not None:
        return request.max_size
    return _DEFAULT_PANORAMA_SIZE if as_panorama else _DEFAULT_SIZE


def _is_taken_as_panorama(image: Image.Image, request: Request) -> bool:
    return request.lens == "360" or (request.lens == "auto" and is_panorama(image))


def _shrink(image: Image.Image, max_size: int) -> Image.Image:
    if max_size:
        image.thumbnail((max_size, max_size), Image.Resampling.LANCZOS)
    return image


def _utf8_name(name: PurePath) -> str:
    """The name with each byte that is not UTF-8 written as %xx, since a COLMAP model holds names as text."""
    return _STRAY_BYTE.sub(lambda stray: "%" + os.fsencode(stray[0]).hex(), str(name))


def _needs_no_change(image: Image.Image, max_size: int) -> bool:
    is_plain = image.format in ("JPEG", "PNG") and image.mode in ("RGB", "RGBA", "L") and is_srgb(image)
    is_small_enough = not max_size or max(image.size) <= max_size
    return is_plain and is_small_enough and exif_orientation(image) == UPRIGHT


def _with_ending(name: str, usual: str, *others: str) -> str:
    """The usual ending is added to the whole name, so that a.tif and a.png stay apart."""
    return name if name.lower().endswith((usual, *others)) else name + usual


def _copy_photo(path: Path, images: Path, name: str, request: Request) -> Gathered:
    with open_image(path) as image:
        orientation = exif_orientation(image)
        try:
            image.load()
            tags = image.getexif()
            focal_length = tags.get_ifd(ExifTags.IFD.Exif).get(ExifTags.Base.FocalLength)
            camera = (str(tags.get(ExifTags.Base.Model)), str(focal_length))
            upright = ImageOps.exif_transpose(image)
            exif = upright.getexif().tobytes()
        except Exception as error:  # Pillow's plugins raise all kinds
            raise UnreadablePhotoError(reason(error)) from error
        as_panorama = _is_taken_as_panorama(upright, request)
        max_size = _longest_side(request, as_panorama)
        (images / name).parent.mkdir(parents=True, exist_ok=True)
        if _needs_no_change(image, max_size):
            shutil.copyfile(path, images / name)
        else:
            upright = _shrink(in_srgb(upright), max_size)
            as_jpeg = upright.mode == "RGB" and image.format != "PNG"
            name = _with_ending(name, ".jpg", ".jpeg") if as_jpeg else _with_ending(name, ".png")
            upright.save(images / name, quality=_JPEG_QUALITY, subsampling=_FULL_CHROMA, exif=exif, icc_profile=None)
        return Gathered(name, upright.size, camera, as_panorama, path, orientation)


def _without_twins(paths: list[Path], report: Reporter) -> list[Path]:
    """A camera may save each photo twice: as RAW or HEIC, and as JPEG."""
    plain = {folded(str(path.with_suffix(""))) for path in paths if path.suffix.lower() in DECODED}
    twins = {
        path for path in paths if path.suffix.lower() not in DECODED and folded(str(path.with_suffix(""))) in plain
    }
    if twins:
        names = first_few(sorted(path.name for path in twins))
        report.say(f"Left out {counted(len(twins), 'file')} with a JPEG or the like of the same name: {names}")
    return [path for path in paths if path not in twins]


def photo_folder(source: Path) -> Path:
    return source / "images" if (source / "images").is_dir() else source


def _photos_in(folder: Path, request: Request) -> list[Path]:
    masks = request.masks and request.masks.resolve()
    return [
        path
        for path in search(folder).photos
        if not set(_NOT_PHOTOS) & set(map(folded, path.relative_to(folder).parts[:-1]))
        and not (masks and path.resolve().is_relative_to(masks))
    ]


def _copy_photos(
    folder: Path, paths: list[Path], images: Path, prefix: str, request: Request, report: Reporter
) -> Iterator[Gathered]:
    skipped = []
    for done, path in enumerate(paths, 1):
        try:
            yield _copy_photo(path, images, _utf8_name(prefix / path.relative_to(folder)), request)
        except UnreadablePhotoError as error:
            skipped.append(f"{path} ({error})")
        except SplatTrainError as error:
            skipped.append(str(error))
        report.progress("Copying photos", done, len(paths), "photo")
    if skipped:
        report.warn(f"Skipped {counted(len(skipped), 'file')}: {first_few(skipped)}")


def _copy_frames(video: Path, images: Path, prefix: str, request: Request, report: Reporter) -> list[Gathered]:
    frames = []
    votes = []
    for number, picture in enumerate(pick_frames(video, request.frames or DEFAULT_FRAMES, report.progress), 1):
        votes.append(_is_taken_as_panorama(picture, request))
        name = _utf8_name(PurePath(prefix, f"{number:05d}.jpg"))
        (images / name).parent.mkdir(exist_ok=True)
        _shrink(picture, _longest_side(request, votes[0]))
        picture.save(images / name, quality=_JPEG_QUALITY, subsampling=_FULL_CHROMA)
        frames.append(Gathered(name, picture.size, video, votes[-1]))
    return frames


def _expanded(sources: list[Path], request: Request, report: Reporter) -> dict[Path, list[Path] | None]:
    """Each folder with its photos, and each video with None. A folder without photos stands for its videos."""
    expanded: dict[Path, list[Path] | None] = {}
    for source in sources:
        if not source.is_dir():
            expanded[source] = None
            continue
        paths = _without_twins(_photos_in(photo_folder(source), request), report)
        videos = [path for path in matching(source, "*") if path.suffix.lower() in VIDEOS]
        if not paths:
            expanded |= dict.fromkeys(videos)
            continue
        expanded[source] = paths
        if left_out := [video.name for video in videos if video not in sources]:  # as a phone's Live Photos have
            report.say(f"Left out the videos among the photos; name them to use them: {first_few(left_out)}")
    return expanded


def _prefixes(sources: list[Path]) -> list[str]:
    """The folder in which each source's photos go, if there are several."""
    if len(sources) == 1:
        return [""]
    stems = [source.resolve().stem.lstrip(".") for source in sources]
    counts = Counter(map(folded, stems))
    return [stem if counts[folded(stem)] == 1 else f"{stem}-{number}" for number, stem in enumerate(stems, 1)]


def gather(request: Request, images: Path, report: Reporter) -> list[Gathered]:
    """In the order in which they seem to have been taken."""
    images.mkdir()
    sources = _expanded(request.sources, request, report)
    if request.frames and None not in sources.values():
        report.warn("--frames applies only to a video. All of a folder's photos are used.")
    gathered: list[Gathered] = []
    for (source, paths), prefix in zip(sources.items(), _prefixes(list(sources)), strict=True):
        if paths is not None:
            gathered += _copy_photos(photo_folder(source), paths, images, prefix, request, report)
            continue
        try:
            gathered += _copy_frames(source, images, prefix, request, report)
        except SplatTrainError as error:
            if len(sources) == 1:
                raise
            shutil.rmtree(images / _utf8_name(PurePath(prefix)), ignore_errors=True)
            report.warn(f"Skipped a video. {error}")
    return sorted(gathered, key=lambda photo: in_natural_order(photo.name))
