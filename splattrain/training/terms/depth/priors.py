"""Each training view's depth in the scene's units, from whatever kind of map there is."""

from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from splattrain.scene.model import FEW_POINTS
from splattrain.scene.photos.depth_files import DepthMap, find_depth_files, read_depth_map
from splattrain.scene.photos.photo_files import UnreadablePhotoError
from splattrain.scene.scene import Scene
from splattrain.support.errors import SplatTrainError
from splattrain.support.sampling import spaced
from splattrain.support.text import first_few
from splattrain.training.terms.depth.fitting import Line, Pairs, fit_line, fit_scale, is_supported, pairs_at_points
from splattrain.training.terms.term import Context

_MOST_POINTS = 50_000
_TRIAL_VIEWS = 24  # from which the kind of map is decided
_METRIC_MARGIN = 0.85  # one scale for all photos wins with this share of the votes of a line for each
_MILLIMETRE = 1e-3
_LARGEST_STEP = 1.15  # a ratio of depths among 3x3 pixels. A map is not trusted at an edge
_KINDS = {1: "relative depth", -1: "relative inverse depth"}


class _Meaning(NamedTuple):
    """Either one scale for all maps, or the power of the depth in which each is linear."""

    scale: float | None = None
    power: int = 1


class Priors(NamedTuple):
    depths: dict[str, np.ndarray]  # by the label of a view; NaN where unknown
    is_metric: bool


def _read_maps(context: Context, files: dict[str, Path], skipped: list[str]) -> dict[str, DepthMap]:
    maps = {}
    for view in context.store.views:
        if view.name in files:
            try:
                maps[view.label] = read_depth_map(files[view.name], view)
            except (UnreadablePhotoError, SplatTrainError) as error:
                skipped.append(f"{files[view.name]} ({error})")
    return maps


def _trial_pairs(context: Context, files: dict[str, Path], pairs: dict[str, Pairs]) -> list[Pairs]:
    """The same in every process."""
    labels = [view.label for view in context.scene.training_views if view.name in files]
    labels = [labels[index] for index in spaced(len(labels), _TRIAL_VIEWS)]
    own = {label: [part.tolist() for part in pairs[label]] for label in labels if label in pairs}
    gathered = {label: parts for theirs in context.group.gather(own) for label, parts in theirs.items()}
    return [Pairs(*map(np.array, gathered[label])) for label in labels if label in gathered]


def _meaning_by_points(trial: list[Pairs]) -> _Meaning | None:
    votes: Counter[int] = Counter()
    for pairs in trial:
        for power in _KINDS:
            line = fit_line(pairs, power)
            votes[power] += line.votes(pairs) if line else 0
    power, most_votes = max(votes.items(), key=lambda item: item[1], default=(1, 0))
    pooled = Pairs(*map(np.concatenate, zip(*trial, strict=True))) if trial else Pairs(np.zeros(0), np.zeros(0))
    scale = fit_scale(pooled)
    if scale and is_supported(scale, pooled) and scale.votes(pooled) >= _METRIC_MARGIN * most_votes:
        return _Meaning(scale=scale.slope)
    return _Meaning(power=power) if most_votes else None


def _line_without_points(depth_map: DepthMap, scene: Scene) -> Line | None:
    """By custom, whole numbers are millimetres and floats are the scene's units. 8 bits hold no measurement."""
    if depth_map.bits == 8:
        return None
    usual_unit = 1.0 if depth_map.bits is None else _MILLIMETRE
    return Line(scene.depth_unit or usual_unit / scene.lidar_unit, 0.0, power=1)


def _without_edges(depths: np.ndarray) -> np.ndarray:
    farthest = ndimage.maximum_filter(np.nan_to_num(depths, nan=0), 3)
    nearest = ndimage.minimum_filter(np.nan_to_num(depths, nan=np.inf), 3)
    is_trusted = farthest < _LARGEST_STEP * nearest
    is_known = np.isfinite(depths)
    is_inside = ndimage.minimum_filter(is_known, 3)
    if is_inside.sum() > is_known.sum() / 2:  # in a sparse map, every value is beside a gap
        is_trusted &= is_inside
    return np.where(is_trusted, depths, np.nan).astype(np.float32)


def _lines(
    context: Context, files: dict[str, Path], maps: dict[str, DepthMap]
) -> tuple[dict[str, Line | None], _Meaning | None, str]:
    """Each map's line, what the maps mean, and why one may have no line."""
    points = context.scene.points.positions
    if len(points) < FEW_POINTS:
        lines = {label: _line_without_points(maps[label], context.scene) for label in maps}
        return lines, _Meaning(scale=1.0), "an 8-bit map is relative, and the scene has no points to fit it to"
    points = points[spaced(len(points), _MOST_POINTS)]
    pairs = {label: pairs_at_points(depth_map, points) for label, depth_map in maps.items()}
    meaning = _meaning_by_points(_trial_pairs(context, files, pairs))
    if meaning is None:
        lines = dict.fromkeys(maps)
    elif meaning.scale is not None:
        lines = dict.fromkeys(maps, Line(meaning.scale, 0.0, power=1))
    else:
        lines = {label: fit_line(pairs[label], meaning.power) for label in maps}
    return lines, meaning, "it does not agree with the scene's points"


def load_priors(context: Context) -> Priors | None:
    """None, in every process, if there are no usable maps. That is an error if the user named them."""
    chosen = context.config.depths
    files = context.group.run_on_all_ranks(lambda: find_depth_files(context.scene.views, context.scene.root, chosen))
    if not context.group.any([bool(files)])[0]:
        return None
    own_skipped: list[str] = []
    maps = _read_maps(context, files, own_skipped)
    lines, meaning, why_no_line = _lines(context, files, maps)
    names = {view.label: view.name for view in context.store.views}
    own_skipped += [f"{files[names[label]]} ({why_no_line})" for label, line in lines.items() if line is None]
    depths = {label: _without_edges(line.depths(maps[label].values)) for label, line in lines.items() if line}

    skipped = sorted({text for theirs in context.group.gather(own_skipped) for text in theirs})
    count = len(set().union(*context.group.gather(list(depths))))

    def check_some_are_usable() -> None:
        if not count and chosen is not None:
            raise SplatTrainError(
                f"None of the depth maps in {chosen} is usable: {first_few(skipped)}. Replace them, or drop --depths."
            )

    context.group.run_on_all_ranks(check_some_are_usable)
    if skipped:
        context.warn(f"Skipped {len(skipped)} depth maps: {first_few(skipped)}")
    if not count or meaning is None:
        return None
    kind = _KINDS[meaning.power] if meaning.scale is None else "metric depth"
    context.say(f"Depth: {count} maps of {kind} guide training; --no-depths turns that off")
    return Priors(depths, is_metric=meaning.scale is not None)
