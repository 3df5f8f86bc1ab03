"""Large inputs: thousands of photos under a memory budget, and a model of millions of points.

python scripts/benchmark_scale.py [--photos 3000] [--points 5000000]
"""

import argparse
import resource
import sys
import tempfile
from pathlib import Path

import numpy as np
from benchmarking import SPLATTRAIN, print_machine, run, verdict
from PIL import Image

from splattrain.scene.synthetic import write_demo_scene

WIDTH, HEIGHT, DISTINCT = 800, 532, 20
READ = """
import sys, time, pathlib
if sys.argv[1] == "pycolmap":
    from pycolmap import Reconstruction as read
else:
    from splattrain.scene import colmap, model
    def read(folder):
        files, report = colmap.model_files(folder), model.Report()
        return colmap.read_photos(files, report), colmap.read_points(files, report)
started = time.perf_counter()
kept = read(pathlib.Path(sys.argv[2]))
print("seconds", time.perf_counter() - started)
"""


def many_photos(scene: Path, count: int) -> None:
    """The demo scene as JPEG files, repeated under `count` names."""
    if not scene.exists():
        write_demo_scene(scene, DISTINCT, WIDTH // 4, HEIGHT // 4)
        for path in list((scene / "images").iterdir()):
            Image.open(path).resize((WIDTH, HEIGHT)).save(path.with_suffix(".jpg"), quality=92)
            path.unlink()
        (scene / "sparse/0/images.txt").rename(scene / "poses.txt")
    poses, lines = (scene / "poses.txt").read_text().split("\n\n"), []
    for index in range(count):
        _, *pose, name = poses[index % DISTINCT].split()
        if not (link := scene / "images" / f"copy{index}.jpg").exists():
            link.hardlink_to((scene / "images" / name).with_suffix(".jpg"))
        lines.append(" ".join([str(index), *pose, link.name]))
    (scene / "sparse/0/images.txt").write_text("\n\n".join(lines))


def photos(folder: Path, count: int) -> None:
    def train(count: int, steps: int, gibibytes: float) -> object:
        many_photos(folder / "scene", count)
        flags = ("-n", steps, "--max-gaussians", 20_000, "--image-memory", gibibytes, "-o", folder / "splat.ply")
        return run(*SPLATTRAIN, "train", folder / "scene", *flags)

    resource.setrlimit(resource.RLIMIT_NOFILE, (64, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    train(100, 20, 64)  # compiles the kernels
    few, cached, tight = train(100, 50, 64), train(count, 500, 64), train(count, 500, 1)
    for name, each in (("all in memory", cached), ("1 GiB budget", tight)):
        print(
            f"{count} photos of {WIDTH}x{HEIGHT}, {name}: {each.training_seconds:.1f} s of training, "
            f"{each.seconds:.1f} s in all, peak {each.peak_bytes / 2**30:.2f} GiB"
        )
    verdict("speed under the budget over fully cached", cached.training_seconds / tight.training_seconds, low=0.8)
    growth = (cached.peak_bytes - few.peak_bytes) / (count - 100) / (3 * WIDTH * HEIGHT)
    verdict("peak memory for each further photo, over its 8-bit size", growth, high=1.5)


def points(folder: Path, count: int) -> None:
    """Each point is seen in both of two photos."""
    index, random = np.arange(count), np.random.default_rng(0)
    records = np.zeros(
        count,
        [
            ("id", "<u8"),
            ("xyz", "<f8", 3),
            ("rgb", "u1", 3),
            ("error", "<f8"),
            ("length", "<u8"),
            ("track", "<u4", (2, 2)),
        ],
    )
    records["id"], records["xyz"], records["length"] = index + 1, random.normal(size=(count, 3)), 2
    records["track"][..., 0], records["track"][..., 1] = (1, 2), index[:, None]
    seen = np.zeros(count, [("xy", "<f8", 2), ("id", "<u8")])
    seen["id"] = index + 1

    def packed(kind: str, *values: float) -> bytes:
        return np.array(values, f"<{kind}").tobytes()

    folder.mkdir()
    (folder / "points3D.bin").write_bytes(packed("u8", count) + records.tobytes())
    (folder / "cameras.bin").write_bytes(
        packed("u8", 1) + packed("u4", 1, 0) + packed("u8", 640, 480) + packed("f8", 500, 320, 240)
    )
    images = [
        packed("u4", i)
        + packed("f8", 1, 0, 0, 0, i, 0, 5)
        + packed("u4", 1)
        + b"%d.jpg\0" % i
        + packed("u8", count)
        + seen.tobytes()
        for i in (1, 2)
    ]
    (folder / "images.bin").write_bytes(packed("u8", 2) + b"".join(images))
    theirs, ours = (
        run(sys.executable, "-c", READ, reader, folder).number(r"seconds (\S+)") for reader in ("pycolmap", "ours")
    )
    print(f"{count} points: pycolmap {theirs:.1f} s, splattrain {ours:.1f} s")
    verdict("reading time over pycolmap's", ours / theirs, high=2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--photos", type=int, default=3000)
    parser.add_argument("--points", type=int, default=5_000_000)
    arguments = parser.parse_args()
    print_machine()
    with tempfile.TemporaryDirectory() as folder:
        points(Path(folder, "model"), arguments.points)
        photos(Path(folder), arguments.photos)


if __name__ == "__main__":
    main()
