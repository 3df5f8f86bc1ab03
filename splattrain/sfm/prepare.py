"""Builds a scene in a hidden folder, and gives it its name once it is whole."""

import importlib.util
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from PIL import Image, ImageOps

from splattrain.errors import SplatTrainError, missing_extra, reason
from splattrain.scene.names import photos_under
from splattrain.scene.photo_files import UnreadablePhotoError, eight_bit, exif_orientation, open_image
from splattrain.sfm.frames import pick_frames
from splattrain.system import thread_count

_ENOUGH = 0.9  # the share of photos that must register, or a stronger attempt follows
_ATTEMPTS = ("", "more features", "affine-invariant features and guided matching, which is slow")
_EXIF, _FOCAL_LENGTH = 0x8769, 0x920A
_FEATURES = re.compile(r"Processed file \[(\d+)/(\d+)\]")
_PAIRS = re.compile(r"(?:block|image) \[(\d+)/(\d+)(?:, (\d+)/(\d+))?\]")


class Reporter(NamedTuple):
    say: Callable[[str], None]
    warn: Callable[[str], None]
    progress: Callable[[str, int, int], None]


def _shrink(image: Image.Image, max_size: int) -> Image.Image:
    if max_size:
        image.thumbnail((max_size, max_size), Image.Resampling.LANCZOS)
    return image


def _copy_photo(path: Path, target: Path, max_size: int) -> tuple[object, ...]:
    """Copy a photo upright and within `max_size`. Gives what tells its camera from another."""
    with open_image(path) as image:
        try:
            image.load()
            focal, upright = image.getexif().get_ifd(_EXIF).get(_FOCAL_LENGTH), ImageOps.exif_transpose(image)
        except Exception as error:  # Pillow's plugins raise all kinds
            raise UnreadablePhotoError(reason(error)) from error
        plain = image.format in ("JPEG", "PNG") and image.mode in ("RGB", "RGBA", "L") and exif_orientation(image) == 1
        target.parent.mkdir(parents=True, exist_ok=True)
        if plain and max(image.size) <= (max_size or max(image.size)):
            shutil.copyfile(path, target)
            return (*image.size, str(focal))
        exif, upright = upright.getexif(), _shrink(eight_bit(upright), max_size)
        endings = (".jpg", ".jpeg") if upright.mode == "RGB" and image.format != "PNG" else (".png",)
        name = target.name if target.suffix.lower() in endings else target.name + endings[0]
        upright.save(target.with_name(name), quality=95, subsampling=0, exif=exif)
        return (*upright.size, str(focal))


def _gather(source: Path, images: Path, frames: int, max_size: int, report: Reporter) -> list[tuple[object, ...]]:
    """Fill `images`, and give each photo's kind of camera."""
    images.mkdir()
    cameras: list[tuple[object, ...]] = []
    if source.is_file():
        for frame in pick_frames(source, frames, report.progress):
            cameras.append(_shrink(frame, max_size).size)
            frame.save(images / f"{len(cameras):05d}.jpg", quality=95, subsampling=0)
        return cameras
    folder = source / "images" if (source / "images").is_dir() else source
    paths = list(photos_under(folder))
    for done, path in enumerate(paths, 1):
        name = os.fsencode(path.relative_to(folder)).decode("utf-8", "backslashreplace").replace("\\x", "%")
        try:
            cameras.append(_copy_photo(path, images / name, max_size))
        except UnreadablePhotoError as error:
            report.warn(f"Skipped {path}: {error}")
        report.progress("Copying photos", done, len(paths))
    return cameras


def _attempt(images: Path, work: Path, strength: int, cameras: list[tuple[object, ...]], report: Reporter) -> int:
    """Run the worker, turning its log into progress. Gives how many photos it registered."""
    work.mkdir()
    arguments = (images, work, strength, int(len(set(cameras)) == 1), thread_count())
    command = [sys.executable, "-m", "splattrain.sfm.worker", *map(str, arguments)]
    last, placed, registered = deque(["no output"], maxlen=1), 0, None
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace"
    ) as worker:
        try:
            for line in worker.stdout or ():
                last.append(line.strip())
                if found := _FEATURES.search(line):
                    report.progress("Finding features", int(found[1]), int(found[2]))
                elif found := _PAIRS.search(line):
                    row, rows, column, columns = (int(number or 1) for number in found.groups())
                    report.progress("Matching", (row - 1) * columns + column, rows * columns)
                elif line.startswith(("@started", "@placed")):
                    placed = 2 if line.startswith("@started") else min(placed + 1, len(cameras))
                    report.progress("Placing cameras", placed, len(cameras))
                elif line.startswith("@registered"):
                    registered = int(line.split()[1])
        except BaseException:
            worker.kill()
            raise
    if registered is None:
        raise SplatTrainError(
            f"pycolmap ended with status {worker.returncode}: {last[0]}. If memory ran out, lower --max-size."
        )
    return registered


def _check_paths(source: Path, output: Path) -> None:
    if not os.path.exists(source):
        raise SplatTrainError(f"{source} does not exist. Give a folder of photos, or a video.")
    if output.resolve().is_relative_to(source.resolve()):
        raise SplatTrainError(
            f"{output} is inside the input {source}, which is never written to. Choose another folder with -o."
        )
    if os.path.lexists(output) and (not output.is_dir() or any(output.iterdir())):
        raise SplatTrainError(
            f"{output} already exists and is not an empty folder. Remove it, or choose another with -o."
        )


def prepare_scene(source: Path, output: Path, frames: int, max_size: int, report: Reporter) -> None:
    if importlib.util.find_spec("pycolmap") is None:
        raise missing_extra("pycolmap", "sfm", "splattrain prepare")
    _check_paths(source, output)
    made = not output.exists()
    output.mkdir(parents=True, exist_ok=True)
    try:
        with tempfile.TemporaryDirectory(prefix=".preparing-", dir=output) as folder:
            _build(source, Path(folder).absolute(), frames, max_size, report)
            for name in ("images", "sparse"):
                Path(folder, name).rename(output / name)
    finally:
        if made and not any(output.iterdir()):
            output.rmdir()


def _build(source: Path, work: Path, frames: int, max_size: int, report: Reporter) -> None:
    cameras = _gather(source, work / "images", frames, max_size, report)
    if len(cameras) < 3:
        raise SplatTrainError(
            f"{source} gives {len(cameras)} usable photos. Give at least 3 that overlap; 20 or more do much better."
        )
    results: list[int] = []
    for strength, means in enumerate(_ATTEMPTS):
        if strength:
            report.say(f"Trying again with {means}")
        results.append(_attempt(work / "images", work / str(strength), strength, cameras, report))
        report.say(f"Registered {results[-1]} of {len(cameras)} photos")
        if results[-1] >= _ENOUGH * len(cameras):
            break
    advice = "Take sharp photos of a textured, still subject, moving a little between each."
    if max(results) < 2:
        raise SplatTrainError(f"No camera poses could be found for {source}. {advice}")
    if max(results) < _ENOUGH * len(cameras):
        report.warn(f"Keeping the best attempt, with {max(results)} of {len(cameras)} photos. {advice}")
    (work / "sparse").mkdir()
    (work / str(results.index(max(results))) / "model").rename(work / "sparse" / "0")
