"""The size of the coarse run, which trains the whole scene before its blocks do."""

import math
from typing import NamedTuple

import numpy as np

from splattrain.training.start.resources import Plan, Workload, held_at_once, photo_bytes

_BUDGET_SHARE = 0.5  # of a block's
_STEPS_SHARE = 0.25  # of a block's, or more if the photos are many
_FEWEST_STEPS = 3000  # in which the sky settles, unless a block has fewer still
_EPOCHS = 5  # in which each photo's exposure settles
_EPOCHS_FOR_POSES = 20
_LEAST_REDUCTION = 2
_MOST_REDUCTION = 4
_SMALLEST_SIDE = 64  # a typical photo's shorter side is not reduced below this
PHOTOS_OF_A_BLOCK = 2  # times an even share, since many photos show several blocks


class CoarseRun(NamedTuple):
    steps: int
    budget: int
    longest_side: int  # of its photos
    photo_bytes: int  # the most memory that they may take, which is what a block's do
    share_of_a_block: float  # its time over a block's, roughly


def coarse_run(workload: Workload, plan: Plan, refines_poses: bool = False) -> CoarseRun:
    """`workload` has the photos at the size of the blocks."""
    block_steps = workload.config.num_iters
    for_photos = len(workload.sizes) * (_EPOCHS_FOR_POSES if refines_poses else _EPOCHS)
    steps = max(
        math.ceil(_STEPS_SHARE * block_steps),
        min(_FEWEST_STEPS, block_steps),
        min(for_photos, plan.blocks * block_steps),
    )
    budget = math.ceil(_BUDGET_SHARE * plan.budget / plan.blocks)

    reduction = (
        _LEAST_REDUCTION if refines_poses else np.clip(math.sqrt(plan.blocks), _LEAST_REDUCTION, _MOST_REDUCTION)
    )
    reduction = max(1, min(float(reduction), float(np.median(workload.sizes.min(1))) / _SMALLEST_SIDE))
    step_share = math.sqrt(budget / held_at_once(plan.budget, plan.blocks)) / reduction
    return CoarseRun(
        steps=steps,
        budget=budget,
        longest_side=math.ceil(workload.longest_side / reduction),
        photo_bytes=photo_bytes(workload) * workload.processes * PHOTOS_OF_A_BLOCK // plan.blocks,
        share_of_a_block=step_share * steps / block_steps,
    )
