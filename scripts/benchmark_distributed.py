"""Two one-thread processes against one, on fox: quality, speed, and the bytes that they exchange.

python scripts/benchmark_distributed.py
"""

import sys
import tempfile
from pathlib import Path

from benchmarking import SHARED, judge, print_machine, require_shared, run, verdict

import splattrain
from splattrain.training.team import join_team

SCENE, STEPS = SHARED / "scenes/fox", 1600


def member(output: str, steps: int, pack_below: float | None) -> None:
    """`splattrain train fox -n STEPS -d 2 --max-gaussians 50000 --eval`, counting bytes."""
    config, team = (
        splattrain.Config(num_iters=steps, downscale_factor=2, max_gaussians=50_000, eval=True),
        join_team(300),
    )
    if pack_below is not None:
        team.pack_below = pack_below
    marks = []

    def log(event: splattrain.Event) -> None:
        if isinstance(event, splattrain.Progress):
            marks.append(team.bytes_summed)
            print(f"Step {event.step}", flush=True)

    splattrain.train(splattrain.load_scene(SCENE, config), output=output, on_event=log)
    if team.leads:
        print("mean bytes", team.bytes_summed * team.size / steps, "final bytes", (marks[-1] - marks[-11]) / 100)
    team.leave()


def main() -> None:
    require_shared()
    print_machine()
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node", 2, "--master-addr", "127.0.0.1"]
    found = {}
    with tempfile.TemporaryDirectory() as folder:
        splat = Path(folder, "splat.ply")
        run(sys.executable, *torchrun, __file__, splat, 240, OMP_NUM_THREADS="1")  # compiles the kernels
        for name, launcher, packing in (
            ("one process", [], []),
            ("two", torchrun, []),
            ("two, sending every row", torchrun, [0]),
        ):
            done = run(sys.executable, *launcher, __file__, splat, STEPS, *packing, OMP_NUM_THREADS="1")
            found[name] = judge(SCENE, splat, 2), done.training_seconds
            mean, final = (done.number(rf"{which} bytes (\S+)") / 1e6 for which in ("mean", "final"))
            print(
                f"{name}: {found[name][0]:.2f} dB, {done.training_seconds:.1f} s; MB summed in an exchange: "
                f"mean {mean:.1f}, at the end {final:.1f}"
            )
    verdict("dB over one process", found["two"][0] - found["one process"][0], low=-0.5)
    print(f"speed-up: {found['one process'][1] / found['two'][1]:.2f}")


if __name__ == "__main__":
    if len(sys.argv) > 2:
        member(sys.argv[1], int(sys.argv[2]), float(sys.argv[3]) if len(sys.argv) > 3 else None)
    else:
        main()
