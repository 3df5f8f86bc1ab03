"""Densify and cull: from the geometry and the growth statistics to one edit."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from splattrain.backends.base import ABSOLUTE_GRADIENT, ERROR, SIGNED_GRADIENT, VIEWS, Edit
from splattrain.gaussians import MEAN, OPACITY, ROTATION, SCALE, logit, rotation_matrices
from splattrain.training.clearance import Clearance
from splattrain.training.morton import morton_order
from splattrain.training.schedule import REFINEMENT, Schedule

_FEWEST = 16  # culling never leaves fewer
_CLASSIC_GRADIENT_THRESHOLD = 2e-4
_CLASSIC_WARM_UP = 500 / 30_000  # the part of the run before the first growth


class Plan(NamedTuple):
    edit: Edit
    culled: int
    added: int


def _survivors(geometry: Tensor, doomed: Tensor) -> Tensor:
    """The indices that stay: never a row that is not finite, and otherwise never too few."""
    sound = geometry.sum(1).isfinite()
    keep = sound & ~doomed
    if int(keep.sum()) < _FEWEST:
        opacity = torch.where(sound, geometry[:, OPACITY], -math.inf)
        keep[opacity.topk(min(_FEWEST, int(sound.sum()))).indices] = True
    return keep.nonzero()[:, 0]


def _doubled(keep: Tensor, chosen: Tensor) -> tuple[Tensor, Tensor]:
    """`keep` with its `chosen` entries twice in a row, and where the first of each pair lands."""
    copies = torch.ones_like(keep)
    copies[chosen] = 2
    return keep.repeat_interleave(copies), (copies.cumsum(0) - 2)[chosen]


def _split_along_longest_axis(geometry: Tensor, first: Tensor) -> None:
    """Turn the identical rows `first` and `first + 1` into two halves of their parent."""
    rows = geometry[first]
    length, longest = rows[:, SCALE:ROTATION].max(1)
    each = torch.arange(len(rows), device=rows.device)
    shift = length.exp()[:, None] * rotation_matrices(rows[:, ROTATION:OPACITY])[each, :, longest]
    rows[:, SCALE:ROTATION] += math.log(0.85)
    rows[each, SCALE + longest] = length + math.log(0.6)
    rows[:, OPACITY] = (0.8 * rows[:, OPACITY].sigmoid()).logit(1e-6)
    for side, place in ((1, first), (-1, first + 1)):
        geometry[place] = rows
        geometry[place, MEAN:SCALE] += side * shift


def _grow_to_budget(
    geometry: Tensor, doomed: Tensor, statistics: Tensor, schedule: Schedule, step: int, start: int, budget: int
) -> Plan:
    random = schedule.random(REFINEMENT, step)
    keep = _survivors(geometry, doomed)
    score = statistics[:, ABSOLUTE_GRADIENT].double() * statistics[:, ERROR] / statistics[:, VIEWS].clamp(min=1) ** 0.3
    score = score[keep].nan_to_num(0, 0, 0)
    target = schedule.planned_count(step, start, budget)
    added = max(0, min(target - len(keep), int(score.count_nonzero()), len(keep) // 2))
    # Dividing by exponential noise and taking the largest samples in proportion to the score.
    noise = torch.from_numpy(random.standard_exponential(len(keep), np.float32)).to(score.device)
    source, first = _doubled(keep, (score / (noise + 1e-9)).topk(added, sorted=False).indices)
    grown = geometry[source]
    _split_along_longest_axis(grown, first)
    forget = torch.zeros_like(source, dtype=torch.bool)
    forget[first] = forget[first + 1] = True
    return Plan(Edit(source, grown, forget), len(geometry) - len(keep), added)


def _grow_past_threshold(
    geometry: Tensor, doomed: Tensor, statistics: Tensor, schedule: Schedule, step: int, budget: int
) -> Plan:
    """The original paper's rules, with its step numbers as fractions of its 30,000."""
    done, extent, random = schedule.progress(step), schedule.extent, schedule.random(REFINEMENT, step)
    size = geometry[:, SCALE:ROTATION].amax(1).exp()
    keep = _survivors(geometry, doomed | ((size > 0.1 * extent) & (done > 0.1)))
    score = (statistics[:, SIGNED_GRADIENT] / statistics[:, VIEWS].clamp(min=1))[keep]
    wanted = int((score >= _CLASSIC_GRADIENT_THRESHOLD).sum()) if done > _CLASSIC_WARM_UP else 0
    added = max(0, min(wanted, budget - len(keep)))
    source, first = _doubled(keep, score.topk(added, sorted=False).indices)
    grown, large = geometry[source], first[size[source[first]] > 0.01 * extent]
    children = torch.cat([large, large + 1])
    draws = torch.from_numpy(random.standard_normal((len(children), 3), np.float32)).to(grown.device)
    offsets = (draws * grown[children, SCALE:ROTATION].exp())[..., None]
    grown[children, MEAN:SCALE] += (rotation_matrices(grown[children, ROTATION:OPACITY]) @ offsets)[..., 0]
    grown[children, SCALE:ROTATION] -= math.log(1.6)
    if int(done * 10) > int(schedule.progress(max(0, step - schedule.refine_every)) * 10):
        grown[:, OPACITY].clamp_(max=logit(0.01))
    forget = torch.zeros_like(source, dtype=torch.bool)
    forget[first + 1] = forget[large] = True
    return Plan(Edit(source, grown, forget), len(geometry) - len(keep), added)


def plan_refinement(
    geometry: Tensor,
    statistics: Tensor,
    schedule: Schedule,
    step: int,
    start: int,
    budget: int,
    clearance: Clearance | None = None,
) -> Plan:
    """`start` is the count that the run began with."""
    doomed = geometry[:, OPACITY] < logit(max(schedule.config.recipe.cull_opacity, 1e-6))
    if clearance is not None:
        doomed |= clearance.contains(geometry[:, MEAN:SCALE])
    if schedule.config.recipe.strategy == "classic":
        plan = _grow_past_threshold(geometry, doomed, statistics, schedule, step, budget)
    else:
        plan = _grow_to_budget(geometry, doomed, statistics, schedule, step, start, budget)
    if step // schedule.refine_every % 4:  # children lie beside their parents, so the order decays slowly
        return plan
    order = morton_order(plan.edit.geometry[:, MEAN:SCALE])
    return plan._replace(edit=Edit(*(part[order] for part in plan.edit)))
