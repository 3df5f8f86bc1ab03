"""Several processes on this machine against one: held-out quality and the speed of training.

    python scripts/benchmark_distributed.py SCENE --processes 2 -- -d 2 --max-gaussians 50000

Each run is `splattrain train SCENE --eval`, with the flags that follow `--`.
"""

import sys
import tempfile
from pathlib import Path

from benchmarking import (
    FITTED_PSNR,
    WARM_UP_STEPS,
    Run,
    new_parser,
    parse_with_train_flags,
    print_header,
    print_machine,
    print_row,
    run,
)

COLUMNS = ("Processes", "Fitted PSNR", "Training", "Speed over one process")


def train(flags: list[object], steps: int, processes: int, threads: int) -> Run:
    launcher: list[object] = [sys.executable]
    if processes > 1:
        launcher += ["-m", "torch.distributed.run", "--nproc-per-node", processes, "--master-addr", "127.0.0.1"]
    with tempfile.TemporaryDirectory() as folder:
        command = ["-m", "splattrain", "train", *flags, "-n", steps, "-o", Path(folder, "splat.ply")]
        return run(*launcher, *command, OMP_NUM_THREADS=str(threads))


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument("scene", type=Path)
    parser.add_argument("--processes", type=int, default=2, help="default: %(default)s")
    parser.add_argument("--threads", type=int, default=1, help="of each process; default: %(default)s")
    parser.add_argument("--steps", type=int, default=1600, help="default: %(default)s")
    arguments, train_flags = parse_with_train_flags(parser)
    flags = [arguments.scene, "--eval", *train_flags]

    print_machine()
    print_header(COLUMNS)
    seconds = {}
    for processes in (1, arguments.processes):
        train(flags, WARM_UP_STEPS * processes, processes, arguments.threads)
        done = train(flags, arguments.steps, processes, arguments.threads)
        seconds[processes] = done.training_seconds
        print_row(
            processes,
            f"{done.number(FITTED_PSNR):.2f} dB",
            f"{seconds[processes]:.1f} s",
            f"{seconds[1] / seconds[processes]:.2f}",
        )


if __name__ == "__main__":
    main()
