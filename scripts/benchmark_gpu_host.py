"""What a GPU's run costs the host, in this checkout and in an older one. It needs Triton, but no GPU.

    git worktree add ../baseline 06f25dc
    python scripts/benchmark_gpu_host.py /data/garden --baseline ../baseline

Each checkout runs `splattrain train -n 30000` on the Triton path. The kernels are compiled for sm_90, and launched
through Triton's own Python to a driver that does nothing. Tensors are on the CPU, so CUDA's cost for each call is left
out, and so are pinned memory and events. Times are processor time, and the least of several runs.

- Compiling: all the kernels of a default run, from an empty cache, with ptxas.
- A step: the mean over ten stretches of a run, without densifying. Its scene is tiny, so torch's operators cost
  little more than their calls.
- Set-up: from the start of Python to the first step, on the given scene, with the kernels compiled. The critical path
  is the longest chain of work through 16 threads. It takes no account of Python's global lock, and so it is the least
  that 16 cores could take.
"""

import json
import sys
import tempfile
from pathlib import Path

from benchmarking import ROOT, new_parser, print_header, print_machine, print_row, run

from splattrain.scene.synthetic import write_demo_scene

TINY_SCENE = {"count": 185, "width": 24, "height": 16}
STEP_RUNS = 3
SET_UP_RUNS = 2
FIGURES = {
    "compile": "Compiling, s",
    "step": "A step, ms",
    "set-up": "Set-up, s in all threads",
    "critical path": "Set-up, s on the critical path",
}


def measure(checkouts: list[Path], tiny_scene: Path, scene: Path) -> list[dict[str, float]]:
    """The checkouts take turns, and each figure is the least of its runs. Only a checkout's first run compiles."""
    figures: list[dict[str, float]] = [{} for _ in checkouts]
    with tempfile.TemporaryDirectory() as caches:
        for stage, folder in [("steps", tiny_scene)] * STEP_RUNS + [("set-up", scene)] * SET_UP_RUNS:
            for index, (checkout, least) in enumerate(zip(checkouts, figures, strict=True)):
                command = [sys.executable, ROOT / "scripts/gpu_host/measure.py", checkout, stage, folder]
                found = json.loads(run(*command, TRITON_CACHE_DIR=f"{caches}/{index}").lines[-1].text)
                if "compile" in least:
                    found.pop("compile", None)
                least |= {key: min(value, least.get(key, value)) for key, value in found.items()}
    return figures


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument("scene", type=Path, help="for timing set-up")
    parser.add_argument("--baseline", type=Path, required=True, help="a checkout of 06f25dc or of a later commit")
    arguments = parser.parse_args()
    if not (arguments.baseline / "splattrain").is_dir():
        sys.exit(f"Error: {arguments.baseline} is no checkout of splattrain. Make one with git worktree add.")
    print_machine()
    with tempfile.TemporaryDirectory() as folder:
        tiny_scene = Path(folder)
        write_demo_scene(tiny_scene, **TINY_SCENE)
        before, now = measure([arguments.baseline, ROOT], tiny_scene, arguments.scene)
    print_header(["", "Baseline", "This checkout", "Ratio"])
    for key, title in FIGURES.items():
        print_row(title, f"{before[key]:.2f}", f"{now[key]:.2f}", f"{now[key] / before[key]:.2f}")


if __name__ == "__main__":
    main()
