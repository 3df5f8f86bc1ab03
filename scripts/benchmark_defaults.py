"""Trains scenes with the defaults and with each automatic step turned off, and lists where a default loses.

    python scripts/benchmark_defaults.py
    python scripts/benchmark_defaults.py fox courthouse --steps 1500 --downscale 2 --without exposure sky

Without scenes, it uses the ray-traced ones that are built to fool those steps. The scores are raw held-out PSNR.
A small scene's score moves by up to 1 dB from seed to seed. So where a default seems to lose, the figure is replaced by
the mean of five other seeds. The exit status is 1 if a default then loses by more than 0.3 dB.
"""

import statistics
import sys
import tempfile
from pathlib import Path

from benchmarking import ROOT, new_parser, print_header, print_row

import splattrain
from splattrain import Config, Message

sys.path.insert(0, str(ROOT))
from tests.support.traps import TRAPS

LARGEST_LOSS = 0.3  # dB
OTHER_SEEDS = range(1, 6)
TURNED_OFF = {
    "exposure": {"exposure": False},
    "sky": {"sky": False},
    "poses": {"refine_poses": False},
    "depth": {"no_depths": True},
    "free-space": {"recipe": {"free_space_weight": 0}},
    "floaters": {"recipe": {"clearance": 0, "floater_views": 0}},
    "sizes": {"recipe": {"smallest_width": 0, "largest_size": 0, "largest_survey_size": 0}},
}
# These steps say so when they act. If one does not, turning it off would repeat the same run.
ANNOUNCEMENTS = {"sky": "Sky:", "poses": "Refining the poses", "depth": "Depth:"}


def train(folder: Path, config: Config) -> tuple[float, list[str]]:
    """The score, and what the run said."""
    events = []
    result = splattrain.train(splattrain.load_scene(folder, config), on_event=events.append)
    said = [event.text for event in events if isinstance(event, Message)]
    return statistics.fmean(score.psnr for score in result.scores), said


def mean_gain(folder: Path, config: Config, step: str) -> float:
    configs = [config.replace(seed=seed) for seed in OTHER_SEEDS]
    return statistics.fmean(
        train(folder, each)[0] - train(folder, each.replace(**TURNED_OFF[step]))[0] for each in configs
    )


def gains(folder: Path, config: Config, steps: list[str]) -> tuple[float, dict[str, float]]:
    """The default's score, and by how much it beats the run without each step that acts on this scene."""
    score, said = train(folder, config)
    acting = [step for step in steps if any(line.startswith(ANNOUNCEMENTS.get(step, "")) for line in said)]
    by_step = {}
    for step in acting:
        gain = score - train(folder, config.replace(**TURNED_OFF[step]))[0]
        by_step[step] = gain if gain >= -LARGEST_LOSS else mean_gain(folder, config, step)
    return score, by_step


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument("scenes", type=Path, nargs="*")
    parser.add_argument("--without", nargs="+", choices=TURNED_OFF, default=list(TURNED_OFF))
    parser.add_argument("--steps", type=int, default=600)
    parser.add_argument("--downscale", type=float, default=1)
    parser.add_argument("--max-gaussians", type=int)
    arguments = parser.parse_args()
    config = Config(
        num_iters=arguments.steps,
        downscale_factor=arguments.downscale,
        max_gaussians=arguments.max_gaussians,
        eval=True,
    )

    losses = []
    print_header(("Scene", "Default", *(f"Gain from {step}" for step in arguments.without)))
    with tempfile.TemporaryDirectory() as scratch:
        scenes = {str(folder): folder for folder in arguments.scenes}
        scenes = scenes or {name: trap.write(Path(scratch, name)) for name, trap in TRAPS.items()}
        for name, folder in scenes.items():
            score, by_step = gains(folder, config, arguments.without)
            cells = [f"{by_step[step]:+.2f}" if step in by_step else "" for step in arguments.without]
            print_row(name, f"{score:.2f} dB", *cells)
            losses += [f"{name}: {step} loses {-gain:.2f} dB" for step, gain in by_step.items() if gain < -LARGEST_LOSS]
    print("", *losses or [f"No default loses more than {LARGEST_LOSS} dB."], sep="\n")
    sys.exit(bool(losses))


if __name__ == "__main__":
    main()
