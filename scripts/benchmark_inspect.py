"""The time of `inspect` on a drone's survey of many large photos, against a checkout of an earlier commit.

    python scripts/benchmark_inspect.py --baseline ../baseline

The photos are hard links to one JPEG, so the disk's speed plays no part. The baseline decodes every photo, so it is
timed on two small parts of the survey, and its time is extrapolated in a straight line. It needs Linux or macOS.
"""

import io
import math
import os
import tempfile
from pathlib import Path

import cv2
import numpy as np
from benchmarking import ROOT, SPLATTRAIN, new_parser, print_header, print_machine, print_row, run
from PIL import Image

WIDTH, HEIGHT = 5472, 3648  # 20 megapixels
FOCAL = 3648
ALTITUDE = 100  # metres, from which a photo shows 150 by 100
SPACING = (45, 20)  # metres between strips and between photos: they overlap by 70% and 80%
POINTS_FOR_A_PHOTO = 500
BASELINE_PHOTOS = (10, 60)
CUT_SHORT = 3  # photos


def jpeg() -> bytes:
    """Noise at several scales, which compresses about as a photo of the ground does."""
    random = np.random.default_rng(0)
    layers = (random.integers(0, 64, (HEIGHT // cell, WIDTH // cell, 3), np.uint8) for cell in (3, 8, 32, 128))
    pixels = sum(cv2.resize(layer, (WIDTH, HEIGHT)) for layer in layers)
    data = io.BytesIO()
    Image.fromarray(pixels).save(data, "JPEG", quality=92)
    return data.getvalue()


def write_survey(folder: Path, photo: Path, count: int) -> Path:
    """A COLMAP model in which z points down."""
    model = folder / "sparse/0"
    model.mkdir(parents=True)
    (folder / "images").mkdir()
    in_a_strip = math.ceil(math.sqrt(count * SPACING[0] / SPACING[1]))
    places = np.column_stack(np.divmod(np.arange(count), in_a_strip)) * SPACING
    names = [f"{index:05d}.jpg" for index in range(count)]
    for name in names[:-CUT_SHORT]:
        os.link(photo, folder / "images" / name)
    for name in names[-CUT_SHORT:]:
        (folder / "images" / name).write_bytes(photo.read_bytes()[: photo.stat().st_size // 2])
    (model / "cameras.txt").write_text(f"1 SIMPLE_RADIAL {WIDTH} {HEIGHT} {FOCAL} {WIDTH / 2} {HEIGHT / 2} -0.01\n")
    poses = (f"{index + 1} 1 0 0 0 {-x} {-y} 0 1 {names[index]}\n\n" for index, (x, y) in enumerate(places))
    (model / "images.txt").write_text("".join(poses))
    ground = np.random.default_rng(0).uniform(-50, places.max(0) + 50, (POINTS_FOR_A_PHOTO * count, 2))
    points = (f"{index} {x:.2f} {y:.2f} {ALTITUDE} 128 128 128 0\n" for index, (x, y) in enumerate(ground))
    (model / "points3D.txt").write_text("".join(points))
    return folder


def processor_seconds(checkout: Path, scene: Path, show: bool = False) -> float:
    done = run(*SPLATTRAIN, "inspect", scene, PYTHONPATH=str(checkout.resolve()))
    if sum("truncated" in line.text for line in done.lines) != CUT_SHORT:
        raise SystemExit(f"Error: {checkout} did not find the {CUT_SHORT} photos that are cut short.")
    if show:
        print("\n".join(line.text for line in done.lines), end="\n\n")
    return done.processor_seconds


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument("--baseline", type=Path, required=True, help="a checkout of the earlier commit")
    parser.add_argument("--photos", type=int, default=2000, help="default: %(default)s")
    arguments = parser.parse_args()
    baseline = arguments.baseline.resolve()

    print_machine()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)  # or `python -m` would find the package in the working folder
        photo = Path("photo.jpg")
        photo.write_bytes(jpeg())
        print(f"Each photo has {photo.stat().st_size / 1e6:.1f} MB\n")
        now = processor_seconds(ROOT, write_survey(Path("survey"), photo, arguments.photos), show=True)
        parts = [processor_seconds(baseline, write_survey(Path(f"part{n}"), photo, n)) for n in BASELINE_PHOTOS]
        os.chdir(ROOT)
    before = float(np.polyval(np.polyfit(BASELINE_PHOTOS, parts, 1), arguments.photos))
    print_header([*(f"Baseline, {n} photos" for n in (*BASELINE_PHOTOS, arguments.photos)), "Now", "Times as fast"])
    print_row(*(f"{seconds:.0f} s" for seconds in (*parts, before, now)), f"{before / now:.0f}")


if __name__ == "__main__":
    main()
