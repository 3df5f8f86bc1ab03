"""Held-out quality and the time of a whole run, for several configs, step counts and scenes.

    python scripts/benchmark_quality.py garden room --configs default classic --steps 3000 7000 --plot a.png -- -d 2

Each run is `splattrain train SCENE --config CONFIG --eval`, with the flags that follow `--`.
The time includes start-up, loading, scoring and saving, but not the compiling of kernels.
It is also given over that of the scene's first run.
"""

import dataclasses
import hashlib
import json
import tempfile
from dataclasses import dataclass
from pathlib import Path

from benchmarking import (
    FITTED_PSNR,
    HELD_OUT_PSNR,
    HELD_OUT_SSIM,
    SPLATTRAIN,
    WARM_UP_STEPS,
    new_parser,
    parse_with_train_flags,
    print_header,
    print_machine,
    print_row,
    run,
)

import splattrain

PRESETS = ("default", "fast", "quality", "classic")
COLUMNS = ("Scene", "Config", "Steps", "Fitted PSNR", "Raw PSNR", "SSIM", "Gaussians", "Time", "Over the first")
PANEL_INCHES = (6.4, 3.6)
PLOT_DPI = 110
LABEL_OFFSET_POINTS = (6, -11)
LABEL_ROOM = 1.25  # the time axis, over the longest run


@dataclass(frozen=True)
class Case:
    scene: Path
    config: str
    steps: int | None  # None leaves it to the config


@dataclass(frozen=True)
class Result:
    steps: int
    fitted_psnr: float
    psnr: float
    ssim: float
    gaussians: int
    seconds: float


class Runner:
    """Trains the cases. A result that is in the work folder already is not measured again."""

    def __init__(self, work: Path, train_flags: list[str]) -> None:
        self._work = work
        self._train_flags = train_flags
        self._compiled_configs: set[str] = set()

    def _flags(self, case: Case) -> list[str]:
        flags = [str(case.scene.resolve()), "--config", case.config, "--eval", *self._train_flags]
        if case.steps is not None:
            flags += ["-n", str(case.steps)]
        return flags

    def _compile_kernels(self, case: Case) -> None:
        if case.config in self._compiled_configs:
            return
        short = dataclasses.replace(case, steps=WARM_UP_STEPS)
        with tempfile.TemporaryDirectory() as folder:
            run(*SPLATTRAIN, "train", *self._flags(short), "-o", Path(folder, "splat.ply"))
        self._compiled_configs.add(case.config)

    def _train(self, case: Case, splat: Path) -> Result:
        self._compile_kernels(case)
        done = run(*SPLATTRAIN, "train", *self._flags(case), "--overwrite", "-o", splat)
        return Result(
            steps=int(done.number(r"Finished (\d+) steps")),
            fitted_psnr=done.number(FITTED_PSNR),
            psnr=done.number(HELD_OUT_PSNR),
            ssim=done.number(HELD_OUT_SSIM),
            gaussians=len(splattrain.load_splat(splat)),
            seconds=done.seconds,
        )

    def measure(self, case: Case) -> Result:
        digest = hashlib.sha256(json.dumps(self._flags(case)).encode()).hexdigest()
        folder = self._work / f"{name_of(case.scene)}-{Path(case.config).stem}-{digest[:8]}"
        stored = folder / "result.json"
        if stored.exists():
            return Result(**json.loads(stored.read_text()))
        result = self._train(case, folder / "splat.ply")
        stored.write_text(json.dumps(dataclasses.asdict(result)))
        return result


def name_of(scene: Path) -> str:
    return scene.resolve().name


def measure_and_print(runner: Runner, cases: list[Case]) -> dict[Case, Result]:
    results = {}
    first_seconds = {}
    print_header(COLUMNS)
    for case in cases:
        result = runner.measure(case)
        results[case] = result
        first_seconds.setdefault(case.scene, result.seconds)
        print_row(
            name_of(case.scene),
            case.config,
            f"{result.steps:,}",
            f"{result.fitted_psnr:.2f} dB",
            f"{result.psnr:.2f} dB",
            f"{result.ssim:.4f}",
            f"{result.gaussians:,}",
            f"{result.seconds:.0f} s",
            f"{result.seconds / first_seconds[case.scene]:.2f}",
        )
    return results


def plot(results: dict[Case, Result], path: Path) -> None:
    """A panel for each scene, and in it a line for each config."""
    from matplotlib.figure import Figure

    curves: dict[Path, dict[str, list[Result]]] = {}
    for case, result in results.items():
        curves.setdefault(case.scene, {}).setdefault(case.config, []).append(result)

    width, height = PANEL_INCHES
    figure = Figure((width, height * len(curves)), layout="constrained")
    for index, (scene, by_config) in enumerate(curves.items(), 1):
        axes = figure.add_subplot(len(curves), 1, index)
        for config, runs in by_config.items():
            runs.sort(key=lambda each: each.steps)
            axes.plot([each.seconds for each in runs], [each.fitted_psnr for each in runs], "o-", label=config)
            for each in runs:
                label = f"{each.steps:,} steps"
                place = (each.seconds, each.fitted_psnr)
                axes.annotate(label, place, LABEL_OFFSET_POINTS, textcoords="offset points", fontsize=8)
        axes.set(title=name_of(scene), xlabel="time of a whole run (s)", ylabel="held-out PSNR, fitted (dB)")
        axes.margins(0.15)
        axes.set_xlim(0, LABEL_ROOM * axes.dataLim.xmax)
        axes.grid(alpha=0.3)
        axes.legend()
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=PLOT_DPI)


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument("scenes", nargs="+", type=Path, metavar="SCENE")
    parser.add_argument("--configs", nargs="+", default=PRESETS, help="presets or TOML files; all presets by default")
    parser.add_argument("--steps", nargs="+", type=int, default=[None], help="each config's own by default")
    parser.add_argument("--work", type=Path, help="keep the runs here and reuse them; empty it after a change")
    parser.add_argument("--plot", type=Path, help="draw PSNR against time into this file; needs matplotlib")
    arguments, train_flags = parse_with_train_flags(parser)
    for scene in arguments.scenes:
        if not scene.exists():
            parser.error(f"there is no scene {scene}")

    cases = [
        Case(scene, config, steps)
        for scene in arguments.scenes
        for config in arguments.configs
        for steps in arguments.steps
    ]
    print_machine()
    with tempfile.TemporaryDirectory() as temporary:
        runner = Runner(arguments.work or Path(temporary), train_flags)
        results = measure_and_print(runner, cases)
    if arguments.plot:
        plot(results, arguments.plot)


if __name__ == "__main__":
    main()
