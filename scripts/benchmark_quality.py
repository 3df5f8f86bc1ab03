"""Quality and wall time beside the sketch, scored by the independent judge.

    python scripts/benchmark_quality.py [CASE ...] [--work FOLDER] [--plot FILE]

Every run holds out each 8th photo. Results are kept in the work folder and reused, so an
interrupted benchmark goes on where it stopped. Remove the folder after a change.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import pycolmap
from benchmarking import SHARED, SPLATTRAIN, judge, print_machine, require_shared, run, verdict


class Result(NamedTuple):
    psnr: float
    seconds: float
    own_psnr: float | None


class Bench:
    def __init__(self, work: Path, long_shrink: int) -> None:
        self.work, self.long_shrink, self._warm = work, long_shrink, set()

    def _measure(self, program: list[object], scene: Path, flags: str, shrink: int, judged_on: Path) -> Result:
        who = "splattrain" if "splattrain" in program else "sketch"
        name = "_".join([who, scene.name, *flags.replace("-", " ").split()])
        record, splat = self.work / f"{name}.json", self.work / f"{name}.ply"
        if not record.exists():
            command = [*program, scene, *(["--eval", "-o"] if who == "splattrain" else []), splat, *flags.split()]
            if who not in self._warm:  # compile the kernels
                run(*command, "-n", 110, "--shrink" if who == "sketch" else "-d", 8)
                self._warm.add(who)
            done = run(*command)
            own = done.number(r"Held out: PSNR (\S+)") if who == "splattrain" else None
            record.write_text(json.dumps([judge(judged_on, splat, shrink) if judged_on else own, done.seconds, own]))
        result = Result(*json.loads(record.read_text()))
        print(f"  {who} {scene.name} {flags}: {result.psnr:.2f} dB in {result.seconds:.0f} s", flush=True)
        return result

    def ours(self, scene: str | Path, flags: str, shrink: int = 1, judged: bool = True) -> Result:
        path = SHARED / "scenes" / scene
        return self._measure([*SPLATTRAIN, "train"], path, f"{flags} -d {shrink}", shrink, judged and path)

    def sketch(self, scene: str | Path, steps: int, budget: int, shrink: int = 1) -> Result:
        path, flags = SHARED / "scenes" / scene, f"-n {steps} --budget {budget} --shrink {shrink}"
        return self._measure([sys.executable, SHARED / "sketch/train.py"], path, flags, shrink, path)

    def beside_sketch(self, scene: str | Path, steps: int, budget: int, gain: float, shrink: int = 1) -> None:
        theirs, ours = (
            self.sketch(scene, steps, budget, shrink),
            self.ours(scene, f"-n {steps} --max-gaussians {budget}", shrink),
        )
        verdict("dB over the sketch", ours.psnr - theirs.psnr, low=gain)
        verdict("time over the sketch's", ours.seconds / theirs.seconds, high=1.25)
        verdict("our PSNR off the judge's by", abs(ours.own_psnr - ours.psnr), high=0.1)

    def thinned(self, scene: str, every: int) -> Path:
        """Every so-manieth photo, and only the points that two of those see."""
        source, target = SHARED / "scenes" / scene, self.work / f"{scene}-thinned"
        if not target.exists():
            model = pycolmap.Reconstruction(source / "sparse/0")
            for index, image in enumerate(sorted(model.images.values(), key=lambda image: image.name)):
                if index % every:
                    model.deregister_frame(image.frame_id)
            (target / "sparse/0").mkdir(parents=True)
            model.write(target / "sparse/0")
            (target / "images").symlink_to(source / "images")
        return target


def fast(bench: Bench) -> None:
    theirs, ours = bench.sketch("bonsai", 3000, 200_000), bench.ours("bonsai", "--config fast")
    verdict("dB over the sketch", ours.psnr - theirs.psnr, low=0)
    verdict("time over the sketch's", ours.seconds / theirs.seconds, high=1 / 3)


def long(bench: Bench) -> None:
    short, full = (bench.ours("bonsai", f"-n {steps}", bench.long_shrink) for steps in (7000, 30_000))
    verdict("dB over 7,000 steps", full.psnr - short.psnr, low=1)


def dense(bench: Bench) -> None:
    flags = "-n 3000 --max-gaussians 50000"
    visible, every_row = bench.ours("fox", flags, 2), bench.ours("fox", f"{flags} --optimizer dense", 2)
    verdict("dB over visible-only Adam", every_row.psnr - visible.psnr, low=-0.3)


def no_points(bench: Bench) -> None:
    flags = "-n 3000 --max-gaussians 50000"
    colmap, nerf = (
        bench.ours("fox", flags, 2),
        bench.ours("fox-nerf", flags, 2, judged=False),
    )  # the judge reads only COLMAP
    verdict("dB over fox", nerf.psnr - colmap.psnr, low=-2)


def few_photos(bench: Bench) -> None:
    for scene, every in (("bonsai", 12), ("fox", 3)):
        bench.beside_sketch(bench.thinned(scene, every), 1500, 50_000, 0, shrink=2)


CASES = {
    "fox": lambda bench: bench.beside_sketch("fox", 2000, 100_000, 0.5),
    "bonsai": lambda bench: bench.beside_sketch("bonsai", 3000, 200_000, -0.2),
    "fast": fast,
    "bonsai-7000": lambda bench: bench.beside_sketch("bonsai", 7000, 300_000, 1),
    "long": long,
    "dense": dense,
    "no-points": no_points,
    "few-photos": few_photos,
}


def plot(bench: Bench, path: Path) -> None:
    from matplotlib.figure import Figure

    sizes = {"3,000 steps": (3000, 200_000), "7,000 steps": (7000, 300_000)}
    ours = {label: bench.ours("bonsai", f"-n {n} --max-gaussians {budget}") for label, (n, budget) in sizes.items()}
    curves = {
        "splattrain": {"fast": bench.ours("bonsai", "--config fast"), **ours},
        "baseline sketch": {label: bench.sketch("bonsai", *size) for label, size in sizes.items()},
    }
    figure = Figure((6.4, 3.6), layout="constrained")
    axes = figure.subplots()
    for name, runs in curves.items():
        axes.plot([each.seconds for each in runs.values()], [each.psnr for each in runs.values()], "o-", label=name)
        for label, each in runs.items():
            axes.annotate(label, (each.seconds, each.psnr), (6, -11), textcoords="offset points", fontsize=8)
    axes.set(xlabel="wall time of a whole run (s)", ylabel="held-out PSNR (dB)", title="bonsai, 800x533")
    axes.margins(0.15)
    axes.set_xlim(left=0)
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"any of {', '.join(CASES)}; all by default")
    parser.add_argument("--work", type=Path)
    parser.add_argument("--long-shrink", type=int, default=2, help="-d for the 30,000-step case")
    parser.add_argument("--plot", type=Path, help="draw PSNR against time")
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - set(CASES):
        parser.error(f"there is no case {unknown.pop()}")
    require_shared()
    print_machine()
    with tempfile.TemporaryDirectory() as temporary:
        bench = Bench(arguments.work or Path(temporary), arguments.long_shrink)
        bench.work.mkdir(parents=True, exist_ok=True)
        for name in arguments.cases or CASES:
            print(f"\n{name}", flush=True)
            CASES[name](bench)
        if arguments.plot:
            plot(bench, arguments.plot)


if __name__ == "__main__":
    main()
