"""Densify and cull: from the geometry and the growth statistics to one update of the model."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from splattrain.backends.model import ABSOLUTE_GRADIENT, ERROR, SIGNED_GRADIENT, VIEWS, DensifyUpdate
from splattrain.formats.rows import CHUNK
from splattrain.geometry.gaussians import MEAN, OPACITY, ROTATION, SCALE, logit, rotation_matrices
from splattrain.geometry.morton import morton_order
from splattrain.support.system import return_freed_memory
from splattrain.training.schedule import DENSIFICATION, Schedule

_FEWEST = 16  # culling never leaves fewer
_SMALLEST_OPACITY = 1e-6  # keeps a logit finite
_SORT_EVERY = 4  # rounds. Children lie beside their parents, so the spatial order decays slowly

# The budget strategy.
_VIEWS_POWER = 0.3  # the score is divided by the views to this power, so that what few photos see also grows
_MOST_SPLIT_SHARE = 0.5  # of the Gaussians, in one round
_CHILD_LENGTH = 0.6  # over its parent's
_CHILD_WIDTH = 0.85
_CHILD_OPACITY = 0.8

# The classic strategy: the numbers of Kerbl et al., with steps as fractions of their 30,000.
_CLASSIC_GRADIENT_THRESHOLD = 2e-4
_CLASSIC_WARM_UP = 500 / 30_000
_CLASSIC_SPLIT_SIZE = 0.01  # of the extent. Smaller Gaussians are cloned
_CLASSIC_CULL_SIZE = 0.1
_CLASSIC_SHRINKAGE = 1.6
_CLASSIC_RESETS = 10  # in a whole run
_CLASSIC_RESET_OPACITY = 0.01


class Plan(NamedTuple):
    update: DensifyUpdate
    culled: int
    added: int


def _survivors(geometry: Tensor, to_cull: Tensor, in_spatial_order: bool) -> Tensor:
    """The indices that stay: never a row that is not finite, and otherwise never too few."""
    is_finite = geometry.sum(1).isfinite()
    keep = is_finite & ~to_cull
    if int(keep.sum()) < _FEWEST:
        opacities = torch.where(is_finite, geometry[:, OPACITY], -math.inf)
        keep[opacities.topk(min(_FEWEST, int(is_finite.sum()))).indices] = True
    survivors = keep.nonzero()[:, 0]
    return survivors[morton_order(geometry[survivors, MEAN:SCALE])] if in_spatial_order else survivors


def _doubled(survivors: Tensor, chosen: Tensor) -> tuple[Tensor, Tensor]:
    """`survivors` with its `chosen` entries twice in a row, and where the first of each pair lands."""
    copies = torch.ones_like(survivors, dtype=torch.int32)
    copies[chosen] = 2
    return survivors.repeat_interleave(copies), copies.cumsum(0, dtype=torch.int32)[chosen].long() - 2


def _copied_rows(geometry: Tensor, source: Tensor) -> Tensor:
    """This is the peak of a run's memory on the CPU, so what choosing the rows has freed must not count in it."""
    return_freed_memory()
    return geometry[source]


def _split_along_longest_axis(geometry: Tensor, first: Tensor) -> None:
    """Turn the identical rows `first` and `first + 1` into two halves of their parent."""
    children = geometry[first]
    log_lengths, longest_axes = children[:, SCALE:ROTATION].max(1)
    rows = torch.arange(len(children), device=children.device)
    directions = rotation_matrices(children[:, ROTATION:OPACITY])[rows, :, longest_axes]
    shifts = log_lengths.exp()[:, None] * directions
    children[:, SCALE:ROTATION] += math.log(_CHILD_WIDTH)
    children[rows, SCALE + longest_axes] = log_lengths + math.log(_CHILD_LENGTH)
    children[:, OPACITY] = (_CHILD_OPACITY * children[:, OPACITY].sigmoid()).logit(_SMALLEST_OPACITY)
    geometry[first] = children
    geometry[first + 1] = children
    geometry[first, MEAN:SCALE] += shifts
    geometry[first + 1, MEAN:SCALE] -= shifts


def _sampled_by_score(scores: Tensor, count: int, random: np.random.Generator) -> Tensor:
    """Dividing by exponential noise and taking the largest draws without replacement, in proportion to the score."""
    noise = torch.from_numpy(random.standard_exponential(len(scores), np.float32)).to(scores.device)
    return (scores / (noise + 1e-9)).topk(count, sorted=False).indices


def _chosen_to_split(statistics: Tensor, survivors: Tensor, planned_count: int, random: np.random.Generator) -> Tensor:
    """Indices into `survivors`."""
    scores = statistics[:, ABSOLUTE_GRADIENT].double().mul_(statistics[:, ERROR])
    scores /= statistics[:, VIEWS].clamp(min=1).pow_(_VIEWS_POWER)
    scores = scores[survivors].nan_to_num_(0, 0, 0)
    most = min(int(scores.count_nonzero()), int(_MOST_SPLIT_SHARE * len(survivors)))
    return _sampled_by_score(scores, max(0, min(planned_count - len(survivors), most)), random)


def _grow_to_count(
    geometry: Tensor, survivors: Tensor, statistics: Tensor, planned_count: int, random: np.random.Generator
) -> Plan:
    source, first = _doubled(survivors, _chosen_to_split(statistics, survivors, planned_count, random))
    grown = _copied_rows(geometry, source)
    for pairs in first.split(CHUNK):
        _split_along_longest_axis(grown, pairs)
    reset_moments = torch.zeros_like(source, dtype=torch.bool)  # the halves go on as their parent was going
    return Plan(DensifyUpdate(source, grown, reset_moments), len(geometry) - len(survivors), len(first))


def _scatter_within_parent(geometry: Tensor, children: Tensor, random: np.random.Generator) -> None:
    draws = torch.from_numpy(random.standard_normal((len(children), 3), np.float32)).to(geometry.device)
    offsets = (draws * geometry[children, SCALE:ROTATION].exp())[..., None]
    geometry[children, MEAN:SCALE] += (rotation_matrices(geometry[children, ROTATION:OPACITY]) @ offsets)[..., 0]
    geometry[children, SCALE:ROTATION] -= math.log(_CLASSIC_SHRINKAGE)


def _sizes(geometry: Tensor) -> Tensor:
    return geometry[:, SCALE:ROTATION].amax(1).exp()


def _grow_past_threshold(
    geometry: Tensor, survivors: Tensor, statistics: Tensor, schedule: Schedule, step: int, budget: int
) -> Plan:
    progress = schedule.progress(step)
    scores = (statistics[:, SIGNED_GRADIENT] / statistics[:, VIEWS].clamp(min=1))[survivors]
    wanted = int((scores >= _CLASSIC_GRADIENT_THRESHOLD).sum()) if progress > _CLASSIC_WARM_UP else 0
    added = max(0, min(wanted, budget - len(survivors)))

    source, first = _doubled(survivors, scores.topk(added, sorted=False).indices)
    grown = _copied_rows(geometry, source)
    split = first[_sizes(grown[first]) > _CLASSIC_SPLIT_SIZE * schedule.extent]
    _scatter_within_parent(grown, torch.cat([split, split + 1]), schedule.random(DENSIFICATION, step))
    progress_before = schedule.progress(max(0, step - schedule.densify_every))
    if int(progress * _CLASSIC_RESETS) > int(progress_before * _CLASSIC_RESETS):
        grown[:, OPACITY].clamp_(max=logit(_CLASSIC_RESET_OPACITY))
    reset_moments = torch.zeros_like(source, dtype=torch.bool)
    reset_moments[first + 1] = True
    reset_moments[split] = True
    return Plan(DensifyUpdate(source, grown, reset_moments), len(geometry) - len(survivors), added)


def plan_densification(
    geometry: Tensor,
    statistics: Tensor,
    schedule: Schedule,
    step: int,
    start: int,
    budget: int,
    also_cull: Tensor | None = None,
) -> Plan:
    """`start` is the count that the run began with. Faint Gaussians are culled, and those of `also_cull`."""
    recipe = schedule.config.recipe
    to_cull = geometry[:, OPACITY] < logit(max(recipe.cull_opacity, _SMALLEST_OPACITY))
    if also_cull is not None:
        to_cull |= also_cull
    is_classic = recipe.strategy == "classic"
    if is_classic and schedule.progress(step) > 1 / _CLASSIC_RESETS:
        to_cull |= _sizes(geometry) > _CLASSIC_CULL_SIZE * schedule.extent
    survivors = _survivors(geometry, to_cull, in_spatial_order=step // schedule.densify_every % _SORT_EVERY == 0)
    if is_classic:
        return _grow_past_threshold(geometry, survivors, statistics, schedule, step, budget)
    planned_count = schedule.planned_count(step, start, budget)
    return _grow_to_count(geometry, survivors, statistics, planned_count, schedule.random(DENSIFICATION, step))
