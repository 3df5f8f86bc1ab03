"""Large inputs, which the script generates: a model of millions of points, and thousands of photos.

    python scripts/benchmark_scale.py --points 5000000 --photos 3000 --image-memory 1

It needs Linux, and pycolmap to compare with.
"""

import os
import resource
import struct
import sys
import tempfile
from pathlib import Path

import numpy as np
from benchmarking import SPLATTRAIN, WARM_UP_STEPS, Run, new_parser, print_header, print_machine, print_row, run
from PIL import Image

GIBIBYTE = 2**30

PHOTO_WIDTH = 800
PHOTO_HEIGHT = 600
JPEG_QUALITY = 92
FEW_PHOTOS = 100  # the run that the memory of a larger one is compared with
GAUSSIANS = 20_000
OPEN_FILES = 64  # far fewer than the photos
AMPLE_GIBIBYTES = 1024

# COLMAP's binary records.
SIMPLE_PINHOLE = 0
CAMERA_ID = 1
IMAGE_IDS = (1, 2)
FOCAL_LENGTH = 500
CAMERA_DISTANCE = 5
POINT_3D = np.dtype(
    [
        ("id", "<u8"),
        ("position", "<f8", 3),
        ("colour", "u1", 3),
        ("error", "<f8"),
        ("track_length", "<u8"),
        ("track", [("image_id", "<u4"), ("point_2d_index", "<u4")], len(IMAGE_IDS)),
    ]
)
POINT_2D = np.dtype([("position", "<f8", 2), ("point_3d_id", "<u8")])

# Each reader gets a new process, and its imports are not timed.
READ_TIMED = """
import sys, time
from {module} import {function} as read
started = time.perf_counter()
kept = read(sys.argv[1])
print("seconds", time.perf_counter() - started)
"""


def write_large_model(scene: Path, count: int) -> None:
    """Two photos, and `count` points that both of them see."""
    model = scene / "sparse/0"
    model.mkdir(parents=True)
    (scene / "images").mkdir()
    indices = np.arange(count)

    points = np.zeros(count, POINT_3D)
    points["id"] = indices + 1
    points["position"] = np.random.default_rng(0).normal(size=(count, 3))
    points["track_length"] = len(IMAGE_IDS)
    points["track"]["image_id"] = IMAGE_IDS
    points["track"]["point_2d_index"] = indices[:, None]
    (model / "points3D.bin").write_bytes(struct.pack("<Q", count) + points.tobytes())

    with open(model / "cameras.bin", "wb") as file:
        file.write(struct.pack("<Q", 1))
        file.write(struct.pack("<IIQQ", CAMERA_ID, SIMPLE_PINHOLE, PHOTO_WIDTH, PHOTO_HEIGHT))
        file.write(struct.pack("<3d", FOCAL_LENGTH, PHOTO_WIDTH / 2, PHOTO_HEIGHT / 2))

    observations = np.zeros(count, POINT_2D)
    observations["point_3d_id"] = points["id"]
    with open(model / "images.bin", "wb") as file:
        file.write(struct.pack("<Q", len(IMAGE_IDS)))
        for image_id in IMAGE_IDS:
            name = f"{image_id}.jpg"
            Image.new("RGB", (PHOTO_WIDTH, PHOTO_HEIGHT)).save(scene / "images" / name)
            quaternion = (1, 0, 0, 0)
            translation = (image_id, 0, CAMERA_DISTANCE)
            file.write(struct.pack("<I4d3dI", image_id, *quaternion, *translation, CAMERA_ID))
            file.write(name.encode() + b"\0")
            file.write(struct.pack("<Q", count))
            file.write(observations.tobytes())


def seconds_to_read(module: str, function: str, path: Path) -> float:
    code = READ_TIMED.format(module=module, function=function)
    return run(sys.executable, "-c", code, path).number(r"^seconds (\S+)")


def measure_points(scene: Path, count: int) -> None:
    write_large_model(scene, count)
    pycolmap_seconds = seconds_to_read("pycolmap", "Reconstruction", scene / "sparse/0")
    own_seconds = seconds_to_read("splattrain", "load_scene", scene)
    print(f"{count:,} points: pycolmap.Reconstruction {pycolmap_seconds:.1f} s, load_scene {own_seconds:.1f} s")
    print(f"Time over pycolmap's: {own_seconds / pycolmap_seconds:.2f}\n")


class RepeatedScene:
    """The demo's photos as larger JPEG files, repeated under any number of names."""

    def __init__(self, folder: Path) -> None:
        run(*SPLATTRAIN, "demo", "-n", 1, "-o", folder)
        self.path = folder / "scene"
        self._images_txt = self.path / "sparse/0/images.txt"
        self._poses_and_photos = []
        for line in filter(None, self._images_txt.read_text().splitlines()):
            _, *pose, name = line.split()
            original = self.path / "images" / name
            enlarged = original.with_suffix(".jpg")
            with Image.open(original) as image:
                image.resize((PHOTO_WIDTH, PHOTO_HEIGHT)).save(enlarged, quality=JPEG_QUALITY)
            self._poses_and_photos.append((pose, enlarged))

    def set_photo_count(self, count: int) -> None:
        lines = []
        for index in range(count):
            pose, photo = self._poses_and_photos[index % len(self._poses_and_photos)]
            link = photo.with_name(f"copy{index}.jpg")
            if not link.exists():
                os.link(photo, link)
            lines.append(" ".join([str(index), *pose, link.name]))
        self._images_txt.write_text("\n\n".join(lines))


def train(scene: RepeatedScene, photos: int, steps: int, image_memory: float) -> Run:
    scene.set_photo_count(photos)
    flags = ["-n", steps, "--max-gaussians", GAUSSIANS, "--image-memory", image_memory, "--cpu", "--overwrite"]
    return run(*SPLATTRAIN, "train", scene.path, *flags, "-o", scene.path.with_name("splat.ply"))


def measure_photos(folder: Path, count: int, steps: int, image_memory: float) -> None:
    scene = RepeatedScene(folder)
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (OPEN_FILES, hard_limit))
    train(scene, FEW_PHOTOS, WARM_UP_STEPS, AMPLE_GIBIBYTES)
    few = train(scene, FEW_PHOTOS, WARM_UP_STEPS, AMPLE_GIBIBYTES)
    in_memory = train(scene, count, steps, AMPLE_GIBIBYTES)
    on_budget = train(scene, count, steps, image_memory)

    print_header((f"{count:,} photos of {PHOTO_WIDTH}x{PHOTO_HEIGHT}", "Training", "Whole run", "Peak memory"))
    for name, done in (("All in memory", in_memory), (f"`--image-memory {image_memory:g}`", on_budget)):
        print_row(
            name,
            f"{done.training_seconds:.1f} s",
            f"{done.seconds:.1f} s",
            f"{done.peak_bytes / GIBIBYTE:.2f} GiB",
        )
    speed = in_memory.training_seconds / on_budget.training_seconds
    bytes_per_photo = (in_memory.peak_bytes - few.peak_bytes) / (count - FEW_PHOTOS)
    decoded_bytes = 3 * PHOTO_WIDTH * PHOTO_HEIGHT
    print(f"\nSpeed on the budget over speed in memory: {speed:.2f}")
    print(f"Peak memory for each further photo, over its 8-bit size: {bytes_per_photo / decoded_bytes:.2f}")


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument("--points", type=int, default=5_000_000, help="default: %(default)s")
    parser.add_argument("--photos", type=int, default=3000, help="default: %(default)s")
    parser.add_argument("--steps", type=int, default=500, help="default: %(default)s")
    parser.add_argument("--image-memory", type=float, default=1, help="the budget in GiB; default: %(default)s")
    arguments = parser.parse_args()
    if arguments.photos <= FEW_PHOTOS:
        parser.error(f"--photos must be more than {FEW_PHOTOS}")

    print_machine()
    with tempfile.TemporaryDirectory() as folder:
        measure_points(Path(folder, "points"), arguments.points)
        measure_photos(Path(folder, "photos"), arguments.photos, arguments.steps, arguments.image_memory)


if __name__ == "__main__":
    main()
