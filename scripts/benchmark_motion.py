"""Trains scenes without and with --camera-motion, and compares their held-out PSNR and their processor time.

    python scripts/benchmark_motion.py SCENE... [--steps 700] [--seeds 3] [--downscale 2] [--max-gaussians 15000]

A sharper splat scores worse against a blurred photo. So the first held-out photo is also scored by itself, for a video
that starts at rest. The two kinds of run take turns, and the time is each kind's shortest.
"""

import argparse
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
from benchmarking import new_parser, print_header, print_machine, print_row

import splattrain


class Outcome(NamedTuple):
    psnr: float
    first_psnr: float
    processor_seconds: float


def train(folder: Path, arguments: argparse.Namespace, seed: int, camera_motion: bool) -> Outcome:
    config = splattrain.Config(
        eval=True,
        device="cpu",
        num_iters=arguments.steps,
        downscale_factor=arguments.downscale,
        max_gaussians=arguments.max_gaussians,
        seed=seed,
        camera_motion=camera_motion,
    )
    scene = splattrain.load_scene(folder, config)
    started = time.process_time()
    scores = [score.psnr for score in splattrain.train(scene, config, on_event=lambda _event: None).scores]
    return Outcome(np.mean(scores), scores[0], time.process_time() - started)


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument("scenes", type=Path, nargs="+")
    parser.add_argument("--steps", type=int, default=700)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--downscale", type=float, default=1)
    parser.add_argument("--max-gaussians", type=int)
    arguments = parser.parse_args()
    print_machine()
    print_header(("Scene", "PSNR without", "With", "First photo without", "With", "Time"))
    for folder in arguments.scenes:
        pairs = [[train(folder, arguments, seed, each) for each in (False, True)] for seed in range(arguments.seeds)]
        without, remedied = (Outcome(*means) for means in np.mean(pairs, axis=0))
        quickest_without, quickest_remedied = (Outcome(*least) for least in np.min(pairs, axis=0))
        scores = (without.psnr, remedied.psnr, without.first_psnr, remedied.first_psnr)
        ratio = quickest_remedied.processor_seconds / quickest_without.processor_seconds
        print_row(folder.name, *(f"{score:.2f} dB" for score in scores), f"{ratio:.2f}x")


if __name__ == "__main__":
    main()
