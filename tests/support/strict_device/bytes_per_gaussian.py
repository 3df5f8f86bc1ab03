"""The peak bytes for each further Gaussian on the pretend GPU, in whole runs that densify, sort and save.

    python -m tests.support.strict_device.bytes_per_gaussian --rasterizer triton

The kernels are slow here, so the runs are tiny. Work that is done in pieces of a fixed size has its pieces made
smaller too, or each would be the whole model.
"""

import contextlib
import gc
import re
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
import torch

import splattrain
from splattrain.backends import selfcheck
from splattrain.backends.gpu.triton import binning
from splattrain.training import densify, schedule
from splattrain.training.loop import Loop
from splattrain.training.output.checkpoint import read_header
from tests.support.scenes import make_scene
from tests.support.strict_device import commands, installed

BUDGETS = (400, 700)
_STEPS = 3
_REDUCTION = 6  # of the photos. With more pixels, the peak would be at the loss, where a large model's is not
_STARTING_SHARE = 0.9  # of the budget
_PIECES_SMALLER_BY = 512
_PIECE_SIZE = re.compile(r"CHUNK|_(ROWS|PAIRS|BOX_TESTS)_AT_ONCE")
_SETTINGS = ("refine_spacing=0.01", "grow_until=0.25", "refine_until=1", "sh_interval=0")
_LOG_SCALE = -4.5  # about a pixel, as in a large splat


class Peak(NamedTuple):
    count: int
    size: int


@contextlib.contextmanager
def _in_miniature():
    """Every step is followed by a round that sorts, and the Triton blend soon forecasts its intersections."""
    with contextlib.ExitStack() as stack:
        for module in [module for name, module in sys.modules.items() if name.startswith("splattrain.")]:
            for name in filter(_PIECE_SIZE.fullmatch, dir(module)):
                stack.enter_context(mock.patch.object(module, name, getattr(module, name) // _PIECES_SMALLER_BY))
        stack.enter_context(mock.patch.object(schedule, "_FEWEST_STEPS_BETWEEN_ROUNDS", 1))
        stack.enter_context(mock.patch.object(densify, "_SORT_EVERY", 1))
        stack.enter_context(mock.patch.object(binning, "COUNTED_FRAMES", 1))
        stack.enter_context(mock.patch("splattrain.training.overfitting._OFFSETS", 16))
        for check in ("measure_training", "measure_loss", "measure_exposure"):  # they only take time
            stack.enter_context(mock.patch.object(selfcheck, check, return_value={}))
        yield


def _peak_from_the_first_step(memory):
    """Looking for a sky takes more than so small a model."""
    plain_run = Loop.run

    def run(loop):
        memory.peak = 0
        return plain_run(loop)

    return mock.patch.object(Loop, "run", run)


def _write_start(scene, count, path):
    """Faint Gaussians about the scene's points, so that every one gets a gradient."""
    random = np.random.default_rng(0)
    points = splattrain.load_scene(scene).points.positions
    start = splattrain.Gaussians(random.normal(0, 0.1, (count, 59)).astype(np.float32))
    start.means[:] += random.choice(points, count)
    start.log_scales[:] += _LOG_SCALE
    start.logit_opacities[:] -= 2
    splattrain.save_splat(start, path)


def _peak_of_a_run(scene, budget, flags):
    with tempfile.TemporaryDirectory() as folder:
        _write_start(scene, int(_STARTING_SHARE * budget), Path(folder, "start.ply"))
        words = ["train", scene, "--init", Path(folder, "start.ply"), "-o", Path(folder, "splat.ply"), *flags]
        words += ["-n", _STEPS, "--max-gaussians", budget, "-d", _REDUCTION]
        words += [word for setting in _SETTINGS for word in ("--set", f"recipe.{setting}")]
        gc.collect()
        with installed() as ledger, _in_miniature(), _peak_from_the_first_step(ledger.memory):
            assert commands.run_command(*words) == 0
        return Peak(read_header(Path(folder, "splat.ckpt")).count, ledger.memory.peak)


def bytes_per_gaussian(scene, flags):
    small, large = (_peak_of_a_run(scene, budget, flags) for budget in BUDGETS)
    assert (small.count, large.count) == BUDGETS
    return (large.size - small.size) / (large.count - small.count)


if __name__ == "__main__":
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scene_folder:
        print(
            f"Bytes for each further Gaussian: {bytes_per_gaussian(make_scene(Path(scene_folder)), sys.argv[1:]):.0f}"
        )
