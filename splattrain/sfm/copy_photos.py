"""Copying photos into a new scene: upright, in sRGB, within a size, and one for each lens."""

import shutil
from collections.abc import Iterator
from pathlib import Path, PurePath

from PIL import Image, ImageOps

from splattrain.scene.orientation import UPRIGHT, exif_orientation
from splattrain.scene.photos.colour_profiles import in_srgb, is_srgb
from splattrain.scene.photos.originals import Original, note_original
from splattrain.scene.photos.photo_files import UnreadablePhotoError, open_image
from splattrain.sfm.dual_fisheye import circles_for, cut
from splattrain.sfm.exif import camera_tags, resize_tags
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
from splattrain.sfm.inputs import Photos
from splattrain.sfm.request import Reporter, Request
from splattrain.support.errors import SplatTrainError, reason
from splattrain.support.text import counted, first_few


def _needs_no_change(image: Image.Image, max_size: int) -> bool:
    is_plain = image.format in ("JPEG", "PNG") and image.mode in ("RGB", "RGBA", "L") and is_srgb(image)
    is_small_enough = not max_size or max(image.size) <= max_size
    return is_plain and is_small_enough and exif_orientation(image) == UPRIGHT


def _with_ending(name: str, usual: str, *others: str) -> str:
    """The usual ending is added to the whole name, so that a.tif and a.png stay apart."""
    return name if name.lower().endswith((usual, *others)) else name + usual


def _convert(picture: Image.Image, was_png: bool, images: Path, photo: Gathered, max_size: int) -> Gathered:
    exif = picture.getexif()
    size_before = picture.size
    picture = in_srgb(picture)
    shrink(picture, max_size)
    resize_tags(exif, size_before, picture.size)
    as_jpeg = picture.mode == "RGB" and not was_png
    name = _with_ending(photo.name, ".jpg", ".jpeg") if as_jpeg else _with_ending(photo.name, ".png")
    save(picture, images / name, exif.tobytes())
    return photo._replace(name=name, size=picture.size, camera=camera_tags(exif, picture.size))


def _copy_photo(path: Path, images: Path, prefix: str, name: PurePath, request: Request) -> Iterator[Gathered]:
    with open_image(path) as image:
        orientation = exif_orientation(image)
        try:
            image.load()
            upright = ImageOps.exif_transpose(image)
            camera = camera_tags(upright.getexif(), upright.size)
            upright.getexif().tobytes()  # so that damaged tags fail here
        except Exception as error:  # Pillow's plugins raise all kinds
            raise UnreadablePhotoError(reason(error)) from error
        boxes = circles_for(upright, path, request.lens)
        as_panorama = not boxes and is_taken_as_panorama(upright, request)
        max_size = longest_side(request, as_panorama)
        whole_name = utf8_name(prefix / name)
        photo = Gathered(whole_name, upright.size, camera, as_panorama, whole_name, path, orientation)
        if boxes:
            for part in (RigPart(index, box) for index, box in enumerate(boxes)):
                half = photo._replace(name=name_in_scene(prefix, name, part), part=part)
                yield _convert(cut(upright, boxes[part.lens]), image.format == "PNG", images, half, max_size)
        elif _needs_no_change(image, max_size):
            (images / photo.name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, images / photo.name)
            yield photo
        else:
            note_original(upright.getexif(), Original(upright.size, orientation))
            yield _convert(upright, image.format == "PNG", images, photo, max_size)


def copy_photos(photos: Photos, images: Path, prefix: str, request: Request, report: Reporter) -> Iterator[Gathered]:
    skipped = []
    for done, path in enumerate(photos.paths, 1):
        try:
            yield from _copy_photo(path, images, prefix, path.relative_to(photos.folder), request)
        except UnreadablePhotoError as error:
            skipped.append(f"{path} ({error})")
        except SplatTrainError as error:
            skipped.append(str(error))
        report.progress("Copying photos", done, len(photos.paths), "photo")
    if skipped:
        report.warn(f"Skipped {counted(len(skipped), 'file')}: {first_few(skipped)}")
